//! Which MachineConfigs each pool and overlay is made of.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::finding::Finding;
use crate::manifest::{Host, LabelIndex, MachineConfig, Object, Pool, Snapshot};
use crate::names::{as_label_value, is_valid_name};

/// Or why it must wait for the rest of a set.
pub type Members<'a> = Result<Vec<&'a MachineConfig>, Finding>;

pub struct HostMembers<'a> {
    pub name: &'a str,
    /// An overlay needs none.
    pub host: Option<&'a Arc<Host>>,
    /// Its templates are among them.
    pub members: Members<'a>,
}

pub struct Selection<'a> {
    pub pools: Vec<(&'a Pool, Members<'a>)>,
    pub hosts: Vec<HostMembers<'a>>,
    /// Those that are in force, and that no pool takes.
    pub unselected: Vec<&'a MachineConfig>,
    /// The templates that are in force, and that no Host takes.
    pub unfilled: Vec<&'a MachineConfig>,
}

impl<'a> Selection<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let all = snapshot.index().machine_configs.iter().map(|config| &**config);
        let (of_hosts, shared): (Vec<_>, Vec<_>) = all.partition(|config| config.host().is_some());
        let (common, labelled): (Vec<_>, Vec<_>) = shared.iter().copied().partition(|config| config.object.is_common());
        let labels = LabelIndex::new(labelled.iter().map(|config| &config.labels).collect());

        let (mut unselected, mut pools) = (Vec::from_iter(labelled.iter().copied().map(Some)), Vec::new());
        let mut templates = HashMap::new();
        for pool in snapshot.pools() {
            let mut positions = labels.select(&pool.selector);
            if pool.has_folder {
                positions.extend(labels.of_role(&pool.name));
                positions.extend(labels.of_role(&as_label_value(&pool.name)));
                positions.sort_unstable();
                positions.dedup();
            }
            positions.iter().for_each(|position| unselected[*position] = None);
            let own = positions.iter().map(|position| labelled[*position]);
            let members = common.iter().copied().filter(|it| pool.has_folder || is_template(it)).chain(own).collect();
            let members = in_force(snapshot, Some(&pool.object), members);
            let those = |are_templates: bool| {
                members.clone().map(|all| all.into_iter().filter(|it| is_template(it) == are_templates).collect())
            };
            templates.insert(pool.name.as_str(), those(true));
            pools.push((pool, those(false)));
        }
        let untaken = common.into_iter().filter(|_| !snapshot.pools().any(|pool| pool.has_folder));
        let is_in_force = |config: &&MachineConfig| snapshot.is_in_force(&config.object);
        let unselected =
            unselected.into_iter().flatten().chain(untaken).filter(is_in_force).filter(|it| !is_template(it));

        let used = HashSet::<&str>::from_iter(snapshot.hosts().map(|host| host.spec.pool.as_str()));
        let filled = used.into_iter().filter_map(|pool| templates.get(pool)?.as_ref().ok()).flatten();
        let filled = HashSet::<&str>::from_iter(filled.map(|template: &&MachineConfig| template.name()));
        let unfilled =
            shared.into_iter().filter(|it| is_template(it) && !filled.contains(it.name())).filter(is_in_force);
        Self {
            pools,
            unselected: unselected.collect(),
            unfilled: unfilled.collect(),
            hosts: hosts_of(snapshot, of_hosts, &templates),
        }
    }
}

fn is_template(config: &MachineConfig) -> bool {
    config.object.is_template()
}

/// A Host waits for the set of its pool, and until that lists it.
fn hosts_of<'a>(
    snapshot: &'a Snapshot,
    own: Vec<&'a MachineConfig>,
    templates: &HashMap<&str, Members<'a>>,
) -> Vec<HostMembers<'a>> {
    let (mut own, mut hosts) = (grouped(own, |config| config.host().unwrap_or_default()), Vec::new());
    for host in snapshot.hosts() {
        let (name, own) = (host.name.as_str(), own.remove(&*host.name).unwrap_or_default());
        let templates = templates.get(&*host.spec.pool).cloned().unwrap_or(Ok(Vec::new()));
        let pool = snapshot.pool(&host.spec.pool).map(|pool| &*pool.object);
        let members = templates.and_then(|templates| Ok([templates, in_force(snapshot, pool, own)?].concat()));
        let members = members.and_then(|members| match snapshot.index().sets.wait_for_host(host) {
            Some(unlisted) => Err(unlisted),
            None => Ok(members),
        });
        hosts.push(HostMembers { name, host: Some(host), members });
    }
    let undeclared = own.into_iter().filter(|(name, _)| is_valid_name(name));
    hosts.extend(undeclared.map(|(name, own)| HostMembers {
        name,
        host: None,
        members: in_force(snapshot, None, own),
    }));
    hosts
}

/// Beside an object of a whole set, those of other sets are left over or yet to come, and are ignored.
fn in_force<'a>(snapshot: &Snapshot, pool: Option<&Object>, members: Vec<&'a MachineConfig>) -> Members<'a> {
    let sets = &snapshot.index().sets;
    let (members, others): (Vec<_>, Vec<_>) = members.into_iter().partition(|member| sets.is_in_force(&member.object));
    let has_whole_set =
        pool.into_iter().chain(members.iter().map(|it| &*it.object)).any(|object| object.set().is_some());
    let awaited = others.first().filter(|_| !has_whole_set).map(|other| &*other.object);
    pool.into_iter().chain(awaited).find_map(|object| sets.wait_for(object)).map_or(Ok(members), Err)
}

pub fn grouped<'a, K: Ord>(
    machine_configs: impl IntoIterator<Item = &'a MachineConfig>,
    key: impl Fn(&'a MachineConfig) -> K,
) -> BTreeMap<K, Vec<&'a MachineConfig>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for machine_config in machine_configs {
        groups.entry(key(machine_config)).or_default().push(machine_config);
    }
    groups
}

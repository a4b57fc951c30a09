//! Which MachineConfigs each pool and overlay is made of.

use std::collections::BTreeMap;

use crate::finding::Finding;
use crate::manifest::{LabelIndex, MachineConfig, Object, Pool, Snapshot};
use crate::names::is_valid_name;

/// Or why it must wait for the rest of a set.
pub type Members<'a> = Result<Vec<&'a MachineConfig>, Finding>;

pub struct Selection<'a> {
    pub pools: Vec<(&'a Pool, Members<'a>)>,
    /// By host.
    pub overlays: Vec<(&'a str, Members<'a>)>,
    /// Those that are in force, and that no pool takes.
    pub unselected: Vec<&'a MachineConfig>,
}

impl<'a> Selection<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let all = snapshot.index().machine_configs.iter().map(|config| &**config);
        let (of_hosts, shared): (Vec<_>, Vec<_>) = all.partition(|config| config.host().is_some());
        let (common, labelled): (Vec<_>, Vec<_>) = shared.into_iter().partition(|config| config.object.is_common());
        let labels = LabelIndex::new(labelled.iter().map(|config| &config.labels).collect());

        let (mut unselected, mut pools) = (Vec::from_iter(labelled.iter().copied().map(Some)), Vec::new());
        for pool in snapshot.pools() {
            let mut positions = labels.select(&pool.selector);
            if pool.has_folder {
                positions.extend(labels.of_role(&pool.name));
                positions.sort_unstable();
                positions.dedup();
            }
            positions.iter().for_each(|position| unselected[*position] = None);
            let own = positions.iter().map(|position| labelled[*position]);
            let members = common.iter().copied().filter(|_| pool.has_folder).chain(own).collect();
            pools.push((pool, in_force(snapshot, Some(&pool.object), members)));
        }
        let untaken = common.into_iter().filter(|_| !snapshot.pools().any(|pool| pool.has_folder));
        let unselected = unselected.into_iter().flatten().chain(untaken).filter(|it| snapshot.is_in_force(&it.object));

        let by_host = grouped(of_hosts, |config| config.host().unwrap_or_default()).into_iter();
        let overlays =
            by_host.filter(|(host, _)| is_valid_name(host)).map(|(host, all)| (host, in_force(snapshot, None, all)));
        Self { pools, overlays: overlays.collect(), unselected: unselected.collect() }
    }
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

//! Hands over to `kubectl apply` the objects of a set that were created without it, so that removals reach them.

use anyhow::{Context, Result};
use jiff::SignedDuration;
use kube::ResourceExt;
use mcs_config::{EXPECTS_ANNOTATION, SET_LABEL};
use tracing::info;

use super::Leadership;
use crate::kubernetes::resources::{BootImage, ControllerConfig, Host, MachineConfig, MachineConfigPool};
use crate::kubernetes::{Cluster, Creation, Creator, InputKind, InputWatches, Inputs, Manifest, Watched};
use crate::platform::health::Check;

pub const NOT_ADOPTED: &str = "an apply cannot yet remove fields or rows from what the hand-off created; \
                               if this lasts, apply the CRDs and RBAC rules of this version";
/// A hand-off creates its objects in one go, which takes minutes for the largest fleet.
const ONE_INSTALL: SignedDuration = SignedDuration::from_hours(1);

/// An object that was created in a way that no apply takes over from.
#[derive(Clone, Copy)]
struct Orphan {
    creation: Creation,
    has_set_label: bool,
    is_host: bool,
}

/// A pool that shows by its label or its annotation that it came from `assets` or `translate`, and is still an orphan.
#[derive(Clone, Copy)]
struct InstalledPool {
    creation: Creation,
    is_in_set: bool,
}

impl Orphan {
    /// An object that is adopted can be pruned, so one that someone made by hand must be left alone. The `assets` of
    /// 0.3.0 gave the label to no Host, and to nothing at all unless the directory had folders.
    fn is_to_be_adopted(&self, pools: &[InstalledPool]) -> bool {
        let came_with = |pool: &InstalledPool| {
            let is_same_install = pool.creation.by == self.creation.by
                && pool.creation.at.duration_since(self.creation.at).abs() <= ONE_INSTALL;
            let may_lack_label = if pool.is_in_set { self.is_host } else { self.creation.by == Creator::Unnamed };
            is_same_install && may_lack_label
        };
        self.has_set_label || pools.iter().any(came_with)
    }
}

pub async fn adopt_orphans(
    cluster: Cluster,
    mut watches: InputWatches,
    mut leadership: Leadership,
    check: Check,
) -> Result<()> {
    loop {
        leadership.next_turn(watches.pools.changed(), &check).await;
        if let Some(inputs) = watches.current() {
            check.report(adopt_all(&cluster, &inputs).await.context(NOT_ADOPTED));
        }
    }
}

/// Tells whether the leader has yet to finish with some install's objects.
pub fn has_orphans(inputs: &Inputs) -> bool {
    !installed_pools(inputs).is_empty()
}

async fn adopt_all(cluster: &Cluster, inputs: &Inputs) -> Result<()> {
    let pools = &installed_pools(inputs);
    let mut hosts = Vec::new();
    for (name, host) in inputs.hosts.iter() {
        let Some(creation) = host.creation else { continue };
        let orphan = Orphan { creation, has_set_label: host.has_set_label, is_host: true };
        if orphan.is_to_be_adopted(pools) {
            hosts.push(name.as_str());
        }
    }
    // The pools come last, as they are what shows the others to be from an install.
    adopt::<MachineConfig>(cluster, names_to_adopt(&inputs.configs, pools)).await?;
    adopt::<ControllerConfig>(cluster, names_to_adopt(&inputs.controllers, pools)).await?;
    adopt::<BootImage>(cluster, names_to_adopt(&inputs.images, pools)).await?;
    adopt::<Host>(cluster, hosts).await?;
    if inputs.hides_hosts {
        return Ok(());
    }
    adopt::<MachineConfigPool>(cluster, names_to_adopt(&inputs.pools, pools)).await
}

fn installed_pools(inputs: &Inputs) -> Vec<InstalledPool> {
    let mut pools = Vec::new();
    for pool in inputs.pools.values() {
        let is_in_set = pool.object.labels().get(SET_LABEL).is_some_and(|label| mcs_config::is_set_name(label));
        if let Some(creation) = pool.creation
            && (is_in_set || pool.object.annotations().contains_key(EXPECTS_ANNOTATION))
        {
            pools.push(InstalledPool { creation, is_in_set });
        }
    }
    pools
}

fn names_to_adopt<'a, K: InputKind>(objects: &'a Watched<Manifest<K>>, pools: &[InstalledPool]) -> Vec<&'a str> {
    let mut names = Vec::new();
    for (name, manifest) in objects {
        let Some(creation) = manifest.creation else { continue };
        let orphan = Orphan { creation, has_set_label: manifest.has_set_label, is_host: false };
        if orphan.is_to_be_adopted(pools) && manifest.parsed().only_object().is_some_and(|object| object.is_input()) {
            names.push(name.as_str());
        }
    }
    names
}

async fn adopt<K: kube::Resource<DynamicType = ()>>(cluster: &Cluster, names: Vec<&str>) -> Result<()> {
    let mut count: usize = 0;
    for name in names {
        if cluster.give_to_kubectl::<K>(name).await? {
            count += 1;
        }
    }
    if count > 0 {
        info!(count, "made {} objects ready for `kubectl apply`", K::kind(&()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::Creator::{KubectlCreate, Unnamed};
    use super::*;

    #[test]
    fn only_what_came_from_assets_or_translate_is_adopted() {
        let created = |by, minute: i64| Creation { by, at: Timestamp::from_second(minute * 60).unwrap() };
        let pool = |by, is_in_set| vec![InstalledPool { creation: created(by, 0), is_in_set }];
        let host = |by, minute| Orphan { creation: created(by, minute), has_set_label: false, is_host: true };
        let config = |by| Orphan { is_host: false, ..host(by, 0) };
        for (case, orphan, pools, expected) in [
            ("labelled", Orphan { has_set_label: true, ..config(KubectlCreate) }, vec![], true),
            ("a Host beside a set", host(Unnamed, 5), pool(Unnamed, true), true),
            ("a Host beside a created set", host(KubectlCreate, 0), pool(KubectlCreate, true), true),
            ("a hand-off without folders", config(Unnamed), pool(Unnamed, false), true),
            ("no install", host(Unnamed, 0), vec![], false),
            ("a later Host", host(Unnamed, 61), pool(Unnamed, true), false),
            ("another's Host", host(KubectlCreate, 0), pool(Unnamed, true), false),
            ("a MachineConfig beside a set", config(Unnamed), pool(Unnamed, true), false),
            ("someone's own manifests", config(KubectlCreate), pool(KubectlCreate, false), false),
        ] {
            assert_eq!(orphan.is_to_be_adopted(&pools), expected, "{case}");
        }
    }
}

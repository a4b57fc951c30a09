//! What a cluster still has of a directory's earlier sets.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::{Membership, Object, Snapshot};
use crate::names::{HOST, POOL, SET_LABEL};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectName {
    pub kind: String,
    pub name: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Leftovers {
    /// The Hosts come first, so that none is ever without its pool.
    pub objects: Vec<ObjectName>,
    /// The labels of other sets that are still served. They are taken for those of other directories.
    pub other_sets: BTreeSet<String>,
}

impl Leftovers {
    /// `translated` is the directory's set. The error is one of its objects that the cluster lacks, or has in another
    /// version. Until all are applied, an object that seems to be left over may still be in service.
    pub fn find(cluster: &Snapshot, translated: Vec<Value>) -> Result<Self, ObjectName> {
        let mut own = Snapshot::default();
        for object in translated {
            own.add_object("", object);
        }
        let mut others = HashMap::<_, &Object>::from_iter(cluster.objects().map(|object| (name_of(object), object)));
        for object in own.objects() {
            if !others.remove(&name_of(object)).is_some_and(|applied| applied.is_in_same_set_as(object)) {
                return Err(name_of(object));
            }
        }
        for host in own.hosts() {
            if cluster.host(&host.name).is_none_or(|applied| applied.listing != host.listing) {
                return Err(host_named(&host.name));
            }
        }

        let mut leftovers = Self::default();
        let mut pools_of_others = HashSet::new();
        for pool in others.values().filter(|object| object.kind == POOL && cluster.is_in_force(object)) {
            if let Some(label) = label_of(pool) {
                leftovers.other_sets.insert(label.to_owned());
                pools_of_others.insert(pool.name.as_str());
            }
        }
        for host in cluster.hosts() {
            let is_from_a_table = host.listing != Membership::Independent;
            if is_from_a_table && own.host(&host.name).is_none() && !pools_of_others.contains(host.spec.pool.as_str()) {
                leftovers.objects.push(host_named(&host.name));
            }
        }
        let mut unused = BTreeSet::new();
        for (name, object) in others {
            let Some(label) = label_of(object) else { continue };
            // A directory of overlays alone has no pool to show that its set is served.
            if object.set().is_some() && cluster.is_in_force(object) {
                leftovers.other_sets.insert(label.to_owned());
            }
            if object.is_input() && !leftovers.other_sets.contains(label) {
                unused.insert(name);
            }
        }
        leftovers.objects.extend(unused);
        Ok(leftovers)
    }
}

fn name_of(object: &Object) -> ObjectName {
    ObjectName { kind: object.kind.clone(), name: object.name.clone() }
}

fn host_named(name: &str) -> ObjectName {
    ObjectName { kind: HOST.to_owned(), name: name.to_owned() }
}

fn label_of(object: &Object) -> Option<&str> {
    object.value["metadata"]["labels"][SET_LABEL].as_str()
}

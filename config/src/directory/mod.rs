//! A directory as people write it, turned into the plain objects that a cluster would hold.
//!
//! Each file is read alone, as a [`SourceFile`], so that an edit costs one file. [`assemble`] adds what only the whole
//! directory shows.

mod export;
mod file;
mod folder;
mod foreign;
mod host_table;
mod labels;
mod reading;
mod standalone;

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::json;

pub use export::{as_manifest, cluster_objects, refusals_by_kubernetes};
pub(crate) use file::FileKind;
pub use file::{EXTENSIONS, SourceFile, is_butane};
pub use folder::Folder;
pub use host_table::HOST_TABLE;
pub(crate) use standalone::read_ignition;

use crate::inspect::{Comparable, diff};
use crate::manifest::{MachineConfig, Object, Snapshot};
use crate::names::{API_VERSION, POOL, ROLE_LABEL};

/// The files of one directory, without those that a Butane file takes as its contents.
pub fn assemble(files: &[&SourceFile]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    files.iter().for_each(|file| snapshot.extend(&file.objects));
    if files.iter().any(|file| matches!(file.kind, FileKind::InFolder | FileKind::OpenShift)) {
        snapshot = count_generated_once(snapshot);
        declare_pools(files, &mut snapshot);
    }
    snapshot
}

/// A Butane file and what was generated from it have one name. If they differ, both stay, and clash.
fn count_generated_once(snapshot: Snapshot) -> Snapshot {
    let (sources, others): (Vec<_>, Vec<_>) = snapshot.machine_configs().partition(|config| config.object.is_butane());
    let sources: HashMap<_, _> = sources.into_iter().map(|source| (source.name(), source)).collect();
    let (mut dropped, mut joined) = (HashSet::<*const Object>::new(), Vec::new());
    for (generated, source) in others.into_iter().filter_map(|other| Some((other, *sources.get(other.name())?))) {
        let (whole_source, whole_generated) = (source.unpacked(), generated.unpacked());
        let (own, other) = (whole_source.as_ref().unwrap_or(source), whole_generated.as_ref().unwrap_or(generated));
        let has_errors = source.findings.iter().any(crate::finding::Finding::is_error);
        if dropped.contains(&(&raw const *source.object)) || (!has_errors && !are_alike(own, other)) {
            continue;
        }
        dropped.insert(&*generated.object);
        // The generated one's encoding decides the rendered name, which must stay the one that OpenShift gives.
        if let Some(from) =
            own.object.translated.clone().filter(|_| !has_errors && generated.object.translated.is_none())
        {
            dropped.insert(&*source.object);
            joined.push((
                Object::translated(&source.object.file, other.object.value.clone(), *from),
                source.findings.clone(),
            ));
        }
    }
    if dropped.is_empty() {
        return snapshot;
    }
    let mut kept = snapshot.filter(|object| !dropped.contains(&std::ptr::from_ref(object)));
    joined.into_iter().for_each(|(object, findings)| kept.add_machine_config(object, findings));
    kept
}

fn are_alike(a: &MachineConfig, b: &MachineConfig) -> bool {
    a.labels == b.labels && diff(&Comparable::of_generated(a), &Comparable::of_generated(b), false).is_empty()
}

fn declare_pools(files: &[&SourceFile], snapshot: &mut Snapshot) {
    let is_config = |file: &&&SourceFile| file.kind == FileKind::InFolder;
    let has_common = files.iter().filter(is_config).any(|file| file.folder() == Some(Folder::Common));
    let (mut declared, mut with_folder) = (HashMap::new(), BTreeSet::new());
    for file in files {
        let Some(Folder::Pool(name)) = file.folder() else { continue };
        if is_config(&file) {
            declared.insert(name, file.path.rsplit_once('/').map_or("", |(folder, _)| folder));
        }
        // Without `common/`, a folder of manifests alone means nothing.
        if is_config(&file) || has_common {
            with_folder.insert(name);
        }
    }
    let absent = snapshot.give_folders(&with_folder);
    for (name, folder) in absent.iter().filter_map(|name| declared.get_key_value(name)) {
        let (metadata, selector) = (json!({"name": name}), json!({"matchLabels": {ROLE_LABEL: name}}));
        let spec = json!({"machineConfigSelector": selector});
        snapshot
            .add_object(folder, json!({"apiVersion": API_VERSION, "kind": POOL, "metadata": metadata, "spec": spec}));
    }
    snapshot.give_folders(&absent);
}

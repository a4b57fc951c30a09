//! Sorts a repository's files into those that are ours, and those into the groups that would meet in one cluster.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::directory::{FileKind, SourceFile};
use crate::ignition::path::clean;
use crate::names::{HOST, OPENSHIFT_POOLS};

/// Files that would meet in one cluster.
pub struct FileGroup<'a> {
    pub files: Vec<&'a SourceFile>,
    /// Whether the cluster also gets objects from elsewhere, or gets these changed.
    pub is_partial: bool,
    pub kind: GroupKind,
}

#[derive(PartialEq)]
pub enum GroupKind {
    /// The group has all its own pools, so a server could be given it.
    Served,
    /// The group adds to a cluster that has the pools `master` and `worker`.
    OpenShift,
    NoPools,
}

impl<'a> FileGroup<'a> {
    fn new(files: Vec<&'a SourceFile>, is_partial: bool) -> Self {
        let pools = Vec::from_iter(files.iter().flat_map(|file| file.objects.unordered_pools()));
        let is_implied = |role: &&str| {
            let mut configs = files.iter().flat_map(|file| file.objects.machine_configs());
            let is_named = configs.any(|config| config.role() == Some(role))
                || pools.iter().any(|pool| pool.selector.takes_role(role));
            is_named && pools.iter().all(|pool| pool.name != *role)
        };
        let has_folders = files.iter().any(|file| file.kind == FileKind::InFolder);
        let kind = if !has_folders && (is_partial || OPENSHIFT_POOLS.iter().any(is_implied)) {
            GroupKind::OpenShift
        } else if has_folders || !pools.is_empty() {
            GroupKind::Served
        } else {
            GroupKind::NoPools
        };
        Self { files, is_partial, kind }
    }
}

/// Sorts the files into groups. A file that ends up in no group is passed over.
pub fn groups<'a>(files: &[&'a SourceFile]) -> Vec<FileGroup<'a>> {
    let tools = Tools::of(files);
    let ours = files.iter().copied().filter(|file| !tools.passes_over(file));
    let (templates, ours): (Vec<_>, Vec<_>) =
        ours.partition(|file| file.kind == FileKind::Doubtful && !file.relative.is_empty());
    // A directory with folders is one server's, whatever else lies in it.
    let tops: HashSet<_> =
        ours.iter().filter(|file| file.kind == FileKind::InFolder).map(|file| top_of(file)).collect();
    let (with_folders, rest): (Vec<_>, Vec<_>) = ours.into_iter().partition(|file| tops.contains(top_of(file)));
    let mut by_top = BTreeMap::<_, Vec<_>>::new();
    for file in with_folders {
        by_top.entry(top_of(file)).or_default().push(file);
    }
    let mut groups = Vec::from_iter(by_top.into_values().map(|files| FileGroup::new(files, false)));
    let is_kustomized = rest.iter().any(|file| tools.kustomized.contains(&folder_of(file)));
    split(rest, 0, is_kustomized, &mut groups);

    // No server fills in a template, so a template among a server's files is a mistake.
    for group in groups.iter_mut().filter(|group| group.kind == GroupKind::Served) {
        let top = group.files.first().map(|file| top_of(file));
        group.files.extend(templates.iter().filter(|file| Some(top_of(file)) == top));
    }
    groups
}

fn top_of(file: &SourceFile) -> &str {
    file.path.strip_suffix(&file.relative).unwrap_or_default()
}

fn folder_of(file: &SourceFile) -> String {
    clean(&format!("{}/..", file.path))
}

/// What Helm and kustomize say of the files around theirs.
#[derive(Default)]
struct Tools {
    chart_templates: HashSet<String>,
    kustomized: HashSet<String>,
    partial_files: HashSet<String>,
}

impl Tools {
    fn of(files: &[&SourceFile]) -> Self {
        let mut tools = Self::default();
        for file in files {
            if file.path.rsplit('/').next() == Some("Chart.yaml") {
                tools.chart_templates.insert(clean(&format!("{}/../templates", file.path)));
            }
            if let FileKind::Kustomization(named) = &file.kind {
                tools.partial_files.extend(named.iter().map(|name| clean(&format!("{}/../{name}", file.path))));
                tools.kustomized.insert(folder_of(file));
            }
        }
        tools
    }

    fn passes_over(&self, file: &SourceFile) -> bool {
        let path = clean(&file.path);
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        if self.partial_files.contains(&path) || folders.any(|folder| self.chart_templates.contains(folder)) {
            return true;
        }
        let is_named = file.relative.is_empty();
        match &file.kind {
            FileKind::Kustomization(_) => true,
            FileKind::Doubtful => !is_named && file.relative.split('/').any(|folder| folder == "templates"),
            FileKind::Empty | FileKind::Foreign if file.is_host_table() => false,
            FileKind::Empty => !is_named && file.folder().is_none(),
            // A file that has nothing but comments is reported if the user named it.
            FileKind::Foreign => !is_named || !file.objects.findings().is_empty(),
            FileKind::Manifests => file.objects.is_unrelated(),
            FileKind::InFolder | FileKind::OpenShift | FileKind::Standalone => false,
        }
    }
}

/// Files stay together unless a name repeats in two of the folders at this depth, which are then two clusters'.
fn split<'a>(files: Vec<&'a SourceFile>, depth: usize, is_partial: bool, groups: &mut Vec<FileGroup<'a>>) {
    if files.is_empty() {
        return;
    }
    if !repeats_a_name_across_folders(&files) {
        groups.push(FileGroup::new(files, is_partial));
        return;
    }
    let mut branches = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        let branch = file.path.rsplit_once('/').and_then(|(folder, _)| folder.split('/').nth(depth));
        branches.entry(branch).or_default().push(file);
    }
    let is_partial = is_partial || branches.len() > 1;
    for files in branches.into_values() {
        split(files, depth + 1, is_partial, groups);
    }
}

/// A copy in a folder's own subfolder does not count: that is a clash.
fn repeats_a_name_across_folders(files: &[&SourceFile]) -> bool {
    let mut deepest_folders = HashMap::<_, &str>::new();
    for file in files {
        let folder = file.path.rfind('/').map_or("", |end| &file.path[..=end]);
        let inputs = file.objects.unordered_objects().filter(|object| object.is_input());
        // A Butane file and what was generated from it belong together, wherever they lie, so their keys differ.
        let object_keys = inputs.map(|object| (&*object.kind, &object.name, object.is_butane()));
        let host_keys = file.objects.unordered_hosts().iter().map(|host| (HOST, &host.name, false));
        for key in object_keys.chain(host_keys) {
            let deepest = deepest_folders.entry(key).or_insert(folder);
            if folder.starts_with(*deepest) {
                *deepest = folder;
            } else if !deepest.starts_with(folder) {
                return true;
            }
        }
    }
    false
}

//! Reads what `check` is pointed at, which may hold several servers' directories.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mcs_config::Folder;
use walkdir::{DirEntry, WalkDir};

use super::scan::{Root, Scan, top_of_folders};
use super::walk::{Found, Walk, has_our_extension, is_host_table};
use super::watch::Seen;

pub fn read_repository(paths: &[PathBuf], files_dir: Option<&Path>, is_excluded: &dyn Fn(&Path) -> bool) -> Scan {
    let (mut tops, mut dead_links) = (BTreeSet::new(), BTreeSet::new());
    let wholes = paths.iter().filter(|path| !is_excluded(path)).map(|path| whole_of(path).unwrap_or(path).to_owned());
    let wholes = BTreeSet::from_iter(wholes);
    let paths = Vec::from_iter(&wholes);
    for path in &paths {
        let (mut walk, mut own, mut dead) = (Walk::new(path), BTreeSet::new(), Vec::new());
        while let Some(found) = walk.next(&mut Seen::default(), is_excluded) {
            match found {
                Found::File(file, _) if file.extension().is_some_and(|it| it == "bu" || it == "ign") => {
                    let is_pools = |top: &&Path| file.starts_with(top.join("pools")) && top.starts_with(path);
                    own.extend(top_of_folders(&file).filter(is_pools).map(Path::to_owned));
                }
                Found::Unreadable(link, _) if link != **path && link.is_symlink() && !has_our_extension(&link) => {
                    dead.push(link)
                }
                _ => {}
            }
        }
        // In a server's own directory, all that lies beneath is the server's too.
        if !own.contains(*path) {
            tops.append(&mut own);
            dead_links.extend(dead);
        }
    }
    let is_elsewhere = |path: &Path| is_excluded(path) || tops.contains(path) || dead_links.contains(path);
    let roots = paths.into_iter().chain(&tops).map(|path| Root { path, files_dir, is_excluded: &is_elsewhere });
    Scan::new(&Vec::from_iter(roots), [].into_iter(), &Scan::default())
}

/// The server's directory that it is a folder or a file of. What a part means depends on the rest.
fn whole_of(path: &Path) -> Option<&Path> {
    let folder = path.ancestors().take(3).filter(|dir| Folder::TOPS.iter().any(|top| dir.ends_with(top))).last();
    let top = folder.or(is_host_table(path).then_some(path))?.parent()?;
    let top = if top.as_os_str().is_empty() { Path::new(".") } else { top };
    let is_in_place = folder.is_none() || top_of_folders(path).is_some();
    let is_part = path.is_dir() || (path.is_file() && is_in_place && has_our_extension(path));
    let is_pools = |file: DirEntry| file.path().extension().is_some_and(|it| it == "bu" || it == "ign");
    let has_pools = || WalkDir::new(top.join("pools")).min_depth(2).max_depth(2).into_iter().flatten().any(is_pools);
    (is_part && has_pools()).then_some(top)
}

//! The modules of one folder never use each other in a circle, so a reader can take them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// For each module of a folder, the others that it uses.
type Uses = BTreeMap<String, BTreeSet<String>>;

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// Returns the names that follow each `prefix` in the code: one name, or all of those in a pair of braces.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for (start, _) in code.match_indices(prefix) {
        let rest = &code[start + prefix.len()..];
        if rest.starts_with('{') {
            names.extend(words(rest.split(';').next().unwrap()));
        } else {
            names.extend(words(rest).next());
        }
    }
    names
}

/// `files` holds the text of each file beneath the folder, by its path from there. `path` is the folder's in the crate.
fn uses_within(path: &str, files: &BTreeMap<PathBuf, String>) -> Uses {
    let module_of = |file: &Path| file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs").to_owned();
    let is_head = |file: &Path| ["mod", "lib", "main"].contains(&module_of(file).as_str());
    let modules = BTreeSet::from_iter(files.keys().filter(|file| !is_head(file)).map(|file| module_of(file)));

    // A name that the folder exports stands for the module that it comes from.
    let mut homes = BTreeMap::from_iter(modules.iter().map(|module| (module.as_str(), module)));
    for (_, head) in files.iter().filter(|(file, _)| is_head(file)) {
        for module in &modules {
            homes.extend(names_after(head, &format!("use {module}::")).into_iter().map(|name| (name, module)));
        }
    }

    let mut uses = Uses::new();
    for (file, text) in files.iter().filter(|(file, _)| !is_head(file)) {
        let without_tests = text.split("\nmod tests {").next().unwrap();
        let code = Vec::from_iter(without_tests.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n");
        let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
        let code = code.replace(&"super::".repeat(depth), &format!("{path}::"));
        let own = module_of(file);
        let used = names_after(&code, &format!("{path}::")).into_iter().filter_map(|name| homes.get(name));
        let others = Vec::from_iter(used.filter(|module| ***module != own).map(|module| (*module).clone()));
        uses.entry(own).or_default().extend(others);
    }
    uses
}

/// Takes away the modules that use no other or that no other uses, until only the circles remain.
fn circles(mut uses: Uses) -> Uses {
    loop {
        let before = uses.clone();
        let is_used = |module: &String| before.values().any(|used| used.contains(module));
        uses.retain(|module, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && is_used(module)
        });
        if uses == before {
            return uses;
        }
    }
}

fn sources_beneath(folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut files = BTreeMap::new();
    for entry in WalkDir::new(folder) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|ending| ending == "rs") {
            files.insert(path.strip_prefix(folder).unwrap().to_owned(), std::fs::read_to_string(&path).unwrap());
        }
    }
    files
}

#[test]
fn no_modules_of_a_folder_use_each_other_in_a_circle() {
    for sources in ["server/src", "config/src", "store/src"] {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(sources);
        for entry in WalkDir::new(&root).into_iter().filter_entry(|entry| entry.file_type().is_dir()) {
            let folder = entry.unwrap().into_path();
            let within_crate = Path::new("crate").join(folder.strip_prefix(&root).unwrap());
            let path = within_crate.to_str().unwrap().trim_end_matches('/').replace('/', "::");
            assert_eq!(circles(uses_within(&path, &sources_beneath(&folder))), Uses::new(), "{}", folder.display());
        }
    }
}

#[test]
fn a_circle_is_found_however_it_is_spelt() {
    let count = |file: &str, text: &str| {
        let files = [("mod.rs", "pub use first::{One, Two};"), ("first.rs", "use super::second;"), (file, text)];
        let files = files.map(|(file, text)| (PathBuf::from(file), text.to_owned()));
        circles(uses_within("crate::pki", &files.into())).len()
    };
    for text in ["use super::first::One;", "use super::{Other, Two};", "crate::pki::One::new()"] {
        assert_eq!(count("second.rs", text), 2, "{text}");
    }
    assert_eq!(count("second/inner.rs", "use super::super::first;"), 2);
    assert_eq!(count("second/inner.rs", "use super::first;"), 0);
    assert_eq!(count("second.rs", "/// See [`super::first`].\nuse super::Other;"), 0);
}

//! The modules of `server/` and `config/` use only lower layers. The tables in `docs/development.md` say which is where.

use std::collections::BTreeMap;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// From rows such as ``| 5 | `http/` | … |``, under the heading for that folder.
fn layers(folder: &str) -> BTreeMap<String, u8> {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/development.md")).unwrap();
    let (_, after_heading) = page.split_once(&format!("## The layers of `{folder}/`")).unwrap();
    let section = after_heading.split("\n## ").next().unwrap();
    let row = |line: &str| {
        let mut cells = line.split('|').skip(1).map(str::trim);
        let layer = cells.next()?.parse().ok()?;
        Some((cells.next()?.trim_matches(['`', '/']).trim_end_matches(".rs").to_owned(), layer))
    };
    section.lines().filter_map(row).collect()
}

/// The other modules that a file names. `depth` is how many `super`s lead from it to the crate's root.
fn modules_used(source: &str, depth: usize) -> Vec<String> {
    let (code, tests) = source.split_once("\nmod tests {").unwrap_or((source, ""));
    let named = |code: &str, depth: usize| {
        let code = code.replace(&"super::".repeat(depth), "crate::");
        let name = |rest: &str| {
            rest.chars().take_while(|letter| letter.is_alphanumeric() || *letter == '_').collect::<String>()
        };
        Vec::from_iter(code.split("crate::").skip(1).map(name))
    };
    [named(code, depth), named(tests, depth + 1)].concat()
}

fn violations(file: &Path, source: &str, layers: &BTreeMap<String, u8>) -> Vec<String> {
    let module = file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
    let Some(own) = layers.get(module) else { return vec![format!("{module} has no layer in docs/development.md")] };
    let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
    // `crate::{a, b}` gives an empty name, and so is refused too.
    let is_allowed = |used: &String| used == module || layers.get(used).is_some_and(|layer| layer < own);
    let wrong = modules_used(source, depth).into_iter().filter(|used| !is_allowed(used));
    wrong.map(|used| format!("{} uses crate::{used}, which is not in a lower layer", file.display())).collect()
}

#[test]
fn every_module_uses_only_lower_layers() {
    for (folder, crate_root) in [("server/src", "main.rs"), ("config/src", "lib.rs")] {
        let sources = Path::new(ROOT).join(folder);
        let layers = layers(folder);
        let mut found = Vec::new();
        for entry in walkdir::WalkDir::new(&sources) {
            let path = entry.unwrap().into_path();
            let file = path.strip_prefix(&sources).unwrap();
            if file.extension().is_some_and(|ending| ending == "rs") && file != Path::new(crate_root) {
                found.extend(violations(file, &std::fs::read_to_string(&path).unwrap(), &layers));
            }
        }
        assert_eq!(found, [""; 0]);
        for module in layers.keys() {
            assert!(sources.join(module).is_dir() || sources.join(module).with_extension("rs").is_file(), "{module}");
        }
    }
}

#[test]
fn a_use_of_a_higher_or_equal_layer_is_found_however_it_is_spelt() {
    let count = |file: &str, source: &str| violations(Path::new(file), source, &layers("server/src")).len();
    assert_eq!(count("http/router.rs", "use crate::publish::Catalog; use super::Reply; crate::http::bind()"), 0);
    for source in
        ["use crate::app::Server;", "crate::handoff::run()", "use crate::{app, pki};", "use super::super::app;"]
    {
        assert_eq!(count("http/router.rs", source), 1, "{source}");
    }
    assert_eq!([count("http/mod.rs", "use super::app;"), count("utils/mod.rs", "")], [1, 1]);
}

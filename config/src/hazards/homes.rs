//! Finds directories in a user's home that Ignition creates as root, because only what lies beneath them names an
//! owner.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::AppliedConfig;
use super::accounts::Accounts;
use crate::finding::shortened;
use crate::ignition::nodes;
use crate::limits::LONGEST_PATH_BYTES;
use crate::rule::Rule;
use crate::schema::{At, Problems};

struct Home<'a> {
    user: &'a str,
    /// If the user has keys, Ignition makes `.ssh` as that user, before any file.
    has_keys: bool,
}

pub fn check(host: &AppliedConfig, accounts: &Accounts, problems: &mut Problems) {
    if !host.is_whole {
        return;
    }
    let real = |path: &str| host.os.resolve(path).into_owned();
    let mut homes = HashMap::from([(real("/home/core"), Home { user: "core", has_keys: true })]);
    for user in accounts.users.iter().filter(|user| !user.get("noCreateHome").is_given()) {
        let name = user.get("name").text();
        let stated = user.get("homeDir");
        let path = if stated.is_given() { real(stated.text()) } else { real(&format!("/home/{name}")) };
        homes.entry(path).or_insert(Home { user: name, has_keys: user.get("sshAuthorizedKeys").is_given() });
    }
    let directories: HashMap<Cow<str>, At> = host
        .list("storage", "directories")
        .map(|directory| (host.os.resolve(directory.get("path").text()), directory))
        .collect();
    let mut reported = HashSet::new();
    for (_, node) in nodes(host.config.value) {
        let written = node.get("path").text();
        let path = host.os.resolve(written);
        let mut parents = path
            .match_indices('/')
            .map(|(end, _)| &path[..end])
            .take_while(|parent| parent.len() <= LONGEST_PATH_BYTES);
        // This search leaves in `parents` only those that lie inside the home.
        let Some((top, home)) = parents.find_map(|parent| homes.get_key_value(parent)) else { continue };
        if home.user == "root" {
            continue;
        }
        let inside = &path[top.len()..];
        let owner = node.get("user");
        let is_users = owner.get("name").text() == home.user || owner.get("id").is_given();
        // Programs write to their dot directories, whoever owns the files in them.
        let matters = is_users || (inside.starts_with("/.") && !states_owner(node));
        let is_made_as_root = |parent: &&str| match &parent[top.len()..] {
            "/.ssh" | "/.ssh/authorized_keys.d" if home.has_keys => false,
            _ => directories.get(*parent).is_none_or(|directory| !states_owner(*directory)),
        };
        if matters
            && let Some(parent) = parents.find(is_made_as_root)
            && reported.insert(parent.to_owned())
        {
            let shown = &written[..written.len() - (path.len() - parent.len())];
            let cause = format!(
                "Ignition makes {} as root, so {} cannot write there; list each parent under directories, with its user",
                shortened(shown),
                shortened(home.user)
            );
            problems.warn(Rule::RootOwnedParent, node, cause);
        }
    }
}

fn states_owner(node: At) -> bool {
    node.get("user").get("id").is_set() || node.get("user").get("name").is_given()
}

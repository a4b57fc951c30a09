//! Directories in a user's home that Ignition creates as root, because only what lies beneath them names an owner.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::Host;
use super::accounts::Accounts;
use crate::finding::shortened;
use crate::ignition::nodes;
use crate::limits::LONGEST_PATH_BYTES;
use crate::rule::Rule;
use crate::schema::{At, Problems};

struct Home<'a> {
    user: &'a str,
    /// Ignition then makes `.ssh` as the user, before any file.
    has_keys: bool,
}

pub fn check(host: &Host, accounts: &Accounts, problems: &mut Problems) {
    let real = |path: &str| host.os.resolve(path).into_owned();
    let mut homes = HashMap::from([(real("/home/core"), Home { user: "core", has_keys: true })]);
    for user in accounts.users.iter().filter(|user| !user.get("noCreateHome").is_given()) {
        let (name, stated) = (user.get("name").text(), user.get("homeDir"));
        let path = if stated.is_given() { real(stated.text()) } else { real(&format!("/home/{name}")) };
        homes.entry(path).or_insert(Home { user: name, has_keys: user.get("sshAuthorizedKeys").is_given() });
    }
    let directories: HashMap<Cow<str>, At> =
        host.list("storage", "directories").map(|it| (host.os.resolve(it.get("path").text()), it)).collect();
    let mut reported = HashSet::new();
    for (_, node) in nodes(host.config.value).filter(|_| host.is_whole) {
        let written = node.get("path").text();
        let path = host.os.resolve(written);
        let mut parents =
            path.match_indices('/').map(|(end, _)| &path[..end]).take_while(|it| it.len() <= LONGEST_PATH_BYTES);
        let Some((top, home)) =
            parents.find_map(|parent| homes.get_key_value(parent)).filter(|(_, it)| it.user != "root")
        else {
            continue;
        };
        let (inside, owner) = (&path[top.len()..], node.get("user"));
        let is_users = owner.get("name").text() == home.user || owner.get("id").is_given();
        // Programs write to their dot directories, whoever owns the files in them.
        let matters = is_users || (inside.starts_with("/.") && !states_owner(node));
        let is_made_as_root = |parent: &&str| match &parent[top.len()..] {
            "/.ssh" | "/.ssh/authorized_keys.d" if home.has_keys => false,
            _ => directories.get(*parent).is_none_or(|directory| !states_owner(*directory)),
        };
        if let Some(parent) =
            parents.find(is_made_as_root).filter(|parent| matters && reported.insert((*parent).to_owned()))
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

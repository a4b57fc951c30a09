//! Expands `grub.users` into the lines that GRUB reads from the boot partition.

use serde_json::json;

use super::Expansion;
use super::contents::data_url_of;
use crate::schema::At;

impl Expansion<'_> {
    pub(super) fn expand_grub_users(&mut self, users: At) {
        if !users.is_given() {
            return;
        }
        let names = Vec::from_iter(users.items().map(|user| user.get("name").text())).join(" ");
        let mut script = format!("# From grub.users\nset superusers=\"{names}\"\n");
        for user in users.items() {
            let name = user.get("name");
            let hash = user.get("passwordHash");
            self.problems.error_if(!name.is_given(), name, "it is missing");
            self.problems.error_if(!hash.is_given(), hash, "it is missing");
            script += &format!("password_pbkdf2 {} {}\n", name.text(), hash.text());
        }
        let lines = json!({"source": data_url_of(script.as_bytes()), "compression": ""});
        let storage = json!({
            "filesystems": [{"device": "/dev/disk/by-label/boot", "format": "ext4", "path": "/boot"}],
            "files": [{"path": "/boot/grub2/user.cfg", "append": [lines]}],
        });
        self.merge_beneath(vec![(users.place(), json!({"storage": storage}))]);
    }
}

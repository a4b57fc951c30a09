//! A host: the Ignition client, on the `file` platform, provisioning a scratch root.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use crate::support::process::Process;
use crate::support::site::Site;

pub struct Host(pub Site);

impl Host {
    pub fn new(pointer: &str) -> Self {
        let site = Site::empty();
        site.write("pointer.ign", pointer);
        site.write("root/etc/selinux/config", "SELINUXTYPE=targeted\n");
        site.write("root/etc/passwd", "root:x:0:0::/root:/bin/sh\ncore:x:1000:1000::/home/core:/bin/sh\n");
        site.write("root/etc/group", "root:x:0:\ncore:x:1000:\n");
        fs::create_dir_all(site.path("root/home/core")).unwrap();
        std::os::unix::fs::chown(site.path("root/home/core"), Some(1000), Some(1000)).unwrap();
        // Ignition writes the keys as the user, who must get there.
        fs::set_permissions(site.root(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(site.path("bin")).unwrap();
        // It relabels through this program, which must read its input. A link, as a script just written may be busy.
        std::os::unix::fs::symlink(
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/setfiles"),
            site.path("bin/setfiles"),
        )
        .unwrap();
        Self(site)
    }

    #[track_caller]
    pub fn boot(pointer: &str) -> Self {
        let host = Self::new(pointer);
        host.finish(host.begin("fetch"));
        host
    }

    /// Waits for the fetch, and runs the files stage.
    #[track_caller]
    pub fn finish(&self, mut fetching: Process) {
        fetching.finish().ok();
        self.begin("files").finish().ok();
    }

    /// Every path is given, as the defaults are the real `/` and `/run`.
    pub fn begin(&self, stage: &str) -> Process {
        let (site, mut command) = (&self.0, Command::new(super::find("ignition").unwrap()));
        command.env_clear().env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", site.path("bin").display()));
        command
            .env("IGNITION_CONFIG_FILE", site.path("pointer.ign"))
            .env("IGNITION_SYSTEM_CONFIG_DIR", site.path("none"));
        command.args(["-platform", "file", "-stage", stage, "-log-to-stdout"]);
        for (flag, name) in
            [("-root", "root"), ("-config-cache", "cache"), ("-state-file", "ignition-state"), ("-neednet", "neednet")]
        {
            command.arg(flag).arg(site.path(name));
        }
        site.spawn(&mut command)
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        self.0.read(&format!("root{path}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.path(&format!("root{path}")).exists()
    }

    pub fn mode_and_owner(&self, path: &str) -> (u32, u32) {
        let metadata = fs::metadata(self.0.path(&format!("root{path}"))).unwrap();
        (metadata.mode() & 0o7777, metadata.uid())
    }
}

//! The live system's config for a host with a disk: install, report, reboot. It holds nothing of the host's own config.

use anyhow::Result;
use mcs_config::{AddedFile, BootSettings, data_url, to_yaml};
use serde_json::{Value, json};

use crate::fleet::check_in::{added_file, curl_files};
use crate::identity::Claims;
use crate::pki::Keys;
use crate::platform::files::{PUBLIC, SECRET};

const DIR: &str = "/etc/machine-config-server-install";
const UNIT_NAME: &str = "machine-config-server-install.service";
const FLATCAR_IMAGE: &str = "/opt/flatcar_production_image.bin.bz2";

pub struct Installer<'a> {
    pub disk: &'a str,
    pub settings: &'a BootSettings,
    /// The installed system's.
    pub pointer: String,
    pub claims: &'a Claims,
    pub report_url: String,
    pub keys: &'a Keys,
}

impl Installer<'_> {
    /// coreos-installer starts by itself, passes the address on to the first boot, and reboots after our unit.
    pub fn for_coreos(&self) -> Result<String> {
        let (arguments, unwanted) = (&self.settings.arguments, &self.settings.unwanted_arguments);
        let consoles = Vec::from_iter(arguments.iter().filter_map(|argument| argument.strip_prefix("console=")));
        // It sets GRUB's console too, but respells any other, which Ignition would then add again with a reboot.
        let consoles =
            if consoles.iter().all(|console| is_as_the_installer_spells_it(console)) { consoles } else { Vec::new() };
        let appended = Vec::from_iter(
            arguments.iter().filter(|argument| consoles.is_empty() || !argument.starts_with("console=")),
        );
        let mut options = json!({"dest-device": self.disk, "ignition-file": "/etc/coreos/dest.ign", "offline": true});
        for (name, list) in
            [("append-karg", json!(appended)), ("delete-karg", json!(unwanted)), ("console", json!(consoles))]
        {
            if list != json!([]) {
                options[name] = list;
            }
        }
        let files = [
            added_file("/etc/coreos", "dest.ign", &self.pointer, SECRET),
            added_file("/etc/coreos/installer.d", "0000-machine-config-server.yaml", &to_yaml(&options), SECRET),
        ];
        let unit = format!(
            "[Unit]\nDescription=Tell machine-config-server of the install\nRequires=coreos-installer.service\n\
             After=coreos-installer.service\nBefore=coreos-installer.target\n\n\
             [Service]\nType=oneshot\nExecStart=/bin/sh {DIR}/report\nStandardOutput=journal+console\n\n\
             [Install]\nRequiredBy=coreos-installer.target\n"
        );
        self.config(files.iter().map(file_entry).collect(), &unit)
    }

    /// `image` is the URL and the hash of what to install. Ignition checks that before the disk is touched.
    pub fn for_flatcar(&self, version: &str, image: Option<(String, &str)>) -> Result<String> {
        let mut files = vec![file_entry(&added_file(DIR, "dest.ign", &self.pointer, SECRET))];
        let source = if image.is_some() { format!("-f {FLATCAR_IMAGE}") } else { format!("-V {version}") };
        files.extend(image.map(
            |(url, hash)| json!({"path": FLATCAR_IMAGE, "contents": {"source": url, "verification": {"hash": hash}}}),
        ));
        let mut steps = vec![format!("/usr/bin/flatcar-install -d {} -i {DIR}/dest.ign {source}", self.disk)];
        if !self.settings.network.is_empty() {
            files.push(file_entry(&added_file(DIR, "address", include_str!("flatcar-address.sh"), PUBLIC)));
            steps.push(format!("/bin/sh {DIR}/address {} {}", self.disk, self.settings.network.join(" ")));
        }
        steps.extend([format!("/bin/sh {DIR}/report"), "/usr/bin/systemctl --no-block reboot".to_owned()]);
        let steps = steps.join("\nExecStart=");
        let unit = format!(
            "[Unit]\nDescription=Install Flatcar for machine-config-server\nWants=network-online.target\n\
             After=network-online.target\n\n[Service]\nType=oneshot\nExecStart={steps}\nStandardOutput=journal+console\n\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        self.config(files, &unit)
    }

    fn config(&self, mut files: Vec<Value>, unit: &str) -> Result<String> {
        let report = added_file(DIR, "report", include_str!("report.sh"), PUBLIC);
        files
            .extend(curl_files(DIR, self.keys, &self.report_url, self.claims)?.iter().chain([&report]).map(file_entry));
        let units = [json!({"name": UNIT_NAME, "enabled": true, "contents": unit})];
        Ok(json!({"ignition": {"version": "3.2.0"}, "storage": {"files": files}, "systemd": {"units": units}})
            .to_string())
    }
}

fn file_entry(file: &AddedFile) -> Value {
    json!({"path": file.path, "mode": file.mode, "overwrite": true, "contents": {"source": data_url(&file.contents)}})
}

/// Such as `tty0` and `ttyS0,115200n8`.
fn is_as_the_installer_spells_it(console: &str) -> bool {
    let serial = console
        .strip_prefix("ttyS")
        .or(console.strip_prefix("ttyAMA"))
        .and_then(|rest| rest.strip_suffix("n8")?.split_once(','));
    ["tty0", "hvc0"].contains(&console)
        || serial.is_some_and(|(port, speed)| port.parse::<u8>().is_ok() && speed.parse::<u32>().is_ok())
}

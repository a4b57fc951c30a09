//! Writes the steps of an install, as the live system runs them. They end with the filesystem for the mark mounted.

use mcs_config::{BootSettings, DiskWork, Holder, to_yaml};
use serde_json::json;

use super::shell::Script;

pub struct Installer<'a> {
    pub work: &'a DiskWork,
    pub settings: &'a BootSettings,
    /// The installed system boots with this pointer.
    pub pointer: &'a str,
}

/// What Flatcar installs. Without a download, its installer fetches and verifies that version from Flatcar.
pub struct FlatcarImage<'a> {
    pub version: &'a str,
    /// These are the URL and the hash.
    pub download: Option<(String, &'a str)>,
}

impl Installer<'_> {
    /// The installer's own service script passes the live system's network arguments on to the first boot. Those of
    /// an ISO are not the host's.
    pub fn for_coreos(&self, is_from_iso: bool) -> Script {
        let mut steps = Script::default();
        steps.line("mkdir -p /etc/coreos/installer.d");
        steps.write(self.pointer, ">/etc/coreos/dest.ign");
        steps.write(&self.coreos_options(), ">/etc/coreos/installer.d/0000-machine-config-server.yaml");
        self.clear_disks(&mut steps);
        steps.line("/usr/libexec/coreos-installer-service");
        steps.command("mount_to_write boot", &[&self.work.target]);
        if is_from_iso && !self.settings.network.is_empty() {
            let arguments = within_grub_quotes(&self.settings.network);
            let line = format!("set ignition_network_kcmdline=\"rd.neednet=1 {arguments}\"");
            steps.write(&line, ">>\"$work/mount/ignition.firstboot\"");
        }
        steps
    }

    fn coreos_options(&self) -> String {
        let arguments = &self.settings.arguments;
        let mut consoles = Vec::from_iter(arguments.iter().filter_map(|argument| argument.strip_prefix("console=")));
        // The installer sets GRUB's console too, but respells any other, which Ignition would then add again with a reboot.
        if !consoles.iter().all(|console| is_as_the_installer_spells_it(console)) {
            consoles.clear();
        }
        let appended = Vec::from_iter(
            arguments.iter().filter(|argument| consoles.is_empty() || !argument.starts_with("console=")),
        );
        let saved = Vec::from_iter(self.work.saved_labels.iter().map(|label| globset::escape(label)));
        let mut options =
            json!({"dest-device": self.work.target, "ignition-file": "/etc/coreos/dest.ign", "offline": true});
        for (name, list) in [
            ("append-karg", json!(appended)),
            ("delete-karg", json!(self.settings.unwanted_arguments)),
            ("console", json!(consoles)),
            ("save-partlabel", json!(saved)),
        ] {
            if list != json!([]) {
                options[name] = list;
            }
        }
        to_yaml(&options)
    }

    pub fn for_flatcar(&self, image: &FlatcarImage) -> Script {
        let target = self.work.target.as_str();
        let mut steps = Script::default();
        steps.write(self.pointer, ">\"$work/dest.ign\"");
        // The image is whole and verified before any disk is touched.
        if let Some((url, hash)) = &image.download {
            let (program, digits) = match hash.strip_prefix("sha512-") {
                Some(digits) => ("sha512sum", digits),
                None => ("sha256sum", hash.trim_start_matches("sha256-")),
            };
            steps.line("cd /opt");
            steps.command(
                "curl --fail --silent --show-error --noproxy '*' --globoff --retry 20 --output image.bin.bz2",
                &[url],
            );
            steps.write(&format!("{digits}  image.bin.bz2"), ">image.sum");
            steps.command(program, &["--check", "image.sum"]);
        }
        self.clear_disks(&mut steps);
        let source = if image.download.is_some() { ["-f", "/opt/image.bin.bz2"] } else { ["-V", image.version] };
        steps.command("flatcar-install -i \"$work/dest.ign\"", &["-d", target, source[0], source[1]]);
        steps.command("mount_to_write OEM", &[target]);
        let to_grub = ">>\"$work/mount/grub.cfg\"";
        // Ignition knows the arguments of such a line as its own, and so does not reboot to add them.
        if !self.settings.arguments.is_empty() {
            steps.write(&appending(&self.settings.arguments), to_grub);
        }
        // GRUB reads this file before it has set `first_boot`. Ignition passes over a line that is indented.
        if !self.settings.network.is_empty() {
            let line = appending(&self.settings.network);
            steps.write(&format!("if [ -f \"($root)/flatcar/first_boot\" ]; then\n    {line}\nfi"), to_grub);
        }
        steps
    }

    fn clear_disks(&self, steps: &mut Script) {
        for holder in &self.work.closed {
            match holder {
                Holder::Array(path) => steps.command("mdadm --stop", &[path]),
                Holder::Mapping(path) => steps.command("dmsetup remove --retry", &[path]),
            }
        }
        for device in &self.work.erased {
            steps.command("erase", &[device]);
        }
    }
}

/// No argument holds a quote or a backslash, but GRUB would expand a variable.
fn within_grub_quotes(arguments: &[String]) -> String {
    arguments.join(" ").replace('$', "\\$")
}

fn appending(arguments: &[String]) -> String {
    format!("set linux_append=\"$linux_append {}\"", within_grub_quotes(arguments))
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

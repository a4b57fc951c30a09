//! From power-on to installed, with dnsmasq, iPXE or GRUB, and a stand-in for CoreOS.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use crate::lab::{HOST, Lab, REPOSITORY, mac_of, peer_file, prepared};
use crate::machine::{Machine, eventually};
use crate::support::manifests::{butane_motd, fcos};
use crate::support::netboot::{await_image, boot_image};
use crate::support::process::run;
use crate::support::{assert_has, wait_until};

const NAME: &str = "worker-0";
const SECRET: &str = "marker-of-a-secret";
const ARGUMENTS: &str =
    "console=ttyS0,115200n8 quiet mitigations=off cryptomgr.notests systemd.journald.forward_to_console=1";
const DISK_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Firmware {
    Bios,
    Uefi,
    BiosWithGrub,
}

fn write_fleet(lab: &Lab) {
    let live = format!("{REPOSITORY}/tests/machines/live");
    let (guest, grub) = (prepared("MCS_TEST_GUEST").display().to_string(), peer_file("usr/lib/grub/i386-pc"));
    lab.shell(&format!(
        "mkdir -p manifests/images && machine-config-server translate {live}/base.bu --files-dir {live} >base.ign && \
         {live}/../build-live manifests/images base.ign {guest} {grub}/.."
    ));
    lab.site.put("image", &boot_image(&lab.site, "fedora-coreos", "1", ""));
    lab.site.write("manifests/pools/worker/motd.bu", butane_motd("source: 'secret://site/motd'"));
    lab.site.write("secrets/site/motd", SECRET);
    let arguments = format!("kernel_arguments: {{should_exist: {:?}}}", Vec::from_iter(ARGUMENTS.split(' ')));
    lab.site.write("manifests/pools/worker/arguments.bu", fcos(&arguments));
    lab.site.write("manifests/common/own.host.bu", crate::support::manifests::host_template());
}

fn assert_only_tickets_crossed(capture: &[u8]) {
    let text = String::from_utf8_lossy(capture);
    assert!(!text.contains(SECRET) && !text.contains("/etc/motd") && !text.contains("dest.ign\""));
    let claims = |start: &str| {
        serde_json::from_slice::<Value>(
            &BASE64_URL_SAFE_NO_PAD.decode(format!("eyJ{}", start.split('.').next()?)).ok()?,
        )
        .ok()
    };
    let tokens = Vec::from_iter(text.split(".eyJ").skip(1).filter_map(claims));
    assert!(!tokens.is_empty() && tokens.iter().all(|claims| claims["ticket"].is_object() && claims["exp"].is_i64()));
}

fn install(firmware: Firmware) {
    let mut lab = Lab::new();
    write_fleet(&lab);
    let flags = format!(
        "--listen {HOST} --secure-port 22623 --advertise api.example.test --boot-port 8080 --secrets-dir secrets"
    );
    let server = lab.site.start(&format!("bootstrap --manifest-dir manifests {flags}"));
    await_image(&lab.site, "1");
    let capture = lab.site.spawn(&mut lab.site.program("tcpdump", "-Z root -U -i lab -w capture tcp port 8080"));
    capture.wait_for_log("listening");
    let tftp = lab.site.path("manifests/images").display().to_string();
    lab.add_to_dnsmasq(&if firmware == Firmware::BiosWithGrub {
        let serial = "serial\nterminal_output serial\n";
        lab.site.write("manifests/images/grub.cfg", format!("{serial}configfile (http,{HOST}:8080)/grub.cfg\n"));
        lab.shell("chmod a+r manifests/images/grub.cfg");
        format!("enable-tftp\ntftp-root={tftp}\ndhcp-boot=grub.0\n")
    } else {
        let printed = server.stdout().replace("/srv/tftp", &tftp);
        printed
            .lines()
            .filter(|line| line.starts_with("  ") && line.contains("tftp") || line.starts_with("  dhcp-"))
            .map(|line| format!("{line}\n"))
            .collect()
    });

    let (site, blank) = (&lab.site, vec![0; DISK_BYTES]);
    site.write("disk", &blank);
    let mut host = Machine::start_from_network(site, NAME, firmware == Firmware::Uefi);
    host.await_console("this machine is not declared");
    let row = site.run(&format!("fleet show {} -o json", mac_of(NAME))).json();
    assert_eq!([&row["state"], &row["uuid"]], ["discovered", "00112233-4455-6677-8899-aabbccddeeff"]);
    assert!(firmware == Firmware::BiosWithGrub || row["serial"] == "SN #1&2", "{row}");
    assert!(std::fs::read(site.path("disk")).unwrap() == blank);

    // The live system takes its address from our arguments alone.
    site.write(
        "manifests/hosts.csv",
        format!(
            "name,pool,ip,mac,disk,boot_ip,boot_dns\nnode-1,worker,1,{},/dev/vda,192.0.2.99/24,{HOST}\n",
            mac_of(NAME)
        ),
    );
    assert_has(&site.run("fleet arm --pool worker").ok(), &["/dev/vda"]);
    if firmware == Firmware::Uefi {
        // This iPXE cannot tell that there is no disk to boot, and has left for the firmware.
        drop(host);
        run(&mut site.program("ip", &format!("link delete {NAME}"))).ok();
        host = Machine::start_from_network(site, NAME, true);
    }
    eventually("the host to be up", || {
        host.assert_is_alive();
        site.states("") == "node-1:up"
    });
    assert_has(&site.run("fleet show node-1").ok(), &["192.0.2.99 used its ticket", "installed, and so disarmed"]);
    assert_eq!(host.run("uname -n; cat /etc/motd"), format!("node-1\n{SECRET}"));
    assert_has(&host.run("cat /proc/cmdline"), &["lab.installed", ARGUMENTS]);

    let disk = std::fs::read(site.path("disk")).unwrap();
    let first_boot = host.run("echo kept >/root/mark; sync; cat /proc/sys/kernel/random/boot_id; systemd-run --quiet --on-active=1 systemctl reboot --force");
    eventually("the second start from disk", || host.console().matches("it is not armed").count() >= 2);
    let second_boot = host.run("cat /root/mark /proc/sys/kernel/random/boot_id");
    assert!(second_boot.starts_with("kept") && !second_boot.contains(&first_boot));
    assert!(std::fs::read(site.path("disk")).unwrap() == disk && site.states("") == "node-1:up");
    assert_eq!(server.metric(r#"mcs_boot_scripts_total{decision="boot"}"#), 1.0);
    capture.terminate();
    wait_until("the capture", || capture.log().contains("captured"));
    assert_only_tickets_crossed(&std::fs::read(site.path("capture")).unwrap());
}

#[test]
fn with_ipxe_on_bios() {
    install(Firmware::Bios);
}

#[test]
fn with_ipxe_on_uefi() {
    install(Firmware::Uefi);
}

#[test]
fn with_grub() {
    install(Firmware::BiosWithGrub);
}

//! A boot loader's side of the boot port, and images to boot.

use std::io::Read;
use std::net::TcpStream;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::{Pointer, Response, exchange};
use super::live::LiveSystem;
use super::server::Server;
use super::site::Site;
use super::wait_until;

pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256-{}", hex::encode(Sha256::digest(bytes)))
}

/// A BootImage of files that are in `manifests/images/` already. Each source starts with `base`.
pub fn boot_image(site: &Site, os: &str, version: &str, base: &str) -> Value {
    let file = |part: &str| {
        let path = format!("images/{part}-{version}");
        json!({"source": format!("{base}{path}"), "hash": sha256(&std::fs::read(site.path(&format!("manifests/{path}"))).unwrap())})
    };
    let own = if os == "flatcar" { "disk" } else { "rootfs" };
    let files = json!({"kernel": file("kernel"), "initramfs": file("initramfs"), own: file(own)});
    let spec = json!({"os": os, "version": version, "architectures": {"x86_64": files}});
    json!({"apiVersion": "machine-config-server.internal/v1", "kind": "BootImage", "metadata": {"name": "stable"}, "spec": spec})
}

/// The same, after writing small files. The initramfs is an empty archive whose length is no multiple of four.
pub fn small_image(site: &Site, os: &str, version: &str, base: &str) -> Value {
    for part in ["kernel", "rootfs", "disk"] {
        site.write(&format!("manifests/images/{part}-{version}"), format!("{part} {version}\n").repeat(1000));
    }
    let mut archive = cpio::newc::trailer(Vec::new()).unwrap();
    archive.resize(archive.len() + 1 + 4 * version.len(), 0);
    site.write(&format!("manifests/images/initramfs-{version}"), archive);
    boot_image(site, os, version, base)
}

#[track_caller]
pub fn await_image(site: &Site, version: &str) {
    wait_until("the image", || site.run("images -o json").json()[0]["in_service"] == version);
}

#[derive(Clone, Copy)]
pub struct BootPort(pub u16);

impl BootPort {
    pub fn of(site: &Site, _running: &Server) -> Self {
        Self(site.status()["boot_port"].as_u64().unwrap().try_into().unwrap())
    }

    /// It goes to this port, whichever the URL names.
    pub fn send(self, method: &str, url: &str, headers: &str) -> Response {
        let path = url.strip_prefix("http://").map_or(url, |rest| &rest[rest.find('/').unwrap()..]);
        let head = format!("{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{}\r\n{headers}\r\n", self.0);
        exchange(&mut TcpStream::connect(("127.0.0.1", self.0)).unwrap(), &head).unwrap()
    }

    pub fn get(self, url: &str) -> Response {
        self.send("GET", url, "")
    }

    pub fn ask(self, identity: &str) -> Script {
        let response = self.get(&format!("/ipxe?{identity}&arch=i386&platform=pcbios"));
        assert_eq!(response.status, 200);
        Script(response.text())
    }

    /// The one in the initrd that the script names, read as the kernel would.
    #[track_caller]
    pub fn pointer(self, script: &Script, path: &str) -> Pointer {
        let (initrd, mut found) = (self.get(script.initrd()).body, Vec::new());
        let mut rest = &initrd[..];
        while let Some(start) = rest.iter().position(|byte| *byte != 0) {
            assert_eq!((initrd.len() - rest.len() + start) % 4, 0);
            let (mut entry, mut text) = (cpio::NewcReader::new(&rest[start..]).unwrap(), String::new());
            entry.read_to_string(&mut text).unwrap();
            let name = entry.entry().name().to_owned();
            assert!(name.rsplit_once('/').is_none_or(|(parent, _)| found.iter().any(|(known, _)| known == parent)));
            found.push((name, text));
            rest = entry.finish().unwrap();
        }
        Pointer::parse(&found.iter().find(|(name, _)| name == path).unwrap().1)
    }
}

pub struct Script(pub String);

impl Script {
    /// The words after that command.
    #[track_caller]
    pub fn words(&self, command: &str) -> Vec<&str> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(command)?.strip_prefix(' '));
        line.unwrap_or_else(|| panic!("no {command} in:\n{}", self.0)).split(' ').collect()
    }

    #[track_caller]
    pub fn initrd(&self) -> &str {
        self.words("initrd --name main")[0]
    }

    pub fn boots(&self) -> bool {
        self.0.contains("\nkernel ")
    }

    #[track_caller]
    pub fn goes_to_disk(&self, saying: &str) {
        assert!(!self.boots(), "{}", self.0);
        super::assert_has(&self.0, &["sanboot", saying]);
    }
}

/// Takes a machine with blank disks as far as its installer. Returns the installed system's pointer, and a client for
/// the report of success.
#[track_caller]
pub fn installed_by(ticket: &Pointer) -> (Pointer, Pointer) {
    LiveSystem::start(ticket).install()
}

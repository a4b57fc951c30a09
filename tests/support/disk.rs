//! A small disk that a test can fill, or cut the power of.

use std::fs;
use std::path::{Path, PathBuf};

use super::process::{Process, run};
use super::site::Site;
use super::wait_until;

const MOUNT_DEVICE: &str = "mount -o loop,commit=300,noauto_da_alloc device disk";

/// A filesystem in the mount namespace of a process that only holds it, so it outlives the servers that use it.
pub struct Disk {
    path: PathBuf,
    _holder: Process,
}

impl Disk {
    /// Also makes it the site's `state`.
    pub fn new(site: &Site, megabytes: usize) -> Self {
        Self::mount(site, "-rm", &format!("mount -t tmpfs -o size={megabytes}m none disk"))
    }

    /// On ext4, which writes nothing to its device unless it is told to. It needs root.
    pub fn on_a_device(site: &Site) -> Self {
        run(&mut site.program("mkfs.ext4", "-q -E lazy_itable_init=0,lazy_journal_init=0 device 64M")).ok();
        Self::mount(site, "-m", MOUNT_DEVICE)
    }

    /// Keeps only what has reached the device. That neither tears nor reorders writes.
    pub fn cut_power(self, site: &Site, server: &mut Process) -> Self {
        server.pause();
        run(&mut site.program("cp", "--sparse=always device survivor")).ok();
        server.kill();
        drop(self);
        fs::rename(site.path("survivor"), site.path("device")).unwrap();
        fs::remove_file(site.path("state")).unwrap();
        Self::mount(site, "-m", MOUNT_DEVICE)
    }

    fn mount(site: &Site, namespaces: &str, mount: &str) -> Self {
        let script = format!("mkdir -p disk && {mount} && mkdir -p disk/state && exec sleep 3600");
        let holder = site.spawn(site.program("unshare", &format!("{namespaces} sh -c")).arg(script));
        let path = PathBuf::from(format!("/proc/{}/root{}", holder.id(), site.path("disk").display()));
        wait_until("the disk", || path.join("state").exists());
        std::os::unix::fs::symlink(path.join("state"), site.path("state")).unwrap();
        Self { path, _holder: holder }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn fill_but_for(&self, bytes: u64) {
        let mut filler = fs::File::create(self.path.join("filler")).unwrap();
        let full = std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
        filler.set_len(filler.metadata().unwrap().len().saturating_sub(bytes)).unwrap();
    }

    pub fn free(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}

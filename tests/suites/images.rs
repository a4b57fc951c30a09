//! `images add`, and the files that a server keeps.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use super::netboot::{A, fleet, serve};
use crate::support::mirror::Mirror;
use crate::support::netboot::{BootPort, await_image, boot_image, small_image};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{assert_has, wait_until};

fn kept(site: &Site) -> usize {
    std::fs::read_dir(site.path("state/images"))
        .unwrap()
        .flatten()
        .filter(|it| it.file_name().to_string_lossy().starts_with("sha"))
        .count()
}

#[test]
fn an_image_from_a_stream_is_resumed_and_a_machine_waits_for_it() {
    let site = fleet("fedora-coreos");
    std::fs::remove_file(site.path("manifests/image.json")).unwrap();
    let mirror = Mirror::start(site.path("manifests"));
    let files =
        small_image(&site, "fedora-coreos", "43.1", &format!("{}/", mirror.url))["spec"]["architectures"]["x86_64"]
            .take();
    let published = |(part, file): (&String, &Value)| {
        (
            part.clone(),
            json!({"location": file["source"], "sha256": file["hash"].as_str().unwrap()[7..], "signature": "x"}),
        )
    };
    let metal = json!({"artifacts": {"metal": {"release": "43.1", "formats": {"pxe": Value::from_iter(files.as_object().unwrap().iter().map(published))}}}});
    site.write(
        "manifests/images/stream",
        json!({"stream": "stable", "architectures": {"x86_64": metal, "s390x": metal}}).to_string(),
    );
    let manifest = site.run(&format!("images add stable --stream {}/images/stream", mirror.url)).ok();
    assert_eq!(manifest, site.run("images add stable --stream manifests/images/stream").ok());
    site.run("images add a --stream manifests/hosts.csv").fails(1, &["not CoreOS stream metadata"]);
    site.run("images add a --stream manifests/images/stream --arch aarch64").fails(1, &["no files for aarch64"]);
    site.write("manifests/stable.yaml", manifest);
    site.run("check --strict manifests").ok();

    mirror.limit.store(5000, Relaxed);
    let server = site.serve("--boot-port 0");
    let port = BootPort::of(&site, &server);
    site.run("fleet arm a").ok();
    wait_until("the failure", || site.run("status").ok().contains("Trouble:     images: stable for x86_64"));
    for _ in 0..4 {
        let script = port.ask(A).0;
        assert!(script.contains("waiting: the image stable is not ready") && !script.contains("sanboot"), "{script}");
    }
    assert_eq!(port.get(&format!("/images/{}", files["kernel"]["hash"].as_str().unwrap())).status, 503);
    mirror.limit.store(usize::MAX, Relaxed);
    await_image(&site, "43.1");
    assert!(port.ask(A).boots() && mirror.requests.lock().unwrap().contains(&("/images/kernel-43.1".into(), 5000)));
    assert_has(&port.get(&format!("/ipxe?{A}&arch=arm64")).text(), &["no files for aarch64"]);
}

#[test]
fn flatcars_release_files_give_an_image() {
    let site = fleet("flatcar");
    let mirror = Mirror::start(site.path("channel"));
    site.write("channel/amd64-usr/current/version.txt", "FLATCAR_BUILD=4593\nFLATCAR_VERSION=4593.2.0\n");
    for name in ["pxe.vmlinuz", "pxe_image.cpio.gz", "image.bin.bz2"].map(|end| format!("flatcar_production_{end}")) {
        let digests = format!(
            "# MD5 HASH\n{}  {name}\n# SHA512 HASH\n{}  {name}\n",
            "0".repeat(32),
            hex::encode(Sha512::digest(&name))
        );
        site.write(&format!("channel/amd64-usr/4593.2.0/{name}"), &name);
        site.write(&format!("channel/amd64-usr/4593.2.0/{name}.DIGESTS"), digests);
    }
    site.run("images add a --flatcar stabel").fails(1, &["stable, lts, beta, alpha"]);
    site.run(&format!("images add a --flatcar {} --release 1", mirror.url)).fails(1, &["no such release"]);
    std::fs::remove_file(site.path("manifests/image.json")).unwrap();
    site.write("manifests/flatcar.yaml", site.run(&format!("images add stable --flatcar {}", mirror.url)).ok());
    let _server = site.serve("--boot-port 0");
    await_image(&site, "4593.2.0");
    assert_eq!(kept(&site), 3);
}

#[test]
fn the_old_image_outlasts_a_wrong_hash_an_error_and_a_restart_and_then_goes() {
    let site = fleet("fedora-coreos");
    let (server, _) = serve(&site, "");
    let next = small_image(&site, "fedora-coreos", "2.0", "");
    site.write("manifests/images/rootfs-2.0", "damaged");
    site.put("image", &next);
    wait_until("the error", || site.run("images").ok().contains("rootfs-2.0: it has the wrong hash"));
    server.stop();
    site.write("manifests/image.json", next.to_string().replace("initramfs\"", "initrd\""));
    std::fs::remove_file(site.path("manifests/images/kernel-1")).unwrap();
    let _server = site.serve("--boot-port 0");
    assert_has(&site.run("status").ok(), &["initrd"]);
    wait_until("the old image", || site.run("probe --host a").stdout.contains("fedora-coreos 1 to"));

    site.put("image", &small_image(&site, "fedora-coreos", "2.0", ""));
    await_image(&site, "2.0");
    wait_until("the old files to go", || kept(&site) == 3);
}

#[test]
fn a_file_that_changed_on_disk_or_lies_outside_is_not_served() {
    let site = fleet("fedora-coreos");
    let image = boot_image(&site, "fedora-coreos", "1", "");
    let hash = image["spec"]["architectures"]["x86_64"]["kernel"]["hash"].as_str().unwrap();
    serve(&site, "").0.stop();
    site.write(&format!("state/images/{hash}"), "rotten");
    std::fs::rename(site.path("manifests/images/kernel-1"), site.path("outside")).unwrap();
    std::os::unix::fs::symlink(site.path("outside"), site.path("manifests/images/kernel-1")).unwrap();
    let server = site.serve("--boot-port 0");
    server.wait_for_log("a link leads from it out");
    assert_eq!(BootPort::of(&site, &server).get(&format!("/images/{hash}")).status, 503);
}

#[test]
fn a_full_disk_is_named_and_the_old_image_stays() {
    if !crate::peers::has_namespaces() {
        return;
    }
    let site = fleet("fedora-coreos");
    let script = "mkdir -p state/images && mount -t tmpfs -o size=12m none state/images && \
                  exec \"$0\" bootstrap --manifest-dir manifests --advertise 127.0.0.1 --boot-port 0";
    let server = Server::await_listening(
        site.spawn(site.program("unshare", "-rm sh -c").arg(script).arg(crate::support::process::BINARY)),
    );
    await_image(&site, "1");
    small_image(&site, "fedora-coreos", "2", "");
    site.write("manifests/images/rootfs-2", vec![0; 20 << 20]);
    site.put("image", &boot_image(&site, "fedora-coreos", "2", ""));
    server.wait_for_log("rootfs-2: the state directory's disk is full");
    site.run("fleet arm a").ok();
    assert_has(&BootPort::of(&site, &server).ask(A).0, &["installing fedora-coreos 1 to"]);
}

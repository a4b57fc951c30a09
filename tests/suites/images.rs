//! `images add`, and the files that a server keeps.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use super::netboot::{A, fleet, serve};
use crate::peers::haproxy;
use crate::support::mirror::{Mirror, Ranges};
use crate::support::netboot::{BootPort, await_image, boot_image, sha256, small_image};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{assert_has, free_port, wait_until};

fn kept(site: &Site) -> usize {
    fs::read_dir(site.path("state/images"))
        .unwrap()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("sha"))
        .count()
}

#[test]
fn an_image_from_a_stream_is_resumed_and_a_machine_waits_for_it() {
    let site = fleet("fedora-coreos");
    fs::remove_file(site.path("manifests/image.json")).unwrap();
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
    fs::remove_file(site.path("manifests/image.json")).unwrap();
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
    fs::remove_file(site.path("manifests/images/kernel-1")).unwrap();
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
    fs::rename(site.path("manifests/images/kernel-1"), site.path("outside")).unwrap();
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

/// Changes one byte, and neither the length nor the inode.
fn overwrite(path: &Path, offset: u64) {
    File::options().write(true).open(path).unwrap().write_all_at(b"!", offset).unwrap();
}

#[test]
fn a_file_that_is_damaged_in_service_is_withdrawn_at_once_and_fetched_again() {
    type Damage = fn(&Path);
    let damages: [(&str, Damage); 5] = [
        ("overwritten", |path| overwrite(path, 100)),
        ("overwritten with its time put back", |path| {
            let modified = fs::metadata(path).unwrap().modified().unwrap();
            overwrite(path, 100);
            File::open(path).unwrap().set_modified(modified).unwrap();
        }),
        ("truncated", |path| File::options().write(true).open(path).unwrap().set_len(100).unwrap()),
        ("replaced", |path| {
            let other = path.with_file_name("other");
            fs::write(&other, "other").unwrap();
            fs::rename(other, path).unwrap();
        }),
        ("removed", |path| fs::remove_file(path).unwrap()),
    ];
    let site = fleet("fedora-coreos");
    let source = site.path("manifests/images/kernel-1");
    let kernel = fs::read(&source).unwrap();
    let url = format!("/images/{}", sha256(&kernel));
    let copy = site.path(&format!("state{url}"));
    let (server, port) = serve(&site, "");
    site.run("fleet arm a").ok();
    for (name, damage) in damages {
        // Without its source the file cannot be mended before the test has looked.
        fs::remove_file(&source).unwrap();
        damage(&copy);
        assert_eq!(port.get(&url).status, 503, "{name}");
        assert_has(&port.ask(A).0, &["waiting: the image stable is not ready"]);

        site.write("manifests/images/kernel-1", &kernel);
        await_image(&site, "1");
        assert!(port.get(&url).body == kernel && fs::read(&copy).unwrap() == kernel, "{name}");
    }
    assert!(port.ask(A).boots());
    server.wait_for_log("has changed on disk");
}

#[test]
fn damage_is_mended_before_a_machine_asks_and_a_new_mode_needs_no_source() {
    let site = fleet("fedora-coreos");
    let kernel = fs::read(site.path("manifests/images/kernel-1")).unwrap();
    let url = format!("/images/{}", sha256(&kernel));
    let copy = site.path(&format!("state{url}"));
    let (_server, port) = serve(&site, "");
    overwrite(&copy, 0);
    wait_until("the file to be mended", || fs::read(&copy).is_ok_and(|bytes| bytes == kernel));
    await_image(&site, "1");

    fs::remove_file(site.path("manifests/images/kernel-1")).unwrap();
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o400)).unwrap();
    wait_until("the file to be verified", || port.get(&url).body == kernel);
}

/// Runs `interfere` on the server's copy once the answer has begun. Returns whether the whole body came.
fn is_completed_after(rootfs_bytes: usize, interfere: fn(&Path)) -> bool {
    let site = fleet("fedora-coreos");
    let rootfs = vec![b'x'; rootfs_bytes];
    site.write("manifests/images/rootfs-1", &rootfs);
    site.put("image", &boot_image(&site, "fedora-coreos", "1", ""));
    let (_server, port) = serve(&site, "");
    let url = format!("/images/{}", sha256(&rootfs));
    let mut stream = TcpStream::connect(("127.0.0.1", port.0)).unwrap();
    write!(stream, "GET {url} HTTP/1.1\r\n\r\n").unwrap();
    let mut answer = vec![0; 1000];
    stream.read_exact(&mut answer).unwrap();
    interfere(&site.path(&format!("state{url}")));
    stream.read_to_end(&mut answer).unwrap();
    assert!(answer.starts_with(b"HTTP/1.1 200"));
    let body_start = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
    answer.len() - body_start == rootfs_bytes
}

#[test]
fn a_file_that_is_damaged_while_it_is_sent_never_arrives_whole() {
    // The smaller one fits the server's queue, so all of it has been handed to the kernel by then.
    for rootfs_bytes in [1 << 20, 32 << 20] {
        assert!(!is_completed_after(rootfs_bytes, |path| overwrite(path, 1_000_000)), "{rootfs_bytes}");
    }
    assert!(is_completed_after(32 << 20, |path| fs::remove_file(path).unwrap()));
}

#[test]
fn a_cut_download_recovers_however_the_mirror_answers_a_range() {
    let refusals = [400, 403, 416, 501].map(Ranges::RefusedWith);
    let others = [Ranges::Ignored, Ranges::Dropped, Ranges::SentFrom(0), Ranges::SentFrom(6000), Ranges::Mislabelled];
    for ranges in refusals.into_iter().chain(others) {
        let site = fleet("fedora-coreos");
        let mirror = Mirror::with_ranges(site.path("manifests"), ranges);
        site.put("image", &boot_image(&site, "fedora-coreos", "1", &format!("{}/", mirror.url)));
        mirror.limit.store(5000, Relaxed);
        let server = site.serve("--boot-port 0");
        let was_asked_from = |offset| mirror.requests.lock().unwrap().contains(&("/images/kernel-1".into(), offset));
        wait_until("the download that is cut", || was_asked_from(0));
        mirror.limit.store(usize::MAX, Relaxed);
        await_image(&site, "1");
        assert!(was_asked_from(5000), "{ranges:?}");
        assert!(!server.stop().contains("wrong hash"), "{ranges:?}");
    }
}

#[test]
fn a_download_that_lacked_only_its_new_name_is_not_fetched_again() {
    let site = fleet("fedora-coreos");
    let mirror = Mirror::start(site.path("manifests"));
    site.put("image", &boot_image(&site, "fedora-coreos", "1", &format!("{}/", mirror.url)));
    let kernel = fs::read(site.path("manifests/images/kernel-1")).unwrap();
    serve(&site, "").0.stop();
    let copy = site.path(&format!("state/images/{}", sha256(&kernel)));
    fs::rename(&copy, copy.with_extension("part")).unwrap();
    mirror.requests.lock().unwrap().clear();
    let _server = serve(&site, "");
    assert_eq!(*mirror.requests.lock().unwrap(), [("/images/kernel-1".to_owned(), kernel.len())]);
}

#[test]
fn with_no_ca_at_all_an_image_comes_over_http_and_with_a_private_one_over_https() {
    crate::peers::needs!("haproxy");
    let site = fleet("fedora-coreos");
    let mirror = Mirror::start(site.path("manifests"));
    site.put("image", &small_image(&site, "fedora-coreos", "1", &format!("{}/", mirror.url)));
    fs::create_dir(site.path("trusted")).unwrap();
    let mut command = site.command("bootstrap --manifest-dir manifests --boot-port 0");
    let _server =
        Server::await_listening(site.spawn(command.env("SSL_CERT_DIR", "trusted").env_remove("SSL_CERT_FILE")));
    await_image(&site, "1");

    let port = free_port();
    let _secure_mirror = haproxy::end_tls(&site, &format!("127.0.0.1:{port}"), &mirror.url);
    site.put("image", &small_image(&site, "fedora-coreos", "2", &format!("https://127.0.0.1:{port}/")));
    wait_until("the refusal", || site.run("status").ok().contains("UnknownIssuer"));
    site.write("trusted/private-ca.pem", site.read("ca.crt"));
    await_image(&site, "2");
}

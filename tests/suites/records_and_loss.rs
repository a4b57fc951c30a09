//! A host's record when its store is damaged or restored, or when the disk is full or failing.

use super::netboot::{A, M, fleet, serve};
use super::records::await_edit;
use crate::peers::{has_namespaces, needs};
use crate::support::disk::Disk;
use crate::support::manifests::{butane_motd, fcos};
use crate::support::netboot::installed_by;
use crate::support::{assert_has, free_port, wait_until};

#[test]
fn a_damaged_store_arms_nothing_asks_for_every_host_and_keeps_a_rollback() {
    let site = fleet("fedora-coreos");
    let (server, _) = serve(&site, "");
    let pool = site.pool_pointer("worker");
    site.write("manifests/pools/worker/motd.bu", butane_motd("inline: bad"));
    pool.await_motd("bad");
    site.run("rollback worker").ok();
    site.run("fleet arm a").ok();
    server.stop();
    site.write("state/store/sled/db", "");

    for _ in 0..2 {
        let (server, port) = serve(&site, "");
        assert_eq!(pool.at(server.port).motd().unwrap(), "private-text");
        port.ask(A).goes_to_disk("not armed");
        site.run("fleet arm b").fails(1, &["may have been", "--yes"]);
        server.stop();
    }
    let (server, _) = serve(&site, "");
    site.run("rollback worker --undo").ok();
    pool.at(server.port).await_motd("bad");
}

#[test]
fn a_restore_keeps_an_install_and_a_later_pointer_can_still_be_revoked() {
    let site = fleet("fedora-coreos");
    let (server, port) = serve(&site, "");
    site.run("fleet arm a").ok();
    let (own, report) = installed_by(&port.pointer(&port.ask(A), "config.ign"));
    assert_eq!(report.report("").status, 200);
    site.run("backup saved").ok();
    for _ in 0..2 {
        site.run("token revoke --host b").ok();
    }
    let later = site.mint("--host b");
    server.stop();
    std::fs::remove_dir_all(site.path("state")).unwrap();
    assert_has(&site.run("restore saved").stderr, &["works again", "token rotate-key --overlap 0s"]);
    assert_eq!(site.states("--state installed"), "a:installed");

    let (server, _) = serve(&site, &format!("--secure-port {}", own.port));
    own.boot("");
    site.run("fleet arm b").fails(1, &["may have been"]);
    assert_eq!(later.at(server.port).fetch().status, 200);
    site.run("token revoke --host b").ok();
    later.at(server.port).fetch().refused(403, "revoked");
    assert_eq!(site.mint("--host b").fetch().status, 200);
}

#[test]
fn an_install_that_a_restore_has_forgotten_boots_with_the_wipes_that_were_shown() {
    let site = fleet("fedora-coreos");
    let wiping = |device: &str| fcos(&format!("storage: {{disks: [{{device: {device}, wipe_table: true}}]}}"));
    site.write("manifests/hosts/a/data.bu", wiping("/dev/shown"));
    let flags = format!("--secure-port {}", free_port());
    let (server, port) = serve(&site, &flags);
    site.run("backup saved").ok();
    site.run("fleet arm a").ok();
    let (own, _) = installed_by(&port.pointer(&port.ask(A), "config.ign"));
    server.stop();
    site.run("restore saved --force").ok();
    let (_server, _) = serve(&site, &flags);
    assert_eq!(own.overlay().status, 200);
    site.write("manifests/hosts/a/data.bu", wiping("/dev/other"));
    await_edit(&site);
    own.overlay().refused(503, "did not show");
}

#[test]
fn on_a_full_disk_nothing_is_confirmed_that_a_kill_would_undo() {
    if !has_namespaces() {
        return;
    }
    let site = fleet("fedora-coreos");
    let disk = Disk::new(&site, 24);
    let flags = format!("--secure-port {}", free_port());
    let (mut server, port) = serve(&site, &flags);
    let pointer = site.mint("--host b --once");
    let check_in = pointer.for_check_in();
    site.run("fleet arm m").ok();
    disk.fill_but_for(0);
    site.run("fleet arm a").fails(1, &["nothing was changed", "No space left"]);
    check_in.report("").refused(503, "record");
    port.ask(M).goes_to_disk("cannot be read or stored");
    assert_eq!(site.states("--state armed,up"), "");

    disk.free();
    wait_until("the check-in", || check_in.report("").status == 200);
    server.kill();
    let (_server, port) = serve(&site, &flags);
    assert_eq!(site.states(""), "a:declared b:up m:armed");
    pointer.fetch().refused(403, "revoked");
    port.ask(A).goes_to_disk("not armed");
}

/// Each round lets one more call succeed before the disk begins to fail, once or for good.
#[test]
fn on_a_failing_disk_a_command_has_done_exactly_what_it_says() {
    needs!("strace");
    let site = fleet("fedora-coreos");
    let (mut server, _) = serve(&site, "");
    let mut failures = 0;
    for (calls, counts) in
        [("fdatasync", &["1", "1+", "2", "2+"][..]), ("fsync", &["1", "1+"]), ("rename,renameat", &["1"])]
    {
        for (count, command) in counts.iter().flat_map(|count| [(count, "arm"), (count, "disarm")]) {
            site.run(if command == "arm" { "fleet disarm a" } else { "fleet arm a" }).ok();
            let words = format!("-f -p {} -e trace={calls} -e inject={calls}:error=EIO:when={count}", server.id());
            let tracer = site.spawn(&mut site.program("strace", &words));
            tracer.wait_for_log("attached");
            let has_succeeded = site.run(&format!("fleet {command} a")).code == Some(0);
            failures += usize::from(!has_succeeded);
            server.kill();
            drop(tracer);
            (server, _) = serve(&site, "");
            let is_armed = site.states("--state armed") == "a:armed";
            assert_eq!(is_armed, has_succeeded == (command == "arm"), "{command} with {calls} failing at {count}");
        }
    }
    assert!(failures >= 10, "only {failures} commands met the failure");
}

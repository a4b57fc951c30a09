//! A state directory on a disk that is full or read-only.

use std::fs;

use mcs_store::{Publication, Publishable, Source, Store};

use crate::peers::has_namespaces;
use crate::support::disk::Disk;
use crate::support::manifests::{motd, noise};
use crate::support::process::{BINARY, run};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::text_render::TextRender;
use crate::support::{assert_has, wait_until};

const SERVE: &str = "bootstrap --manifest-dir manifests --advertise 127.0.0.1";
const STORE_FAILS: &str = r#"mcs_trouble{part="store"}"#;

fn history(site: &Site) -> Vec<String> {
    let renders = site.run("history worker -o json").json();
    renders.as_array().unwrap().iter().rev().map(|render| render["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn on_a_full_disk_it_keeps_serving_says_so_and_catches_up() {
    if !has_namespaces() {
        return;
    }
    let site = Site::new();
    let disk = Disk::new(&site, 8);
    let server = site.serve("");
    let host = site.mint("worker");
    disk.fill_but_for(0);

    let large = noise(1, 600_000);
    site.put("worker", &motd("worker", &large));
    server.wait_for_log("cannot write to the store, so the last configs stay in service");
    assert_eq!((host.motd().unwrap().as_str(), server.metric(STORE_FAILS)), ("worker", 1.0));
    assert_has(&site.run("status").ok(), &["Trouble:", "No space left"]);

    disk.free();
    host.await_motd(&large);
    wait_until("the trouble to end", || server.metric("mcs_trouble") == 0.0);
}

#[test]
fn on_a_full_disk_commands_work_a_revocation_is_stored_and_status_says_what_is_held() {
    if !has_namespaces() {
        return;
    }
    let site = Site::new();
    let disk = Disk::new(&site, 8);
    let mut server = site.serve("");
    let (host, leaked) = (site.mint("worker --host node-a"), site.mint("worker"));
    disk.fill_but_for(0);
    site.put("worker", &motd("worker", &noise(1, 600_000)));
    server.wait_for_log("cannot write to the store");
    let served = host.fetch().rendered();

    wait_until("the pool to be held", || server.metric(r#"mcs_pool_held{pool="worker"}"#) == 1.0);
    let status = site.status();
    assert_eq!(status["pools"][0]["errors"], serde_json::json!([]));
    assert_has(&status["pools"][1]["errors"].to_string(), &["cannot write to the store"]);
    site.run(&format!("token revoke {}", leaked.token.as_ref().unwrap())).ok();
    leaked.fetch().refused(403, "revoked");
    assert_has(&site.run("hosts").ok(), &["node-a"]);
    site.run("backup running").ok();

    server.kill();
    assert_eq!(history(&site), std::slice::from_ref(&served));
    site.run("backup stopped").ok();
    let server = site.serve(&format!("--secure-port {}", host.port));
    assert_eq!((host.fetch().rendered(), leaked.fetch().status), (served.clone(), 403));
    drop(server);
    for backup in ["running", "stopped"] {
        site.run(&format!("restore {backup} --state-dir from-{backup}")).ok();
        assert_has(&site.run(&format!("history worker --state-dir from-{backup}")).ok(), &[&served]);
    }
}

/// The room that is left is random, so the disk fills at any point of a publish.
#[test]
fn a_disk_that_fills_again_and_again_costs_no_history() {
    if !has_namespaces() {
        return;
    }
    let (site, mut random) = (Site::new(), fastrand::Rng::with_seed(3));
    let disk = Disk::new(&site, 48);
    let mut server = site.serve("");
    let host = site.mint("worker");
    let (mut names, mut failures) = (vec![host.fetch().rendered()], 0);
    for cycle in 0..16 {
        let text = noise(cycle, random.usize(100_000..400_000));
        disk.fill_but_for(random.u64(..200_000));
        site.put("worker", &motd("worker", &text));
        wait_until("the publish to end", || server.metric(STORE_FAILS) == 1.0 || history(&site).len() > names.len());
        failures += usize::from(server.metric(STORE_FAILS) == 1.0);
        if cycle % 3 == 2 {
            server.kill();
            server = site.serve(&format!("--secure-port {}", host.port));
            assert!(host.motd().is_some() && history(&site).starts_with(&names), "cycle {cycle}");
        }
        disk.free();
        host.await_motd(&text);
        names.push(host.fetch().rendered());
        wait_until("the store to work", || server.metric(STORE_FAILS) == 0.0);
        assert_eq!(history(&site), names, "cycle {cycle}");
    }
    assert!(failures >= 8, "only {failures} publishes met a full disk");
    server.stop();
    assert_eq!(history(&site), names);
}

#[test]
fn on_a_read_only_disk_it_serves_what_is_stored_says_so_and_answers_commands() {
    if !has_namespaces() {
        return;
    }
    let site = Site::new();
    site.serve("").stop();
    fs::rename(site.path("manifests"), site.path("away")).unwrap();
    let on_read_only = |words: &str| {
        let mut command = site.program("unshare", "-rm sh -c");
        let script = format!("mount --bind state state && mount -o remount,bind,ro state && exec \"$0\" {words}");
        command.arg(script).arg(BINARY).env("TMPDIR", site.root());
        command
    };
    assert_has(&run(&mut on_read_only("history worker")).ok(), &["rendered-worker-"]);
    let server = Server::await_listening(site.spawn(&mut on_read_only(SERVE)));
    let host = site.pool_pointer("worker").at(server.port);
    assert_eq!(host.motd().unwrap(), "worker");
    assert_has(&server.log(), &["ERROR", "Read-only file system", "a temporary copy stands in"]);
    assert!(server.metric("mcs_trouble") > 0.0);

    for (words, shown) in
        [("status", "bootstrap"), ("hosts", "served"), ("pointer worker", "/config/worker"), ("backup saved", "wrote")]
    {
        assert_has(&run(&mut on_read_only(words)).ok(), &[shown]);
    }
    site.write("away/worker.json", motd("worker", "edited").to_string());
    fs::rename(site.path("away"), site.path("manifests")).unwrap();
    host.await_motd("edited");

    run(&mut on_read_only("token revoke state/pointers/worker.ign")).fails(1, &["until it stops", "Read-only"]);
    host.fetch().refused(403, "revoked");
}

/// Through the store's own API, which takes far more cycles in the time than a server does.
#[test]
fn a_store_survives_hundreds_of_writes_that_fail_at_random_points() {
    if !has_namespaces() {
        return;
    }
    let (site, mut random) = (Site::empty(), fastrand::Rng::with_seed(5));
    let disk = Disk::new(&site, 24);
    let store = Store::open(&disk.path().join("store")).unwrap();
    let publish = |edition: u64, bytes: usize| {
        let [first, second] =
            [0, 1].map(|pool| TextRender::new(&edition.to_string(), noise(2 * edition + pool, bytes), ""));
        let configs: [(String, &dyn Publishable); 2] = [("/config/0".into(), &first), ("/config/1".into(), &second)];
        let publication =
            Publication { source: &Source::default(), inputs: &Default::default(), configs: configs.into() };
        store.publish(&publication, 0).is_ok()
    };
    let editions = |store: &Store| {
        let both = ["/config/0", "/config/1"].map(|path| store.history(|own| own == path).unwrap());
        let [first, second] =
            both.map(|history| Vec::from_iter(history.iter().map(|old| old.name.parse::<u64>().unwrap())));
        assert_eq!(first, second, "a publish is torn");
        first
    };
    let mut failures = 0;
    for edition in 0..300 {
        let (bytes, before) = (random.usize(100..60_000), editions(&store));
        disk.fill_but_for(random.u64(..150_000));
        if !publish(edition, bytes) {
            failures += 1;
            // What a restart would find. Like this process, it may or may not have the publish that failed.
            let restarted = Site::empty();
            restarted.copy_in(disk.path().join("store"), "store");
            for found in [editions(&Store::open(&restarted.path("store")).unwrap()), editions(&store)] {
                assert!(found == before || found.last() == Some(&edition), "edition {edition}: {found:?}");
            }
        }
        disk.free();
        assert!(publish(edition, bytes) && store.repair().is_ok(), "edition {edition}");
        assert_eq!(editions(&store), Vec::from_iter(edition.saturating_sub(9)..=edition));
    }
    assert!(failures >= 100, "only {failures} writes failed");
}

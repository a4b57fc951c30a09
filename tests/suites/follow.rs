//! Following a directory: what is published, and what is held.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use crate::support::manifests::{config, controller_config, file, motd, noise, overlay, pool};
use crate::support::site::Site;
use crate::support::{assert_has, wait_until};

#[test]
fn edits_are_served_and_hidden_files_and_backups_are_not_manifests() {
    let site = Site::new();
    let _server = site.serve("");
    let host = site.pool_pointer("worker");
    for name in [".worker.json", "worker.json~", "worker.json.bak", ".git/config.yaml", "#worker.json#"] {
        site.write(&format!("manifests/{name}"), "{ not a manifest");
    }
    symlink("nowhere", site.path("manifests/.#worker.json")).unwrap();
    site.put("worker", &motd("worker", "renamed into place"));
    host.await_motd("renamed into place");
    fs::write(site.path("manifests/worker.json"), motd("worker", "written in place").to_string()).unwrap();
    host.await_motd("written in place");
    site.put(
        "deeper/infra",
        &serde_json::json!({"kind": "List", "apiVersion": "v1", "items": [pool("infra"), motd("infra", "new")]}),
    );
    wait_until("the new pool's pointer", || site.path("state/pointers/infra.ign").exists());
    site.pool_pointer("infra").await_motd("new");
}

#[test]
fn a_kubernetes_volumes_swap_of_links_is_served() {
    let site = Site::empty();
    let project = |edition: &str| {
        site.put(&format!("..{edition}/pool"), &pool("worker"));
        site.put(&format!("..{edition}/worker"), &motd("worker", edition));
        symlink(format!("..{edition}"), site.path("manifests/..next")).unwrap();
        fs::rename(site.path("manifests/..next"), site.path("manifests/..data")).unwrap();
    };
    project("one");
    for name in ["pool.json", "worker.json"] {
        symlink(format!("..data/{name}"), site.path("manifests").join(name)).unwrap();
    }
    let _server = site.serve("");
    assert_eq!(site.pool_pointer("worker").motd().unwrap(), "one");
    project("two");
    site.pool_pointer("worker").await_motd("two");
}

#[test]
fn a_bad_edit_holds_its_pool_while_others_move_on() {
    let site = Site::new();
    let server = site.serve("");
    site.put("bad", &config("50-bad", "worker", &[file("relative", "x")]));
    site.put("worker", &motd("worker", "held back"));
    site.put("master", &motd("master", "moved on"));
    site.pool_pointer("master").await_motd("moved on");
    assert_eq!(site.pool_pointer("worker").motd().unwrap(), "worker");
    server.wait_for_log("bad.json:");
    assert_has(&site.run("status").ok(), &["held at its last good config", "bad.json:", "50-bad", "absolute"]);
    assert_eq!(
        [r#"mcs_pool_held{pool="worker"}"#, r#"mcs_pool_held{pool="master"}"#].map(|series| server.metric(series)),
        [1.0, 0.0]
    );
    site.put("bad", &config("50-bad", "worker", &[file("/absolute", "x")]));
    site.pool_pointer("worker").await_motd("held back");
}

#[test]
fn an_unparseable_or_emptied_file_holds_every_pool() {
    let site = Site::new();
    let server = site.serve("");
    for (contents, report) in [("a: [\n", "worker.json:"), ("", "emptied")] {
        site.write("manifests/worker.json", contents);
        site.put("master", &motd("master", report));
        wait_until("the report", || site.run("status").ok().contains(report));
        assert_eq!(server.metric("mcs_pool_held"), 2.0);
        assert_eq!(site.pool_pointer("master").motd().unwrap(), "master");
    }
    site.put("worker", &motd("worker", "worker"));
    site.pool_pointer("master").await_motd("emptied");
}

#[test]
fn a_removal_waits_five_seconds() {
    let site = Site::new();
    site.put("extra", &config("50-extra", "worker", &[file("/etc/motd", "extra")]));
    let _server = site.serve("");
    let removed = Instant::now();
    fs::remove_file(site.path("manifests/extra.json")).unwrap();
    site.pool_pointer("worker").await_motd("worker");
    assert!(removed.elapsed() >= Duration::from_secs(5));
}

#[test]
fn a_controller_config_that_vanishes_holds_every_pool() {
    let site = Site::new();
    site.put("controller", &controller_config());
    let server = site.serve("");
    let before = site.pool_pointer("worker").fetch();
    fs::remove_file(site.path("manifests/controller.json")).unwrap();
    site.put(
        "infra",
        &serde_json::json!({"kind": "List", "apiVersion": "v1", "items": [pool("infra"), motd("infra", "new")]}),
    );
    server.wait_for_log("the ControllerConfig is gone");
    assert_eq!(site.mint("infra").fetch().status, 503);
    assert!(site.pool_pointer("worker").fetch().body == before.body);
}

#[test]
fn the_store_stands_in_after_kill_9_for_its_own_directory_only() {
    let site = Site::new();
    let mut server = site.serve("");
    let (host, before) = (site.pool_pointer("worker"), site.pool_pointer("worker").fetch());
    server.kill();
    fs::rename(site.path("manifests"), site.path("away")).unwrap();
    site.run("bootstrap --manifest-dir manifets").fails(1, &["manifets", "nothing good to serve"]);
    let server = site.serve("");
    assert!(host.at(server.port).fetch().body == before.body);
    assert!(server.metric("mcs_source_stale_seconds") > 0.0);
    site.write("away/worker.json", motd("worker", "back").to_string());
    fs::rename(site.path("away"), site.path("manifests")).unwrap();
    host.at(server.port).await_motd("back");
}

#[test]
fn an_unchanged_render_writes_nothing() {
    let site = Site::new();
    site.serve("").stop();
    let commits = site.read("state/store/commits");
    site.write("manifests/worker.json", motd("worker", "worker").to_string());
    site.serve("").stop();
    assert_eq!(site.read("state/store/commits"), commits);
}

#[test]
fn nothing_good_at_start_is_exit_1_with_the_findings() {
    let site = Site::new();
    site.write("manifests/broken.yaml", "kind: MachineConfig\nspec: [\n");
    site.run("bootstrap --manifest-dir manifests").fails(1, &["broken.yaml:", "error:"]);
    site.run("bootstrap --manifest-dir manifests --secure-port http").fails(2, &["--secure-port"]);
    site.run("bootstrap --manifest-dir manifests --cert tls.crt").fails(2, &["--key"]);
}

#[test]
fn a_linked_folder_that_vanishes_is_an_outage_and_no_removal() {
    let site = Site::new();
    site.write("mounted/extra.json", config("50-extra", "worker", &[file("/etc/motd", "extra")]).to_string());
    symlink("../mounted", site.path("manifests/linked")).unwrap();
    let server = site.serve("");
    fs::rename(site.path("mounted"), site.path("away")).unwrap();
    server.wait_for_log("linked: error: cannot read it");
    assert_eq!(site.pool_pointer("worker").motd().unwrap(), "extra");
}

#[test]
fn the_removal_of_one_document_of_a_file_waits_too() {
    let (site, extra) = (Site::new(), config("50-extra", "worker", &[file("/etc/motd", "extra")]));
    site.write("manifests/worker.json", format!("{}\n{extra}", motd("worker", "worker")));
    let _server = site.serve("");
    let removed = Instant::now();
    site.put("worker", &motd("worker", "worker"));
    site.pool_pointer("worker").await_motd("worker");
    assert!(removed.elapsed() >= Duration::from_secs(5));
}

#[test]
fn a_file_that_was_renamed_and_then_emptied_holds_a_restarted_server() {
    let site = Site::new();
    site.put("extra", &config("50-extra", "worker", &[file("/etc/motd", "extra")]));
    site.serve("").stop();
    fs::remove_file(site.path("manifests/extra.json")).unwrap();
    site.write("manifests/renamed.json", "");
    site.serve("").wait_for_log("renamed.json: error: it was emptied");
}

#[test]
fn a_directory_that_never_settles_is_reported() {
    let site = Site::new();
    let (server, mut edition) = (site.serve(""), 0);
    wait_until("the report", || {
        edition += 1;
        site.put(
            "restless",
            &serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": edition.to_string()}}),
        );
        server.log().contains("restless.json: error: it keeps changing")
    });
    wait_until("it to settle", || server.metric("mcs_pool_held") == 0.0);
}

#[test]
fn pointer_knows_of_an_overlay_just_written_and_does_not_guess_past_errors() {
    let site = Site::new();
    let _server = site.serve("");
    site.put("node-a", &overlay("node-a", "worker"));
    assert_has(&site.mint("worker --host node-a").text, &["/hosts/node-a"]);
    assert_has(&site.run("explain node-a").ok(), &["/etc/hostname"]);
    site.write("manifests/node-b.yaml", "kind: [");
    site.run("pointer worker --host node-b").fails(1, &["cannot tell", "--overlay"]);
}

#[test]
fn a_slow_rsync_is_served_whole_or_not_at_all() {
    crate::peers::needs!("rsync");
    let site = Site::new();
    for (folder, edition) in [("manifests", 1), ("next", 2)] {
        for name in ["a", "b", "c"] {
            let files =
                [file(&format!("/etc/{name}"), edition.to_string()), file(&format!("/{name}"), noise(edition, 60_000))];
            site.write(&format!("{folder}/{name}.json"), config(name, "worker", &files).to_string());
        }
    }
    let _server = site.serve("");
    let _copying = site.spawn(&mut site.program("rsync", "--recursive --ignore-times --bwlimit=50 next/ manifests"));
    wait_until("the new files", || {
        let response = site.pool_pointer("worker").fetch();
        let editions = ["a", "b", "c"].map(|name| response.file(&format!("/etc/{name}")).unwrap());
        assert!(editions == ["1"; 3] || editions == ["2"; 3], "a host got {editions:?}");
        editions[0] == "2"
    });
}

#[test]
fn a_checkout_with_a_sample_file_is_not_taken_for_a_copy_under_way() {
    let site = Site::new();
    let _server = site.serve("");
    // The file stays new, so nothing would ever be published if it counted as rsync's.
    site.write("manifests/.env.sample", "");
    site.put("worker", &motd("worker", "second"));
    let mut renewed = std::time::Instant::now();
    wait_until("the edit", || {
        if renewed.elapsed().as_secs() >= 10 {
            site.write("manifests/.env.sample", "");
            renewed = std::time::Instant::now();
        }
        site.pool_pointer("worker").motd().unwrap() == "second"
    });
}

#[test]
fn a_host_never_gets_its_overlay_over_another_pool_than_it_names() {
    let site = Site::new();
    site.put("node-a", &overlay("node-a", "worker"));
    site.run(&format!("{} --advertise 127.0.0.1", super::assets::ASSETS)).ok();
    let refused = || site.run("pointer master --host node-a").fails(1, &["names the pool worker"]);
    refused();
    let server = site.serve("");
    refused();
    let earlier = site.mint("worker --host node-a");
    site.put("node-a", &overlay("node-a", "master"));
    wait_until("the earlier pointer to wait", || {
        earlier.get("/hosts/node-a").header("x-refusal") == "overlay-mismatch"
    });
    server.stop();
    site.run("pointer worker --host node-a --overlay").fails(1, &["names the pool master"]);
}

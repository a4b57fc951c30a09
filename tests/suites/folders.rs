//! A directory of Butane: served, followed, checked, and applied to a cluster.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::peers::ignition::Host;
use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::peers::needs;
use crate::support::manifests::{butane_motd, fcos, motd};
use crate::support::process::{BINARY, Outcome, run};
use crate::support::site::Site;
use crate::support::{assert_has, wait_until};

/// The pool worker, whose `/etc/motd` comes from `files/motd`.
fn fleet() -> Site {
    let site = Site::empty();
    site.write("manifests/common/base.bu", butane_motd("inline: common"));
    site.write("manifests/pools/worker/motd.bu", butane_motd("local: files/motd"));
    site.write("manifests/files/motd", "first");
    site
}

fn shell(site: &Site, script: &str) -> Outcome {
    run(site.program("sh", "-c").arg(script).arg(BINARY))
}

#[test]
fn a_host_gets_common_its_pool_a_tree_and_its_own_folder() {
    needs!("ignition");
    let site = fleet();
    site.write("manifests/common/tree.bu", fcos("storage: {trees: [{local: tree, path: /opt/app}]}"));
    fs::set_permissions(site.write("manifests/tree/bin/run", "#!/bin/sh\n"), fs::Permissions::from_mode(0o755))
        .unwrap();
    // Neither is a manifest, and the link leads nowhere here.
    site.write("manifests/tree/pod.yaml", "{{ not: yaml");
    symlink("/nowhere", site.path("manifests/tree/link")).unwrap();
    site.write(
        "manifests/hosts/node-1/more.bu",
        fcos("storage: {files: [{path: /etc/motd, append: [{inline: ' and more'}]}]}"),
    );
    let _server = site.serve("");
    let host = Host::boot(&site.mint("worker --host node-1").text);
    assert_eq!([host.read("/etc/motd"), host.read("/opt/app/pod.yaml")], ["first and more", "{{ not: yaml"]);
    assert_eq!(host.mode_and_owner("/opt/app/bin/run"), (0o755, 0));
    assert_eq!(fs::read_link(host.0.path("root/opt/app/link")).unwrap().to_str(), Some("/nowhere"));
}

#[test]
fn what_local_and_trees_name_is_followed_and_one_that_is_emptied_or_gone_holds() {
    let site = fleet();
    site.write("manifests/common/tree.bu", fcos("storage: {trees: [{local: files/tree, path: /etc/app}]}"));
    site.write("manifests/files/tree/a", "a");
    let server = site.serve("");
    let host = site.pool_pointer("worker");
    site.write("manifests/files/motd", "second");
    host.await_motd("second");
    site.write("manifests/files/tree/deeper/b", "b");
    wait_until("the tree's new file", || host.fetch().file("/etc/app/deeper/b").is_some());
    site.write("manifests/files/motd", "");
    server.wait_for_log("files/motd: error: it was emptied");
    fs::remove_file(site.path("manifests/files/motd")).unwrap();
    server.wait_for_log("motd.bu:6: error: file /etc/motd: contents.local: cannot read files/motd");
    assert_eq!(host.motd().unwrap(), "second");
    site.write("manifests/files/motd", "third");
    host.await_motd("third");
}

#[test]
fn nothing_is_read_from_outside_the_files_directory() {
    let site = fleet();
    site.write("outside/secret", "CANARY");
    symlink("../../outside/secret", site.path("manifests/files/link")).unwrap();
    symlink("../outside", site.path("manifests/linked")).unwrap();
    for (body, cause) in [
        (butane_motd("local: ../outside/secret"), "outside the files directory"),
        (butane_motd("local: files/link"), "out of the files directory"),
        (butane_motd("local: linked/secret"), "out of the files directory"),
        (fcos("storage: {trees: [{local: linked, path: /etc}]}"), "out of the files directory"),
    ] {
        site.write("manifests/pools/worker/motd.bu", body);
        for words in
            ["check manifests", "translate manifests", "translate manifests/pools/worker/motd.bu --files-dir manifests"]
        {
            site.run(words).fails(1, &[cause]);
        }
    }
    site.write("manifests/pools/worker/motd.bu", fcos("storage: {trees: [{local: pools, path: /etc}]}"));
    site.run("check manifests").fails(1, &["it holds this config"]);
    site.write("manifests/pools/worker/motd.bu", butane_motd("local: secret"));
    let _server = site.serve("--files-dir outside");
    assert_eq!(site.pool_pointer("worker").motd().unwrap(), "CANARY");
}

#[test]
fn a_server_reports_what_it_does_not_serve_and_holds_for_a_file_that_was_cut_short() {
    let site = fleet();
    site.write("manifests/stray.ign", r#"{"ignition": {"version": "3.2.0"}}"#);
    site.write("manifests/values.yaml", "replicas: 3");
    // It cannot take the pool's file away.
    site.write("manifests/iso.bu", fcos("storage: {trees: [{local: pools, path: /etc}]}"));
    site.put("zz", &motd("worker", "manifest"));
    let server = site.serve("");
    assert_has(&server.log(), &["stray.ign: warning: it is not served", "values.yaml: warning: it is passed over"]);
    assert_eq!(site.pool_pointer("worker").motd().unwrap(), "first");
    site.write("manifests/zz.json", "metadata: {}");
    server.wait_for_log("zz.json: error: it was emptied or cut short");
}

#[test]
fn translate_prints_a_file_as_json_and_only_warns_of_an_unknown_key() {
    let site = fleet();
    site.write("a.bu", butane_motd("inline: hello") + "colour: red");
    let translated = site.run("translate a.bu");
    assert_has(&translated.stderr, &["a.bu:7: warning: the unknown key \"colour\""]);
    assert_eq!(translated.json()["storage"]["files"][0]["contents"]["source"], "data:,hello");
    assert_eq!(shell(&site, "\"$0\" translate - < a.bu").ok(), site.run("translate a.bu").ok());
    site.run("translate manifests/pools/worker/motd.bu").fails(1, &["give --files-dir"]);
    site.run("check manifests/pools/worker/motd.bu").ok();
}

#[test]
fn check_takes_the_options_of_a_ci_job() {
    let site = fleet();
    site.write("manifests/pools/worker/50%,x.bu", fcos("storage: {files: [{path: /usr/bin/a}]}"));
    site.write("manifests/old/broken.yaml", "a: [");
    site.run("check manifests").fails(1, &["broken.yaml"]);
    for glob in ["old", "./manifests/old/", "*.yaml", "old/**"] {
        assert_has(&site.run(&format!("check manifests --exclude {glob}")).ok(), &["[read-only-path]"]);
    }
    site.run("check manifests --exclude old --strict").fails(1, &["0 errors, 1 warning"]);
    site.run("check manifests --exclude old --strict --accept read-only-path").ok();
    let annotation = "::warning file=manifests/pools/worker/50%25%2Cx.bu,line=3,title=read-only-path::file /usr/bin/a: /usr is read-only";
    assert!(site.run("check manifests --exclude old -o github").ok().starts_with(annotation));
    shell(&site, "\"$0\" check - < manifests/old/broken.yaml").fails(1, &["<stdin>:"]);
}

#[test]
fn check_finds_each_servers_directory_in_a_repository() {
    let site = fleet();
    site.copy_in(site.path("manifests"), "second");
    site.write("second/pools/worker/typo.bu", fcos("storage: {file: []}"));
    site.write("ansible/site.yml", "- hosts: all");
    symlink("build/output", site.path("result")).unwrap();
    let summary =
        "5 files checked: 1 error, 0 warnings; 1 file passed over, as not ours or not whole; checked as 2 separate";
    site.run("check .").fails(1, &["second/pools/worker/typo.bu:3", summary]);
}

#[test]
fn explain_and_diff_take_a_pool_or_a_host_as_it_is_served() {
    let site = fleet();
    site.write("manifests/hosts/node-1/own.bu", fcos("passwd: {users: [{name: core, ssh_authorized_keys: [a]}]}"));
    site.serve("").stop();
    let listing = site.run("explain node-1").ok();
    assert_has(
        &listing,
        &["/etc/motd: pools/worker/motd.bu:5 (overrides common/base.bu:5)", "user core: hosts/node-1/own.bu:3"],
    );
    assert_eq!(site.run("explain node-1 --manifest-dir manifests").ok(), listing);
    assert_has(&site.run("explain node-1 core").ok(), &["ssh_authorized_keys: (2 bytes)"]);

    site.run("diff node-1 manifests --exit-code").ok();
    site.write("manifests/files/motd", "edited");
    for name in ["worker", "node-1"] {
        site.run(&format!("diff {name} manifests --exit-code --contents")).fails(1, &["-first", "+edited"]);
    }
    site.run("diff worker manifests").ok();
    site.run("diff nobody manifests --exit-code").fails(2, &["nobody is not a file"]);
    assert_has(&site.run("diff manifests/common/base.bu manifests/pools/worker/motd.bu --contents").ok(), &["+edited"]);
}

#[test]
fn assets_give_both_servers_the_directorys_renders_and_the_bootstrap_host_its_folder() {
    let site = fleet();
    site.write("manifests/pools/master/a.bu", fcos(""));
    site.write("manifests/hosts/node-1/a.bu", fcos(""));
    site.write("manifests/pools/bootstrap/a.bu", fcos("storage: {files: [{path: /etc/own}]}"));
    site.run("assets --manifest-dir manifests --dest-dir out --advertise api.example.test --image example.test/server")
        .ok();
    let names = |dir: &str| site.run(&format!("render --manifest-dir {dir} --dest-dir rendered -o json")).json();
    assert_eq!([names("out/manifests"), names("out/bootstrap/manifests")], [names("manifests"), names("manifests")]);
    assert_has(&site.read("out/bootstrap.ign"), &["\"/etc/own\"", "data:,common"]);
    assert_has(&site.read("out/node-1.ign"), &["/config/worker", "/hosts/node-1"]);
}

#[test]
fn a_cluster_serves_a_translated_directory_only_once_all_of_it_is_applied() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), fleet());
    let replica = cluster.replica(&site, "--advertise 127.0.0.1:22623");
    let apply = |skipped_at_the_end: usize, flags: &str| {
        let documents = Vec::from_iter(site.run("translate manifests").ok().split("---\n").map(str::to_owned));
        cluster.site.write("set.yaml", documents[..documents.len() - skipped_at_the_end].join("---\n"));
        cluster.kubectl(&format!("apply -f set.yaml {flags}")).ok();
    };
    site.write("manifests/hosts/node-1/own.bu", fcos(""));
    site.write("manifests/pools/worker/zz.bu", fcos("storage: {files: [{path: /etc/dropped}]}"));
    apply(0, "");
    await_ready(&replica);
    let host = site.mint(&format!("worker {}", cluster.admin())).at(replica.port);
    host.await_motd("first");

    fs::remove_file(site.path("manifests/pools/worker/zz.bu")).unwrap();
    fs::remove_dir_all(site.path("manifests/hosts")).unwrap();
    site.write("manifests/common/base.bu", fcos("storage: {files: [{path: /etc/added}]}"));
    site.write("manifests/files/motd", "second");
    apply(1, "");
    wait_until("the pool to wait", || {
        cluster.get("mcp worker")["status"].to_string().contains("only 2 of the 3 objects")
    });
    assert_eq!((host.motd().unwrap().as_str(), host.fetch().file("/etc/added")), ("first", None));

    apply(0, "");
    host.await_motd("second");
    let offline = site.run("render --manifest-dir manifests --dest-dir out -o json").json();
    assert_eq!(offline["worker"], host.fetch().rendered());
    assert_has(&site.run(&format!("explain worker {}", cluster.admin())).ok(), &["/etc/motd: pools/worker/motd.bu"]);

    let prune =
        "--prune -l machine-config-server/set --prune-allowlist machineconfiguration.openshift.io/v1/MachineConfig";
    apply(0, prune);
    assert_eq!(cluster.get("mc -l machine-config-server/set")["items"].as_array().unwrap().len(), 2);
    assert_eq!(offline["worker"], cluster.get(&format!("mc {}", host.fetch().rendered()))["metadata"]["name"]);
}

#[test]
fn a_part_of_a_fleet_is_checked_with_the_rest_and_a_mistyped_extension_is_reported() {
    let site = fleet();
    site.write("manifests/common/arguments.bu", fcos("kernel_arguments: {should_exist: [quiet]}"));
    site.write("manifests/common/base.bu.bak", fcos(""));
    site.run("check --strict manifests/pools/worker/motd.bu manifests/common").ok();
    assert_has(&site.run("explain worker --manifest-dir manifests").ok(), &["argument \"quiet\": common/arguments.bu"]);
    for name in ["ssh.bi", "ssh.bu.txt", "ssh"] {
        site.write(&format!("manifests/common/{name}"), fcos(""));
        assert_has(&site.run("check manifests").ok(), &[&format!("common/{name}: warning: it looks like Butane")]);
    }
    shell(&site, "false | \"$0\" check -").fails(1, &["standard input is empty"]);
}

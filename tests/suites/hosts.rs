//! Declared Hosts: their table, their templates, and pointers that follow them.

use serde_json::json;

use super::assets::ASSETS;
use crate::peers::ignition::Host;
use crate::peers::kubernetes::{Kubernetes, await_ready};
use crate::peers::needs;
use crate::support::client::Pointer;
use crate::support::manifests::{butane_motd, controller_config, fcos, host, host_template};
use crate::support::netboot::small_image;
use crate::support::site::Site;
use crate::support::{assert_has, wait_until};

const TABLE: &str = "name,pool,ip\na,worker,192.0.2.1\nb,worker,192.0.2.22\nc,worker,192.0.2.3\n";
const FILE: &str = "manifests/hosts.csv";

pub fn fleet() -> Site {
    let site = Site::empty();
    for pool in ["worker", "canary", "master"] {
        site.write(&format!("manifests/pools/{pool}/motd.bu"), butane_motd(&format!("inline: {pool}")));
    }
    site.write("manifests/common/own.host.bu", host_template());
    site.write(FILE, TABLE);
    site
}

#[track_caller]
fn await_revoked(pointer: &Pointer) {
    wait_until("the token to be revoked", || pointer.fetch().status == 403);
    pointer.overlay().refused(403, "its Host was deleted");
}

#[test]
fn a_pointer_follows_its_host_to_another_pool() {
    needs!("ignition");
    let site = fleet();
    let _server = site.serve("--allow-anonymous");
    let (a, b) = (site.mint("--host a"), site.mint("worker --host b"));
    let boot = |pointer: &Pointer| {
        let host = Host::boot(&pointer.text);
        ["/etc/motd", "/etc/hostname", "/etc/ip"].map(|path| host.read(path))
    };
    assert_eq!([boot(&a), boot(&b)], [["worker", "a", "192.0.2.1"], ["worker", "b", "192.0.2.22"]]);
    for path in ["/hosts/b", "/hosts/b/pool"] {
        a.get(path).refused(403, "not this host's");
        a.with_token(None).get(path).refused(511, "a token is needed");
    }

    site.write(FILE, TABLE.replace("b,worker", "b,canary"));
    b.await_motd("canary");
    assert_eq!((boot(&b), a.motd().unwrap()), (["canary", "b", "192.0.2.22"].map(String::from), "worker".into()));
    site.run("pointer worker --host b").fails(1, &["the Host b is in the pool canary"]);
    site.run("pointer --host d").fails(1, &["no Host d is declared"]);
    site.write("b.ign", site.run("pointer --host b --from state/pointers/canary.ign").ok());
    assert_has(&site.run("probe b.ign").ok(), &["/hosts/b/pool gives rendered-canary-", "/hosts/b gives overlay-b-"]);
    assert_has(&site.run("explain b").ok(), &["/etc/ip: common/own.host.bu:7", "pools/canary/motd.bu"]);
}

#[test]
fn a_pointer_from_before_its_host_was_declared_keeps_working() {
    let site = fleet();
    site.write("manifests/hosts/d/own.bu", butane_motd("inline: own"));
    let _server = site.serve("");
    let d = site.mint("worker --host d");
    site.write(FILE, format!("{TABLE}d,worker,192.0.2.4\n"));
    wait_until("the template", || d.get("/hosts/d").file("/etc/ip").is_some());
    assert_eq!((&*d.path, d.get("/hosts/d").file("/etc/motd").unwrap()), ("/config/worker", "own".into()));
    site.mint("--host d").get("/config/master").refused(403, "another pool");
}

#[test]
fn a_deleted_hosts_token_stays_dead_when_its_name_returns_also_across_restarts() {
    let site = fleet();
    let server = site.serve("");
    let [a, b, c] = ["a", "b", "c"].map(|name| site.mint(&format!("--host {name}")));
    site.write(FILE, TABLE.replace("b,worker,192.0.2.22\n", ""));
    await_revoked(&b);
    assert_has(&server.stop(), &["gone from the source: Host/b; the whole change is published in 5s"]);

    site.write(FILE, TABLE.replace("c,worker,192.0.2.3\n", ""));
    let server = site.serve("");
    await_revoked(&c.at(server.port));
    site.write(FILE, TABLE);
    for (name, old) in [("b", b), ("c", c)] {
        site.mint(&format!("--host {name}")).await_in_overlay("/etc/hostname", name);
        await_revoked(&old.at(server.port));
    }
    assert_eq!(a.at(server.port).motd().unwrap(), "worker");
}

#[test]
fn a_table_that_was_emptied_cut_short_or_mistyped_removes_no_host() {
    let site = fleet();
    let server = site.serve("");
    let c = site.mint("--host c");
    let cut = |end: &str| TABLE[..TABLE.find(end).unwrap() + end.len()].to_owned();
    for (table, saying) in [
        (String::new(), "it was emptied"),
        (cut("192.0.2.2"), "it was cut short within a row"),
        (cut("ip\n"), "it was emptied or cut short"),
        (TABLE.replace("c,", "C,"), "no Host is removed while the name of one is unusable"),
    ] {
        site.write(FILE, table);
        wait_until(saying, || site.run("status").ok().contains(saying));
        assert_eq!(c.overlay().file("/etc/ip").unwrap(), "192.0.2.3");
    }
    assert!(!server.log().contains("withdrew"));
}

#[test]
fn a_mistake_in_one_row_holds_that_host_and_an_edit_publishes_only_its_own() {
    let site = fleet();
    let server = site.serve("");
    let (a, b) = (site.mint("--host a"), site.mint("--host b"));
    site.write(FILE, TABLE.replace("192.0.2.1", "").replace("192.0.2.22", "192.0.2.9"));
    b.await_in_overlay("/etc/ip", "192.0.2.9");
    assert_eq!(a.overlay().file("/etc/ip").unwrap(), "192.0.2.1");
    assert_has(
        &site.run("status").ok(),
        &["Hosts:       3", "Held hosts:  a", "`ip` is undefined or empty", "hosts.csv:2"],
    );
    let log = server.stop();
    assert_eq!(["a", "b", "c"].map(|name| log.matches(&format!("published overlay {name}")).count()), [1, 2, 1]);
}

#[test]
fn diff_passes_over_only_the_hosts_that_cannot_differ() {
    let site = fleet();
    site.write("manifests/hosts/b/own.bu", butane_motd("inline: own"));
    let diff_with = |path: &str, text: &str| {
        site.shell("rm -rf changed && cp -r manifests changed");
        site.write(&format!("changed/{path}"), text);
        site.run("diff manifests changed -o json")
    };
    let targets = |path, text: &str| {
        let sections = diff_with(path, text).json();
        Vec::from_iter(sections.as_array().unwrap().iter().map(|it| it["target"].as_str().unwrap())).join(", ")
    };
    assert_eq!(targets("hosts.csv", TABLE), "");
    assert_eq!(targets("hosts/b/own.bu", &butane_motd("inline: edited")), "overlay b");
    assert_eq!(targets("hosts/c/new.bu", &butane_motd("inline: new")), "overlay c");
    assert_eq!(targets("pools/worker/motd.bu", &butane_motd("inline: edited")), "pool worker");
    let template = host_template().replace("/etc/ip", "/etc/address");
    assert_eq!(targets("common/own.host.bu", &template), "overlay a, overlay b, overlay c");
    let has_differences = |pool| site.run(&format!("diff manifests changed --exit-code --pool {pool}")).code;
    assert_eq!(["worker", "canary"].map(has_differences), [Some(1), Some(0)]);
    let beneath = fcos("storage: {directories: [{path: /etc/ip/below}]}");
    diff_with("pools/worker/more.bu", &beneath).fails(1, &["entries beneath it"]);
    diff_with("hosts.csv", &format!("{TABLE}a,worker,192.0.2.1\n")).fails(1, &["used twice"]);
}

#[test]
fn diff_shows_another_boot_image_without_its_urls() {
    let site = fleet();
    site.put("image", &small_image(&site, "fedora-coreos", "1", "https://secret.invalid/"));
    site.copy_in(site.path("manifests"), "before");
    site.run("diff before manifests --exit-code").ok();
    site.put("image", &small_image(&site, "fedora-coreos", "1", "https://secret.invalid/moved/"));
    assert!(!site.run("diff before manifests --exit-code").fails(1, &["x86_64.kernel.source: "]).contains("secret"));
    site.put("image", &small_image(&site, "fedora-coreos", "2", "https://secret.invalid/"));
    let shown = ["changed BootImage stable", "version: 1 -> 2", "x86_64.kernel: sha256-"];
    assert!(!site.run("diff before manifests --exit-code").fails(1, &shown).contains("secret"));
    site.put("image", &small_image(&site, "fedora-coreos", "not a version", "https://secret.invalid/"));
    assert!(!site.run("diff before manifests --exit-code").fails(2, &["release's number"]).contains("removed"));
}

#[test]
fn diff_render_and_assets_know_the_hosts() {
    let site = fleet();
    site.copy_in(site.path("manifests"), "changed");
    site.write("changed/hosts.csv", TABLE.replace("a,worker", "a,canary").replace("2.22", "2.9"));
    let differences = site.run("diff manifests changed").ok();
    assert_has(&differences, &["pool: worker -> canary", "ip: 192.0.2.22 -> 192.0.2.9", "changed file /etc/ip"]);
    assert!(!differences.contains("overlay c"));

    let assets = || {
        site.run(&format!("{ASSETS} --advertise 127.0.0.1")).ok();
        serde_json::from_str::<serde_json::Value>(&site.read("out/terraform.tfvars.json")).unwrap()
    };
    site.write(FILE, format!("{TABLE}m,master,192.0.2.4\n"));
    let first = assets();
    assert_eq!(
        (&first["ignition_hosts"]["a"], &first["ignition_masters"]),
        (&json!(site.read("out/a.ign")), &json!([site.read("out/m.ign")]))
    );
    site.write(FILE, TABLE.replace("a,worker", "a,canary"));
    assert_eq!(assets()["ignition_hosts"]["a"], first["ignition_hosts"]["a"]);
    site.write(FILE, format!("{TABLE}m,master,192.0.2.4\n"));
    assets();
    let server = site.start("bootstrap --manifest-dir out/bootstrap/manifests");
    Pointer::parse(&site.read("out/m.ign")).at(server.port).await_in_overlay("/etc/ip", "192.0.2.4");
    await_revoked(&Pointer::parse(first["ignition_hosts"]["m"].as_str().unwrap()).at(server.port));
    server.stop();

    site.put("controller", &controller_config());
    site.run("render --manifest-dir manifests --dest-dir rendered").ok();
    assert_has(&site.run("explain b /etc/ip --contents --manifest-dir rendered").ok(), &["192.0.2.22"]);
}

#[test]
fn a_cluster_fills_templates_checks_hosts_and_tells_a_new_host_from_a_deleted_one() {
    needs!("etcd", "kube-apiserver", "kubectl");
    let (cluster, site) = (Kubernetes::with_deployment(), fleet());
    let replica = cluster.replica(&site, "--advertise 127.0.0.1");
    await_ready(&replica);
    cluster.await_webhook();
    let apply = || {
        cluster.site.write("set.yaml", site.run("translate manifests").ok());
        cluster.kubectl("apply -f set.yaml --prune -l machine-config-server/set --prune-allowlist machine-config-server.internal/v1/Host").ok()
    };
    apply();
    let mint = |name: &str| site.mint(&format!("--host {name} {}", cluster.admin()));
    let [a, b, c] = ["a", "b", "c"].map(mint);
    a.await_in_overlay("/etc/ip", "192.0.2.1");
    a.await_motd("worker");
    assert_has(&site.run("explain a --manifest-dir manifests").ok(), &[&a.overlay().rendered()]);
    assert_has(&site.run(&format!("explain a /etc/ip --contents {}", cluster.admin())).ok(), &["192.0.2.1"]);
    assert_has(&cluster.kubectl("get hosts").ok(), &["POOL", "MAC", "worker"]);

    let with_mac = |name| {
        let mut host = host(name, "worker", "192.0.2.5");
        host["spec"]["macs"] = json!(["52:54:00:00:00:01"]);
        host
    };
    cluster.apply(&[with_mac("d")]);
    mint("d").await_in_overlay("/etc/ip", "192.0.2.5");
    for (refused, saying) in [
        (with_mac("e"), "is also that of d"),
        (host("e", "wroker", "1"), "did you mean worker?"),
        (host("e", "worker", ""), "`ip` is undefined or empty"),
    ] {
        cluster.try_apply(&[refused]).fails(1, &[saying]);
    }

    site.write(FILE, TABLE.replace("a,worker", "a,canary").replace("c,worker,192.0.2.3\n", ""));
    let applied = apply();
    let written =
        Vec::from_iter(applied.lines().filter_map(|line| line.strip_suffix(" configured")?.rsplit('/').next()));
    assert_eq!(written, ["canary", "master", "worker", "a"]);
    a.await_motd("canary");
    await_revoked(&c);
    site.write(
        "manifests/common/more.host.bu",
        fcos("storage: {files: [{path: /etc/pool, contents: {inline: '{{ pool }}'}}]}"),
    );
    apply();
    a.await_in_overlay("/etc/pool", "canary");

    let port = replica.port;
    replica.stop();
    cluster.kubectl("delete host b").ok();
    apply();
    let new_b = mint("b");
    let replica = cluster.replica(&site, &format!("--secure-port {port}"));
    new_b.await_in_overlay("/etc/ip", "192.0.2.22");
    await_revoked(&b);
    replica.stop();

    // Without the right to list them, Hosts are unknown and not deleted.
    let rules = cluster.get("clusterrole machine-config-server-standalone")["rules"].clone();
    let rule = rules.as_array().unwrap().iter().position(|rule| rule["resources"][0] == "hosts").unwrap();
    let patch = json!([{"op": "remove", "path": format!("/rules/{rule}")}]);
    cluster.kubectl(&format!("patch clusterrole machine-config-server-standalone --type json --patch {patch}")).ok();
    let replica = cluster.replica(&site, &format!("--secure-port {port}"));
    replica.wait_for_log("Hosts cannot be listed");
    assert_eq!(a.motd().unwrap(), "canary");
}

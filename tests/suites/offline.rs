//! `check`, `render`, `explain` and `diff`, as commands. The rules themselves are tested in `config/`.

use serde_json::json;

use crate::support::assert_has;
use crate::support::manifests::{config, file, motd};
use crate::support::site::Site;

#[test]
fn check_reports_every_finding_at_once_and_warnings_alone_pass() {
    let site = Site::new();
    let mut misspelt = motd("worker", "x");
    misspelt["spec"]["config"]["systemdd"] = json!({});
    site.put("worker", &misspelt);
    assert_has(
        &site.run("check manifests").ok(),
        &["worker.json:", "warning:", "systemd", "rendered-master-", "3.6.0"],
    );
    site.put("bad", &config("50-bad", "worker", &[file("relative", "x")]));
    site.write("manifests/plain.ign", r#"{"ignition": {"version": "9.9.9"}}"#);
    site.run("check manifests missing.yaml").fails(1, &["bad.json:", "plain.ign:", "missing.yaml", "3 errors"]);
    let report: serde_json::Value = serde_json::from_str(&site.run("check manifests -o json").stdout).unwrap();
    assert_eq!(report["findings"].as_array().unwrap().len(), 4);
    site.run("check").fails(2, &["PATH"]);
}

#[test]
fn render_names_what_is_served_mirrors_its_input_and_writes_nothing_on_an_error() {
    let site = Site::new();
    let names = site.run("render --manifest-dir manifests --dest-dir out -o json").json();
    let server = site.serve("");
    assert_eq!(names["worker"], site.pool_pointer("worker").fetch().rendered());
    server.stop();
    std::fs::remove_file(site.path("manifests/pool-master.json")).unwrap();
    site.put("bad", &config("50-bad", "worker", &[file("relative", "x")]));
    site.run("render --manifest-dir manifests --dest-dir out").fails(1, &["bad.json:"]);
    assert!(site.path("out/machine-pools/master.yaml").exists());
    std::fs::remove_file(site.path("manifests/bad.json")).unwrap();
    site.run("render --manifest-dir manifests --dest-dir out").ok();
    assert!(!site.path("out/machine-pools/master.yaml").exists());
    assert_has(&site.read("out/machine-pools/worker.yaml"), &[names["worker"].as_str().unwrap()]);
    site.run("render --manifest-dir manifests --dest-dir manifests/out").fails(1, &["inside --manifest-dir"]);
}

#[test]
fn explain_names_the_winner_and_shows_contents_only_on_request_and_as_text() {
    let site = Site::new();
    site.put("later", &config("50-later", "worker", &[file("/etc/motd", "private\x1b[2J")]));
    let listing = site.run("explain worker --manifest-dir manifests").ok();
    assert_has(&listing, &["/etc/motd: 50-later (overrides 00-worker)"]);
    site.serve("").stop();
    assert_eq!(site.run("explain worker").ok(), listing);
    assert!(!site.run("explain worker /etc/motd").ok().contains("private"));
    let shown = site.run("explain worker /etc/motd --contents").ok();
    assert!(shown.contains("private") && !shown.contains('\x1b'));
    site.run("explain worker /etc/none").fails(1, &["has no /etc/none"]);
    site.run("explain infra --manifest-dir manifests").fails(1, &["master, worker"]);
}

#[test]
fn diff_takes_directories_rendered_configs_and_ignition_files() {
    let site = Site::new();
    site.copy_in(site.path("manifests"), "before");
    let name =
        site.run("render --manifest-dir before --dest-dir out -o json").json()["worker"].as_str().unwrap().to_owned();
    assert_eq!(site.run("diff before out").ok(), "");
    site.put("worker", &motd("worker", "edited"));
    site.write("plain.ign", motd("worker", "worker")["spec"]["config"].to_string());
    for words in [
        "before manifests".to_owned(),
        format!("out/machine-configs/{name}.yaml manifests"),
        "plain.ign manifests --pool worker".into(),
    ] {
        let plain = site.run(&format!("diff {words}")).ok();
        assert!(plain.contains("/etc/motd") && !plain.contains("edited") && !plain.contains("master"), "{plain}");
        assert_has(&site.run(&format!("diff {words} --contents")).ok(), &["-worker", "+edited"]);
    }
    site.run("diff plain.ign manifests").fails(1, &["--pool"]);
    site.run("diff before nowhere").fails(1, &["nowhere is not a file"]);
}

#[test]
fn completions_and_version_are_printed() {
    let site = Site::empty();
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&site.run(&format!("completions {shell}")).ok(), &["manifest-dir"]);
    }
    assert_has(&site.run("version").ok(), &[env!("CARGO_PKG_VERSION")]);
}

#[test]
fn check_and_diff_read_from_pipes() {
    let site = Site::new();
    let piped = |words: &str| {
        let mut command = site.program("sh", "-c");
        crate::support::process::run(
            command.arg(format!("cat manifests/* | \"$0\" {words}")).arg(crate::support::process::BINARY),
        )
        .ok()
    };
    assert_eq!(piped("check /dev/stdin"), site.run("check manifests").ok());
    assert_eq!(piped("diff /dev/stdin manifests -o json"), "[]\n");
}

#[test]
fn a_switch_can_be_set_by_a_variable_of_1() {
    let site = Site::empty();
    let mut command = site.command("start --kubeconfig missing");
    site.spawn(command.env("MCS_STANDALONE", "1").env("MCS_NO_NEW_PKI", "1").env("MCS_ALLOW_ANONYMOUS", "0"))
        .finish()
        .fails(1, &["missing does not exist"]);
}

#[test]
fn a_pin_names_a_render_of_its_own_pool_and_shows_in_diff() {
    use crate::support::manifests::{motd, pool};
    let site = Site::new();
    site.put("gpu", &serde_json::json!({"kind": "List", "apiVersion": "v1", "items": [pool("worker-gpu"), motd("worker-gpu", "x")]}));
    let render = || site.run("render --manifest-dir manifests --dest-dir out -o json");
    let names = render().json();
    site.copy_in(site.path("manifests"), "unpinned");
    let pin = |name: &serde_json::Value| {
        let mut pinned = pool("worker");
        pinned["metadata"]["annotations"] = serde_json::json!({"machine-config-server/pin": name});
        site.put("pool-worker", &pinned);
    };
    pin(&names["worker"]);
    render().ok();
    let shown = site.run("diff unpinned manifests").ok();
    assert_has(&shown, &["pool worker:", "machine-config-server/pin", names["worker"].as_str().unwrap()]);
    pin(&names["worker-gpu"]);
    render().fails(1, &["is not one of its renders"]);
}

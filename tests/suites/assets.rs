//! What `assets` writes, and the real programs that read it.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::peers::ignition::Host;
use crate::peers::needs;
use crate::support::assert_has;
use crate::support::client::Pointer;
use crate::support::manifests::{config, file, motd, overlay};
use crate::support::process::run;
use crate::support::site::Site;

pub const ASSETS: &str = "assets --manifest-dir manifests --dest-dir out --image registry.example.test/mcs:1";

fn assets(site: &Site, flags: &str) -> String {
    site.run(&format!("{ASSETS} --advertise 127.0.0.1 {flags}")).ok()
}

/// Each file's text and mode.
fn written(site: &Site) -> BTreeMap<String, (String, u32)> {
    let files = walkdir::WalkDir::new(site.path("out"))
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file());
    let describe = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(site.path("out")).unwrap().to_str().unwrap().to_owned();
        (name, (std::fs::read_to_string(entry.path()).unwrap(), entry.metadata().unwrap().permissions().mode() & 0o777))
    };
    files.map(describe).collect()
}

#[test]
fn a_second_run_changes_nothing_and_another_cas_folder_is_refused() {
    let site = Site::new();
    site.put("node-a", &overlay("node-a", "worker"));
    site.put(
        "other",
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "../pull", "namespace": "default"}}),
    );
    let flags = "--apiserver-url https://api.example.test:6443";
    assert_has(&assets(&site, flags), &["bootstrap.ign", "master-2.ign", "AWS 16384"]);
    let first = written(&site);
    assert_has(&first["node-a.ign"].0, &["/config/worker", "/hosts/node-a"]);
    assert_has(&first["manifests/60-machineconfigpool-worker.yaml"].0, &["machine-config-server/expects: 00-worker"]);
    assert!(first.contains_key("manifests/70-secret-default-..-pull.yaml"));
    for (name, (text, mode)) in &first {
        assert!(
            *mode == 0o600
                || !(text.contains("Bearer") || text.contains("token.key") || text.contains("source: data:")),
            "{name}"
        );
    }
    site.serve("").stop();
    assets(&site, flags);
    assert!(written(&site) == first);
    site.run(&format!("{ASSETS} --advertise 127.0.0.1 --state-dir other")).fails(1, &["another CA"]);
    assert!(written(&site) == first);

    std::fs::remove_file(site.path("manifests/node-a.json")).unwrap();
    site.write("out/notes", "mine");
    assets(&site, flags);
    let last = written(&site);
    assert!(last.contains_key("notes") && !last.keys().any(|name| name.contains("node-a.")));
    assert!(last["master-0.ign"] == first["master-0.ign"]);
}

#[test]
fn mistakes_are_refused_before_anything_is_written() {
    let site = Site::new();
    let attempt = |flags: &str| site.run(&format!("{ASSETS} --advertise 127.0.0.1 {flags}"));
    attempt("--topology External --pki host-files").fails(2, &["External"]);
    attempt("--handoff-kubeconfig /etc/%h/$HOME").fails(2, &["plain absolute path"]);
    site.run(&format!("{} --advertise 127.0.0.1", ASSETS.replace("--dest-dir out", "--dest-dir .")))
        .fails(1, &["holds the input"]);
    site.put("node-a", &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": "once-"}}));
    attempt("").fails(1, &["generateName"]);
    site.put("node-a", &overlay("node-a", "infra"));
    attempt("").fails(1, &["node-a", "infra"]);
    site.put("node-a", &overlay("worker", "worker"));
    attempt("").fails(1, &["worker.ign"]);
    site.put("node-a", &config("50-bad", "bootstrap", &[file("relative", "x")]));
    attempt("").fails(1, &["node-a.json:"]);
    assert!(!site.path("out").exists());
}

#[test]
fn ignition_sets_up_a_bootstrap_host_whose_pods_arguments_serve_the_pointers() {
    needs!("ignition");
    let site = Site::new();
    site.put("bootstrap", &motd("bootstrap", "the bootstrap host"));
    assets(&site, "");
    let host = Host::boot(&site.read("out/bootstrap.ign"));
    assert_eq!(host.read("/etc/motd"), "the bootstrap host");
    assert_eq!(host.mode_and_owner("/var/lib/machine-config-server-bootstrap/pki/ca.key"), (0o600, 0));
    for (name, (text, _)) in written(&site).iter().filter(|(name, _)| name.contains("manifests/")) {
        assert!(
            host.read(&format!("/etc/machine-config-server/{name}")) == *text && !name.contains("00-bootstrap"),
            "{name}"
        );
    }
    let pod = host.read("/etc/kubernetes/manifests/machine-config-server-bootstrap-pod.yaml");
    assert_eq!(pod, site.read("out/bootstrap/machine-config-server-bootstrap-pod.yaml"));
    let flags = pod
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- --"))
        .filter(|flag| !flag.starts_with("metrics-listen"));
    let server = host.0.start(
        &flags.fold("bootstrap".to_owned(), |words, flag| format!("{words} --{}", flag.replace("=/", "=root/"))),
    );
    let variables: Value = serde_json::from_str(&site.read("out/terraform.tfvars.json")).unwrap();
    for (variable, motd) in [(&variables["ignition_masters"][2], "master"), (&variables["ignition_worker"], "worker")] {
        assert_eq!(
            Host::boot(&Pointer::parse(variable.as_str().unwrap()).at(server.port).text).read("/etc/motd"),
            motd
        );
    }

    assets(&site, "--runtime podman");
    let host = Host::boot(&site.read("out/bootstrap.ign"));
    assert_has(
        &host.read("/etc/systemd/system/machine-config-server-bootstrap.service"),
        &["podman run", "registry.example.test/mcs:1 bootstrap"],
    );
    assert!(!host.has("/etc/kubernetes/manifests"));
}

#[test]
fn opentofu_reads_the_variables_back_unchanged() {
    needs!("tofu");
    let site = Site::new();
    let mut template = motd("bootstrap", "x");
    template["spec"]["config"]["systemd"] =
        json!({"units": [{"name": "a.service", "contents": "[Service]\nExecStart=/bin/echo ${HOME} %{x} é\n"}]});
    site.put("bootstrap", &template);
    assets(&site, "--control-plane-hosts 2");
    let names = ["bootstrap", "masters", "master", "worker"];
    let module = names.map(|name| {
        format!("variable \"ignition_{name}\" {{}}\noutput \"{name}\" {{ value = var.ignition_{name} }}\n")
    });
    site.write("main.tf", module.concat());
    let tofu = |words: &str| run(site.program("tofu", words).env("HOME", site.root()));
    tofu("apply -auto-approve -input=false -var-file out/terraform.tfvars.json").ok();
    let outputs = tofu("output -json").json();
    let text = |name: &str| site.read(&format!("out/{name}.ign"));
    let expected = [
        json!(text("bootstrap")),
        json!([text("master-0"), text("master-1")]),
        json!(text("master")),
        json!(text("worker")),
    ];
    assert!(names.map(|name| outputs[name]["value"].clone()) == expected);
}

#[test]
fn host_files_go_only_to_a_control_plane_hosts_own_token() {
    needs!("ignition");
    let site = Site::new();
    assets(&site, "--pki host-files");
    assert!(
        !written(&site).iter().any(|(name, (text, _))| name.starts_with("manifests/") && text.contains("token.key"))
    );
    let server = site.serve("--allow-anonymous");
    let [own, shared] =
        ["master-0", "master"].map(|name| Pointer::parse(&site.read(&format!("out/{name}.ign"))).at(server.port));
    let host = Host::boot(&own.text);
    for name in ["tls.key", "tls.crt", "ca.crt", "token.key"] {
        assert_eq!(
            host.read(&format!("/etc/machine-config-server/pki/{name}")),
            site.read(&format!("state/pki/{name}"))
        );
    }
    assert_eq!(host.mode_and_owner("/etc/machine-config-server/pki/token.key"), (0o600, 65532));
    assert!(
        host.has("/etc/systemd/system/machine-config-server-label.service")
            && !host.has("/etc/machine-config-server/pki/ca.key")
    );
    assert_eq!(own.fetch().rendered(), shared.fetch().rendered());
    let worker = site.mint("worker --host master-0");
    for response in [shared.fetch(), shared.with_token(None).fetch(), worker.fetch(), worker.get("/config/master")] {
        assert!(response.entry("/etc/machine-config-server/pki/token.key").is_none());
    }
    site.write("own.ign", &own.text);
    assert_has(&site.run("probe own.ign").ok(), &["the token expires"]);
    let from_host =
        host.0.run("pointer master --host master-3 --advertise 127.0.0.1 --pki-dir root/etc/machine-config-server/pki");
    assert_has(&from_host.stderr, &[" expires "]);

    server.stop();
    let server = site.serve("--pki secret");
    let lasting = site.mint("master --host master-0");
    assert!(own.at(server.port).fetch().entry("/etc/machine-config-server/pki/token.key").is_none());
    server.stop();
    let server = site.serve("--pki host-files");
    assert!(lasting.at(server.port).fetch().entry("/etc/machine-config-server/pki/token.key").is_none());
}

#[test]
fn the_state_of_assets_knows_its_overlays_can_be_backed_up_and_says_what_a_change_costs() {
    let site = Site::new();
    site.put("node-a", &overlay("node-a", "worker"));
    assets(&site, "--ttl 1h");
    assert_has(&site.mint("worker --host node-a").text, &["/hosts/node-a"]);
    site.run("backup saved").ok();
    site.run("restore saved --state-dir restored").ok();
    let rerun = |flags: &str| site.run(&format!("{ASSETS} --advertise 127.0.0.1 --state-dir restored {flags}"));
    assert_eq!(rerun("--ttl 1h").stderr, "");
    assert_has(&rerun("--ttl 30d").stderr, &["master-0.ign differs"]);
    assert_has(&site.run("token revoke out/worker.ign").stderr, &["--kubeconfig"]);
}

#[test]
fn a_labelled_config_of_another_role_reaches_the_bootstrap_host_and_its_own_pool() {
    needs!("ignition");
    let (site, mut shared) = (Site::new(), config("10-shared", "worker", &[file("/etc/shared", "both")]));
    shared["metadata"]["labels"]["machine-config-server/bootstrap"] = "true".into();
    site.put("shared", &shared);
    assets(&site, "");
    let host = Host::boot(&site.read("out/bootstrap.ign"));
    assert!(host.read("/etc/shared") == "both" && !host.has("/etc/motd"));
    assert_has(&site.read("out/manifests/50-machineconfig-10-shared.yaml"), &["/etc/shared"]);
}

#[test]
fn a_placeholder_ssh_key_is_pointed_out() {
    for (example, file) in [("example", "common/10-ssh.bu"), ("kubeadm/manifests", "10-ssh.yaml")] {
        let site = Site::empty();
        site.copy_in(format!("{}/deploy/{example}", env!("CARGO_MANIFEST_DIR")), "manifests");
        let warnings = || site.run(&format!("{ASSETS} --advertise 127.0.0.1")).stderr;
        assert_has(&warnings(), &[&format!("warning: manifests/{file}"), "\"core\" is a placeholder"]);
        let path = format!("manifests/{file}");
        site.write(&path, site.read(&path).replace("# ssh-ed25519 YOUR-PUBLIC-KEY", "ssh-ed25519 AAAA"));
        assert!(!warnings().contains("placeholder"));
    }
}

//! `backup` and `restore`.

use std::os::unix::fs::PermissionsExt;

use crate::support::manifests::motd;
use crate::support::site::Site;

#[test]
fn a_backup_taken_while_serving_restores_configs_history_records_and_keys() {
    let site = Site::new();
    let server = site.serve("");
    let (host, revoked) = (site.mint("worker"), site.mint("worker"));
    site.put("worker", &motd("worker", "second"));
    host.await_motd("second");
    site.run(&format!("token revoke {}", revoked.token.as_ref().unwrap())).ok();
    site.run("backup saved").ok();
    assert_eq!(std::fs::metadata(site.path("saved")).unwrap().permissions().mode() & 0o777, 0o600);
    let listings = || [site.run("history worker").ok(), site.run("hosts").ok()];
    let before = listings();
    site.run("restore saved --force").fails(1, &["a server is using"]);
    server.stop();
    site.run("restore saved").fails(1, &["--force"]);
    for gone in ["state", "manifests"] {
        std::fs::remove_dir_all(site.path(gone)).unwrap();
    }
    site.run("restore saved").ok();
    assert_eq!(listings(), before);
    let server = site.serve("");
    assert_eq!(host.at(server.port).motd().unwrap(), "second");
    revoked.at(server.port).fetch().refused(403, "revoked");
}

#[test]
fn neither_command_destroys_what_is_there() {
    let site = Site::new();
    site.serve("").stop();
    site.run("backup manifests/worker.json").fails(1, &["not a backup"]);
    site.run("backup saved").ok();
    site.run("backup saved").ok();
    let whole = std::fs::read(site.path("saved")).unwrap();
    site.write("cut", &whole[..whole.len() - 4]);
    site.run("token rotate-key").ok();
    site.run("token revoke 0123456789abcdef --force").ok();
    let key = site.read("state/pki/token.key");
    site.run("restore cut --force").fails(1, &["not a whole backup"]);
    assert_eq!(site.read("state/pki/token.key"), key);
    let aside = site.run("restore saved --force").stderr.trim().rsplit(' ').next().unwrap().to_owned();
    assert_eq!(site.read(&format!("{aside}/pki/token.key")), key);
    assert_ne!(site.read("state/pki/token.key"), key);
    assert_eq!(site.status()["revoked_tokens"], 1);
}

#[test]
fn a_state_that_lost_a_key_replaces_no_backup_and_makes_no_pointer() {
    for lost in ["token.key", "ca.key", "ca.crt"] {
        let site = Site::new();
        site.serve("").stop();
        site.run("backup saved").ok();
        let saved = std::fs::read(site.path("saved")).unwrap();
        std::fs::remove_file(site.path("state/pki").join(lost)).unwrap();

        let missing = format!("{lost} is missing");
        site.run("backup saved").fails(1, &[&missing]);
        site.run("pointer worker").fails(1, &[&missing]);
        assert!(site.run("status").ok().contains(&missing) && std::fs::read(site.path("saved")).unwrap() == saved);
        site.run("restore saved --force").ok();
        assert!(site.run("status").ok().contains("last known"));
        site.serve("").stop();
    }
}

#[test]
fn pointers_that_cannot_be_listed_fail_the_backup() {
    let site = Site::new();
    site.serve("").stop();
    std::fs::remove_dir_all(site.path("state/pointers")).unwrap();
    site.run("backup saved").ok();
    site.write("state/pointers", "not a folder");
    site.run("backup saved").fails(1, &["cannot read", "state/pointers"]);
}

#[test]
fn a_restore_does_not_bring_back_a_token_key_that_was_ended() {
    let site = Site::new();
    site.serve("").stop();
    let leaked = site.mint("worker");
    site.run("backup saved").ok();
    site.run("token rotate-key --overlap 0s").ok();
    let reissued = site.mint("worker");
    site.run("restore saved --force").ok();
    let server = site.serve("");
    assert_eq!(
        [leaked, reissued, site.pool_pointer("worker")].map(|pointer| pointer.at(server.port).fetch().status),
        [511, 200, 200]
    );
}

//! Revoking tokens, and rotating the token key and the CA.

use crate::peers::ignition::Host;
use crate::peers::needs;
use crate::support::assert_has;
use crate::support::client::Pointer;
use crate::support::site::Site;

#[test]
fn a_token_is_revoked_by_id_by_value_or_by_pointer_and_stays_so() {
    let site = Site::new();
    let server = site.serve("");
    let minted = site.run("pointer worker");
    let id = minted.stderr.split_whitespace().nth(1).unwrap();
    let [by_id, by_value, by_file, spared] =
        [Pointer::parse(&minted.stdout), site.mint("worker"), site.mint("worker"), site.mint("worker")];
    site.write("leaked.ign", &by_file.text);
    for (pointer, given) in [(&by_id, id), (&by_value, by_value.token.as_ref().unwrap()), (&by_file, "leaked.ign")] {
        assert_eq!(pointer.fetch().status, 200);
        site.run(&format!("token revoke {given}")).ok();
        pointer.fetch().refused(403, "revoked");
    }
    site.run("token revoke mistyped").fails(1, &["not a token"]);
    site.run(&format!("token revoke {id} --state-dir elsewhere")).fails(1, &["--state-dir"]);
    server.stop();
    let server = site.serve("");
    assert_eq!([by_id, spared].map(|pointer| pointer.at(server.port).fetch().status), [403, 200]);
}

#[test]
fn an_old_token_key_holds_for_the_overlap_only() {
    let site = Site::new();
    let _server = site.serve("");
    let old = site.mint("worker");
    site.run("token rotate-key --overlap 1h").ok();
    assert_eq!([old.fetch().status, site.mint("worker").fetch().status], [200, 200]);
    site.run("token rotate-key --overlap 0").ok();
    old.fetch().refused(511, "did not sign");
    crate::support::wait_until("the pool's pointer to be signed anew", || {
        site.pool_pointer("worker").fetch().status == 200
    });
}

#[test]
fn no_pointer_breaks_in_a_ca_rotation_before_the_old_ca_is_retired() {
    needs!("ignition");
    let site = Site::new();
    let _server = site.serve("");
    let boots = |pointer: &str| assert_eq!(Host::boot(pointer).read("/etc/motd"), "worker");
    let old = site.mint("worker --host old-host");
    site.run("ca rotate retire").fails(1, &["after `ca rotate switch`"]);
    assert_has(&site.run("ca rotate").ok(), &["must be reissued", "old-host"]);
    let new = site.mint("worker --host new-host");
    for pointer in [&old, &new] {
        boots(&pointer.text);
    }
    let report = site.run("ca rotate").ok();
    assert!(report.contains("old-host") && !report.contains("new-host"), "{report}");
    for pointer in [&old, &new] {
        boots(&pointer.text);
    }
    site.run("ca rotate").fails(1, &["ca rotate retire"]);
    site.run("ca rotate retire").ok();
    assert!(old.try_send("GET /healthz", &[]).is_err());
    for pointer in &[new, site.mint("worker")] {
        boots(&pointer.text);
    }
}

#[test]
fn provided_keys_are_followed_and_never_written() {
    let (site, provider) = (Site::new(), Site::empty());
    let pointer = provider.mint("worker --advertise 127.0.0.1");
    let (dir, listing) =
        (provider.path("state/pki"), || std::fs::read_dir(provider.path("state/pki")).unwrap().count());
    let files = listing();
    let server = site.serve(&format!("--pki-dir {}", dir.display()));
    assert_eq!(pointer.at(server.port).motd().unwrap(), "worker");
    site.run("token rotate-key").fails(1, &["whoever provides them"]);
    assert_eq!((listing(), site.path("state/pki/ca.key").exists()), (files, false));
    provider.run("token rotate-key --overlap 0s").ok();
    crate::support::wait_until("the provider's new key", || pointer.at(server.port).fetch().status == 511);
    assert_eq!(site.mint("worker").motd().unwrap(), "worker");
}

#[test]
fn what_root_writes_in_another_users_state_stays_that_users() {
    if !rustix::process::geteuid().is_root() {
        return crate::peers::not_run("root");
    }
    let site = Site::new();
    site.serve("").stop();
    crate::support::process::run(&mut site.program("chown", "-R 65532 state")).ok();
    for words in
        ["token rotate-key", "status", "pointer worker --advertise b.test", "backup saved", "restore saved --force"]
    {
        site.run(words).ok();
        assert_eq!(crate::support::process::run(&mut site.program("find", "state -uid 0")).ok(), "", "{words}");
    }
}

#[test]
fn a_state_that_has_lost_a_key_is_refused_and_gets_no_new_one() {
    let site = Site::new();
    assert!(!site.serve("").stop().contains("WARN"));
    let host = site.pool_pointer("worker");
    site.run("backup saved").ok();
    let assets = format!("{} --advertise 127.0.0.1", super::assets::ASSETS);
    for lost in ["pki/token.key", "pki/ca.key", "pki/ca.crt", "pki/ca.key pki/ca.crt", "pki"] {
        crate::support::process::run(site.program("rm", &format!("-r {lost}")).current_dir(site.path("state"))).ok();
        for words in ["bootstrap --manifest-dir manifests", "pointer worker --advertise 127.0.0.1", &assets] {
            site.run(words).fails(1, &["is missing", "restore", "start anew"]);
        }
        assert!(lost.split(' ').all(|name| !site.path("state").join(name).is_file()));
        site.run("restore saved --force").ok();
    }
    let server = site.serve("");
    assert_eq!(host.at(server.port).motd().unwrap(), "worker");
}

/// With one digit changed.
pub fn mistyped(id: &str) -> String {
    format!("{}{}", if id.starts_with('0') { '1' } else { '0' }, &id[1..])
}

#[test]
fn a_revocation_holds_while_the_keys_fail_to_load_and_a_mistyped_id_is_refused() {
    let site = Site::new();
    let server = site.serve("");
    let minted = site.run("pointer worker");
    let (id, host) = (minted.stderr.split_whitespace().nth(1).unwrap(), Pointer::parse(&minted.stdout));
    site.run(&format!("token revoke {}", mistyped(id))).fails(1, &["no token has", "--force"]);
    let foreign = Site::empty().mint("worker --advertise 127.0.0.1").token.unwrap();
    site.run(&format!("token revoke {foreign}")).fails(1, &["did not sign", "--force"]);

    site.write("state/pki/token-previous.key", "damaged");
    server.wait_for_log("the previous keys stay in use");
    site.run(&format!("token revoke {id}")).ok();
    host.fetch().refused(403, "revoked");
}

#[test]
fn a_second_rotation_keeps_the_overlap_that_the_first_promised() {
    let site = Site::new();
    let _server = site.serve("");
    let end_of = |printed: String| {
        printed.split_whitespace().find(|word| word.starts_with("20")).unwrap().trim_end_matches([':', '.']).to_owned()
    };
    let oldest = site.mint("worker");
    let promised = end_of(site.run("token rotate-key --overlap 10h").ok());
    let older = site.mint("worker");
    site.run("token rotate-key --overlap 1s").ok();
    crate::support::wait_until("the short overlap to end", || older.fetch().status == 511);
    assert_eq!(oldest.fetch().status, 200);

    site.write("oldest.ign", &oldest.text);
    assert_has(&site.run("probe oldest.ign").ok(), &[&format!("the token expires {promised}")]);
    assert_has(&site.run("status").ok(), &[&promised]);
}

#[test]
fn a_pointer_reissued_after_a_ca_rotation_trusts_the_new_ca_and_not_the_retired_one() {
    let site = Site::new();
    let _server = site.serve("");
    let old = site.mint("worker");
    site.write("old.ign", &old.text);
    for step in ["trust", "switch", "retire"] {
        site.run(&format!("ca rotate {step}")).ok();
    }
    let new = site.mint("worker --from old.ign");
    let trust = |pointer: &Pointer| {
        serde_json::from_str::<serde_json::Value>(&pointer.text).unwrap()["ignition"]["security"].take()
    };
    assert_eq!((new.motd().as_deref(), trust(&new)), (Some("worker"), trust(&site.mint("worker"))));
}

#[test]
fn a_token_from_before_host_files_were_turned_on_opens_no_key() {
    let site = Site::new();
    site.serve("").stop();
    let earlier = site.mint("master --host master-0 --ttl 30d");
    let server = site.serve("--pki host-files");
    let gets_key =
        |host: Pointer| host.at(server.port).fetch().entry("/etc/machine-config-server/pki/token.key").is_some();
    assert_eq!([earlier, site.mint("master --host master-0 --ttl 30d")].map(gets_key), [false, true]);
}

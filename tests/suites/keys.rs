//! Revoking tokens, and rotating the token key and the CA.

use crate::peers::ignition::Host;
use crate::peers::needs;
use crate::support::assert_has;
use crate::support::site::Site;

#[test]
fn a_token_is_revoked_by_id_by_value_or_by_pointer_and_stays_so() {
    let site = Site::new();
    let server = site.serve("");
    let minted = site.run("pointer worker");
    let id = minted.stderr.split_whitespace().nth(1).unwrap();
    let [by_id, by_value, by_file, spared] = [
        crate::support::client::Pointer::parse(&minted.stdout),
        site.mint("worker"),
        site.mint("worker"),
        site.mint("worker"),
    ];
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
    crate::support::wait_until("the standing pointer to be signed anew", || {
        site.standing("worker").fetch().status == 200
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
    [&old, &new].iter().for_each(|pointer| boots(&pointer.text));
    let report = site.run("ca rotate").ok();
    assert!(report.contains("old-host") && !report.contains("new-host"), "{report}");
    [&old, &new].iter().for_each(|pointer| boots(&pointer.text));
    site.run("ca rotate").fails(1, &["ca rotate retire"]);
    site.run("ca rotate retire").ok();
    assert!(old.try_send("GET /healthz", &[]).is_err());
    [new, site.mint("worker")].iter().for_each(|pointer| boots(&pointer.text));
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
fn a_key_that_was_lost_while_stopped_is_replaced_loudly() {
    let site = Site::new();
    assert!(!site.serve("").stop().contains("WARN"));
    std::fs::remove_file(site.path("state/pki/token.key")).unwrap();
    assert_has(&site.serve("").stop(), &["had no token.key"]);
}

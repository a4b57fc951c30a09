//! What `check` says will go wrong on a host does go wrong in the real Ignition client.

use std::fs;
use std::os::unix::fs::symlink;

use crate::peers::ignition::Host;
use crate::peers::issuer::Issuer;
use crate::peers::needs;
use crate::support::assert_has;
use crate::support::site::Site;

/// A host with a little of an ostree system's root, and a config for which `check` has a finding with that id.
fn host_with(id: &str, body: &str) -> Host {
    let site = Site::empty();
    site.write("a.bu", format!("variant: fcos\nversion: 1.4.0\n{body}"));
    site.run("check --strict a.bu").fails(1, &[&format!("[{id}]")]);
    let host = Host::new(&site.run("translate a.bu").ok());
    host.0.write("root/etc/login.defs", "USERGROUPS_ENAB yes\n");
    host.0.write("root/etc/resolv.conf", "");
    fs::create_dir_all(host.0.path("root/var/opt")).unwrap();
    symlink("var/opt", host.0.path("root/opt")).unwrap();
    host
}

#[test]
fn each_that_is_said_to_fail_the_boot_does() {
    needs!("ignition", "useradd");
    let bundle = format!(
        "ignition: {{security: {{tls: {{certificate_authorities: [{{inline: {:?}}}]}}}}}}",
        Issuer::new().pem() + "\n"
    );
    let nested = "data:,%7B%22ignition%22:%7B%22version%22:%223.0.0%22%7D,%22storage%22:%7B%22files%22:%5B%7B%22path%22:%22a%22%7D%5D%7D%7D";
    for (id, body, console) in [
        ("group-exists", "passwd: {groups: [{name: app}], users: [{name: app}]}", "group app exists"),
        ("duplicate-id", "passwd: {users: [{name: a, uid: 1500}, {name: b, uid: 1500}]}", "UID 1500 is not unique"),
        ("duplicate-id", "passwd: {groups: [{name: a, gid: 1500}, {name: b, gid: 1500}]}", "GID '1500' already exists"),
        ("invalid-account", "passwd: {users: [{name: Jo Doe}]}", "invalid user name"),
        ("invalid-account", "passwd: {users: [{name: a, shell: bash}]}", "invalid shell"),
        ("invalid-account", "passwd: {users: [{name: a, password_hash: \"x\\n\"}]}", "invalid field"),
        ("undefined-account", "passwd: {users: [{name: a, groups: [absent]}]}", "group 'absent' does not exist"),
        ("undefined-account", "storage: {files: [{path: /etc/a, user: {name: absent}}]}", "absent"),
        ("aliased-path", "storage: {files: [{path: /opt/a}, {path: /var/opt/a}]}", "also resolves there"),
        ("aliased-path", "storage: {directories: [{path: /opt}]}", "non-directory already exists"),
        ("existing-path", "storage: {links: [{path: /etc/resolv.conf, target: /run/a}]}", "overwrite is false"),
        ("link-target", "storage: {links: [{path: /etc/a, target: /etc/b, hard: true}]}", "no such file"),
        ("nested-config", &format!("ignition: {{config: {{merge: [{{source: '{nested}'}}]}}}}"), "config is not valid"),
        ("ca-bundle", &bundle, "unable to decode PEM block"),
    ] {
        let host = host_with(id, body);
        let failure =
            ["fetch", "files"].into_iter().map(|stage| host.begin(stage).finish()).find(|it| it.code != Some(0));
        let failure = failure.unwrap_or_else(|| panic!("it booted: {body}"));
        assert_has(&(failure.stdout + &failure.stderr), &[console]);
    }
}

#[test]
fn each_that_is_said_to_misfire_does() {
    needs!("ignition");
    let boot = |id, body| {
        let host = host_with(id, body);
        host.finish(host.begin("fetch"));
        host
    };
    let host = boot("root-owned-parent", "storage: {files: [{path: /home/core/.config/a, user: {name: core}}]}");
    assert_eq!(["/home/core/.config", "/home/core/.config/a"].map(|path| host.mode_and_owner(path).1), [0, 1000]);
    let host =
        boot("undeclared-encoding", "storage: {files: [{path: /etc/a, contents: {source: 'data:,c2VydmVyIG50cAo='}}]}");
    assert_eq!(host.read("/etc/a"), "c2VydmVyIG50cAo=");
    let replace = "ignition: {config: {replace: {inline: '{\"ignition\": {\"version\": \"3.0.0\"}}'}}}\nstorage: {files: [{path: /etc/a}]}";
    assert!(!boot("replace", replace).has("/etc/a"));
}

#[test]
fn a_mount_point_behind_a_link_stops_the_mount_stage() {
    needs!("ignition");
    let host = host_with("mount-path", "storage: {filesystems: [{device: /dev/absent, format: xfs, path: /opt/data}]}");
    host.begin("fetch").finish().ok();
    host.begin("mount").finish().fails(1, &["non-directory component"]);
}

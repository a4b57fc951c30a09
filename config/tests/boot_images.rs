//! BootImages, and which of them a Host gets.

use mcs_config::*;

use crate::samples::*;

fn image(name: &str) -> String {
    let file = format!("{{source: images/a, hash: sha256-{}}}", "AB".repeat(32));
    format!(
        "apiVersion: {OWN_API_GROUP}/v1\nkind: BootImage\nmetadata: {{name: {name}}}\nspec:\n  os: fedora-coreos\n  version: '43.1'\n  \
         architectures:\n    x86_64:\n      kernel: {file}\n      initramfs: {file}\n      rootfs: {file}\n"
    )
}

#[test]
fn a_mistake_names_its_line_and_holds_no_pool() {
    for (good, bad, saying) in [
        (
            "fedora-coreos",
            "rhcos",
            "a.yaml:5: error: BootImage a: spec.os: it must be fedora-coreos, which is also for RHCOS",
        ),
        ("'43.1'", "43.1", "a.yaml:6: error"),
        ("'43.1'", "'1 --force'", "a release's number"),
        ("x86_64", "amd64", "a.yaml:8: error"),
        ("initramfs", "initramf", "did you mean initramfs?"),
        ("rootfs", "disk", "this os has none"),
        ("images/a", "../a", "a relative path within the directory"),
        ("images/a", "'file:///a'", "an http or https URL"),
        ("sha256-", "sha512-", "what sha256sum or sha512sum prints"),
    ] {
        let renders =
            Files(&[("a.yaml", &image("a").replacen(good, bad, 1)), ("pools/worker/a.bu", &fcos(""))]).renders();
        assert_says(said(&renders.findings), &[saying]);
        assert!(renders.pools["worker"].is_ok(), "{bad}");
    }
}

#[test]
fn a_host_gets_its_own_its_pools_or_the_only_one() {
    let canary = to_yaml(&with(pool("canary"), &["metadata", "annotations", "machine-config-server/image"], "b"));
    let table = "name,pool,mac,image\nown,canary,,a\nfollows,canary\nlost,worker,525400000001\n";
    let (a, b) = (image("a"), image("b"));
    let files = [("hosts.csv", table), ("a.yaml", &a), ("b.yaml", &b), ("canary.yaml", &canary)];
    let (both, one) = (Files(&files).snapshot(), Files(&files[..2]).snapshot());
    let name = |snapshot: &Snapshot, host| {
        snapshot.boot_images().name_for(snapshot.host(host).unwrap()).ok().map(str::to_owned)
    };
    assert_eq!(
        [name(&both, "own"), name(&both, "follows"), name(&both, "lost"), name(&one, "lost")],
        [Some("a"), Some("b"), None, Some("a")].map(|it| it.map(String::from))
    );
    assert_says(said(&both.findings()), &["hosts.csv:4: warning: Host lost: image: there are several BootImages"]);
    assert!(one.boot_images().by_name["a"].as_ref().unwrap().architectures["x86_64"].kernel.hash.ends_with("abab"));
}

#[test]
fn a_static_address_is_checked_and_cannot_add_an_argument() {
    let network = |cells: &str| {
        let table = format!("name,pool,boot_ip,boot_gateway,boot_dns\na,worker,{cells}\n");
        let files = Files(&[("hosts.csv", &table), ("pools/worker/a.bu", &fcos(""))]).snapshot();
        let renders = render(&files, Purpose::Serve);
        let Ok(overlay) = &renders.overlays["a"] else { return said(&renders.findings) };
        let pool = renders.pools["worker"].as_ref().unwrap();
        BootSettings::of(files.host("a").unwrap(), pool, &overlay.rendered().unwrap(), false).unwrap().network.join(" ")
    };
    assert_eq!(
        network("2001:db8::7/64,2001:db8::1,2001:db8::53 192.0.2.53"),
        "ip=[2001:db8::7]::[2001:db8::1]:64:a::none nameserver=2001:db8::53 nameserver=192.0.2.53"
    );
    assert_says(network("192.0.2.7"), &["hosts.csv:2: error", "with its prefix"]);
    assert_says(network("192.0.2.7/24,192.0.2.1 init=x"), &["boot_gateway: it is not an IP address"]);
}

//! Network boot, from the first script to the installed host's config.

use std::net::{SocketAddr, TcpStream};

use crate::peers::ignition::Host;
use crate::peers::needs;
use crate::support::client::{Pointer, accept, exchange};
use crate::support::live::{LiveSystem, Orders};
use crate::support::manifests::{butane_motd, fcos, host_template};
use crate::support::netboot::{BootPort, await_image, installed_by, small_image};
use crate::support::process::{Outcome, run};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{assert_has, wait_until};

pub const TABLE: &str = "name,pool,ip,mac,uuid,serial,disk,boot_ip,boot_gateway,boot_interface\n\
    a,worker,1,52:54:00:00:00:0a,,,/dev/nonesuch,192.0.2.7/23,192.0.2.1\n\
    b,worker,2,52:54:00:00:00:0b,00112233-4455-6677-8899-aabbccddeeff,SN 7,/dev/sdb\n\
    m,worker,3,52:54:00:00:00:0c\n";
pub const A: &str = "mac=52-54-00-00-00-0a";
pub const M: &str = "mac=52-54-00-00-00-0c";

/// The hosts a and b have a disk, and m runs from memory.
pub fn fleet(os: &str) -> Site {
    let site = Site::empty();
    site.write("manifests/pools/worker/motd.bu", butane_motd("inline: private-text"));
    site.write("manifests/common/own.host.bu", host_template());
    site.write("manifests/hosts.csv", TABLE);
    site.put("image", &small_image(&site, os, "1", ""));
    site
}

pub fn serve(site: &Site, flags: &str) -> (Server, BootPort) {
    let server = site.serve(&format!("--boot-port 0 {flags}"));
    await_image(site, "1");
    let port = BootPort::of(site, &server);
    (server, port)
}

fn with_arguments(site: &Site) {
    let arguments = "kernel_arguments: {should_exist: ['console=ttyS0,115200n8', 'ds=a;b'], should_not_exist: [quiet]}";
    site.write("manifests/pools/worker/arguments.bu", fcos(arguments));
    site.write("manifests/common/arguments.host.bu", fcos("kernel_arguments: {should_exist: ['own={{ ip }}']}"));
}

/// Runs the steps of an install within the site, with that command in place of CoreOS's installer.
fn run_steps(site: &Site, orders: &Orders, installer: &str) -> Outcome {
    let within_site = orders.0.replace("/etc/coreos", "etc/coreos").replace("cd /opt", "").replace("/opt/", "");
    let stand_ins = "say() { :; }; mount_to_write() { echo \"mount $*\"; mkdir mount; }; install_system() { steps; }";
    let within_site =
        within_site.replace("/usr/libexec/coreos-installer-service", installer).replace("flatcar-install", "echo");
    site.write("orders", format!("set -e; work=.; {stand_ins}\n{within_site}"));
    run(&mut site.program("sh", "orders"))
}

#[test]
fn coreos_installer_reads_what_ignition_writes_from_our_archive() {
    needs!("ignition", "coreos-installer", "curl");
    let site = fleet("fedora-coreos");
    with_arguments(&site);
    let (_server, port) = serve(&site, "");
    assert_has(&site.run("fleet arm a").ok(), &["/dev/nonesuch"]);
    let script = port.ask(A);
    let expected = "ignition.firstboot ignition.platform.id=metal BOOTIF=01-52-54-00-00-00-0a \
                    ip=192.0.2.7::192.0.2.1:255.255.254.0:a::none console=ttyS0,115200n8 ds=a;b own=1";
    let words = script.words("kernel");
    assert_eq!((words[1], words[3..].join(" ")), ("initrd=main", expected.to_owned()));
    assert!(port.get(words[0]).text().starts_with("kernel 1"));
    assert!(port.get(words[2].trim_start_matches("coreos.live.rootfs_url=")).text().starts_with("rootfs 1"));
    assert_eq!(site.states("--state installing"), "a:installing");

    site.write("initrd", port.get(script.initrd()).body);
    let pointer = run(&mut site.program("coreos-installer", "pxe ignition unwrap initrd")).ok();
    let live = Host::boot(&pointer);
    assert!(live.has("/etc/systemd/system/machine-config-server-install.service") && !live.has("/etc/motd"));
    let machine = LiveSystem::start(&Pointer::parse(&pointer));
    let orders = machine.report();
    let said = run_steps(&site, &orders, "coreos-installer install --config-file etc/coreos/installer.d/*");
    said.fails(
        1,
        &["--console ttyS0,115200n8 --append-karg ds=a;b --append-karg own=1 --delete-karg quiet --offline /dev/nonesuch", "No such file"],
    );

    let (own, report) = machine.installer_of(&orders);
    assert_eq!(site.read("etc/coreos/dest.ign").trim(), own.text);
    assert_eq!(report.report("").status, 200);
    assert_eq!(site.states("--state installed"), "a:installed");
    port.ask(A).goes_to_disk("not armed");
    machine.report().are("wait", &["not armed"]);
    assert_eq!(own.motd().unwrap(), "private-text");
    own.boot("");
    assert_eq!(site.states("--state up"), "a:up");
    own.fetch().refused(403, "revoked");
}

#[test]
fn flatcar_installs_a_verified_image_or_runs_from_memory_without_kernel_arguments() {
    needs!("ignition", "curl");
    let site = fleet("flatcar");
    with_arguments(&site);
    let (_server, port) = serve(&site, "");
    site.run("fleet arm --pool worker").fails(1, &["a cannot be armed", "boot_interface"]);
    site.write("manifests/hosts.csv", TABLE.replace("192.0.2.1\n", "192.0.2.1,eno1\n"));
    site.run("fleet arm --pool worker").ok();
    let orders = LiveSystem::start(&port.pointer(&port.ask(A), "usr/share/oem/config.ign")).report();
    assert_has(
        &run_steps(&site, &orders, "").ok(),
        &["image.bin.bz2: OK\n-i ./dest.ign -d /dev/nonesuch -f image.bin.bz2\nmount OEM /dev/nonesuch"],
    );
    assert_has(
        &site.read("mount/grub.cfg"),
        &[
            "set linux_append=\"$linux_append console=ttyS0,115200n8 ds=a;b own=1\"\nif [ -f \"($root)/flatcar/first_boot\" ]",
            "\n    set linux_append=\"$linux_append ip=192.0.2.7::192.0.2.1:255.255.254.0:a:eno1:none\"",
        ],
    );
    let with_other_hash = Orders(orders.0.replace("/images/sha256-", "/boot.ipxe?"));
    assert!(!run_steps(&site, &with_other_hash, "").fails(1, &["FAILED"]).contains("-d /dev/nonesuch"));

    let script = port.ask(M);
    assert_eq!(script.words("kernel")[2..], ["flatcar.first_boot=1", "console=ttyS0,115200n8", "ds=a;b", "own=3"]);
    let ticket = port.pointer(&script, "usr/share/oem/config.ign");
    let running = Host::boot(&ticket.text);
    assert_eq!([running.read("/etc/motd"), running.read("/etc/hostname")], ["private-text", "m"]);
    assert!(!running.0.read("cache").contains("ttyS0") && site.mint("--host m").fetch().text().contains("ttyS0"));
    ticket.for_check_in().report("");
    assert_eq!(site.states("--state up"), "m:up");
    port.ask(M).goes_to_disk("not armed");

    site.run("fleet arm m --always --yes").ok();
    let grub = port.get("/grub.cfg?mac=52:54:00:00:00:0c&arch=x86_64").text();
    assert_has(&grub, &["\nlinux (http,127.0.0.1:", " 'ds=a;b' own=3\ninitrd (http,"]);
    (0..5).for_each(|_| assert_eq!(port.pointer(&port.ask(M), "usr/share/oem/config.ign").fetch().status, 200));
}

#[test]
fn a_ticket_opens_one_thing_for_one_address() {
    let site = fleet("fedora-coreos");
    let (server, port) = serve(&site, "");
    site.run("fleet arm a m").ok();
    let [for_disk, for_memory] = [A, M].map(|identity| port.pointer(&port.ask(identity), "config.ign"));
    for path in ["/config/worker", "/hosts/a", "/hosts/a/pool", "/hosts/b/install"] {
        assert_eq!(for_disk.get(path).status, 403, "{path}");
    }
    assert_eq!(for_disk.send("POST /hosts/a/installed", &[]).status, 403);
    assert_eq!(
        [for_memory.get("/hosts/m/install").status, site.mint("--host a").get("/hosts/a/install").status],
        [403; 2]
    );
    for ticket in [for_disk, for_memory] {
        assert_eq!([ticket.fetch().status, ticket.fetch().status], [200; 2]);
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 2], 0)).into()).unwrap();
        socket.connect(&SocketAddr::from(([127, 0, 0, 1], ticket.port)).into()).unwrap();
        let head = ticket.head(&format!("GET {}", ticket.path), &[&accept("3.5.0")]);
        exchange(&mut ticket.secure(TcpStream::from(socket)).unwrap(), &head).unwrap().refused(403, "another address");
    }
    assert_eq!(server.metric(r#"mcs_requests_total{outcome="ticket-taken""#), 2.0);
    let lasting = site.mint("--host a").token.unwrap();
    for path in ["/config/worker", "/hosts/a", "/images/../pki/ca.key", "/images/in-service.json"] {
        assert_eq!(port.send("GET", path, &format!("Authorization: Bearer {lasting}\r\n")).status, 404);
    }
    assert_eq!(port.get(&format!("/ipxe?{A}&probe={lasting}")).status, 403);
}

#[test]
fn an_unknown_or_doubtful_machine_boots_from_its_disk_and_what_it_sends_stays_text() {
    let site = fleet("fedora-coreos");
    let (_server, port) = serve(&site, "");
    site.run("fleet arm --pool worker").ok();
    let uuid = "ffeeddcc-0000-1111-2222-333344445555";
    port.ask(&format!("mac=52-54-00-00-00-99&uuid={uuid}&serial={}&encoding=hex", hex::encode("CZ 12")))
        .goes_to_disk("not declared");
    let row = format!("NAME,POOL,52:54:00:00:00:99,{uuid},CZ 12,DISK");
    assert_has(&site.run("fleet --state discovered").ok(), &[&row]);
    let script = port.ask("mac=52-54-00-00-00-98&serial=%3Dx%0Akernel+evil%1B%5B2J");
    assert!(!script.0.contains("evil") && !site.run("fleet show 52:54:00:00:00:98").ok().contains('\x1b'));
    assert!(!site.run("fleet").ok().contains("evil"));

    port.ask(&format!("{A}&serial=sn+7")).goes_to_disk("matches a, b");
    port.ask("mac=52-54-00-00-00-0b&serial=other").goes_to_disk("another serial");
    assert_has(&site.run("fleet show a").ok(), &["one machine matches a, b"]);
    assert!(port.ask("mac=52-54-00-00-00-0b&uuid=33221100-5544-7766-8899-aabbccddeeff&serial=Default+string").boots());

    let declared = row.replace("NAME,POOL", "new,worker,4").replace("DISK", "/dev/sda");
    site.write("manifests/hosts.csv", format!("{TABLE}{declared}\n"));
    site.run("fleet arm new").ok();
    assert_eq!(site.states("--state discovered"), "52:54:00:00:00:98:discovered");

    site.write("manifests/common/a.host.bu", fcos("kernel_arguments: {should_exist: ['own={{ ip }}|init=/bin/sh']}"));
    site.run("fleet arm a").fails(1, &["not one plain word"]);
    assert!(!port.ask(A).boots() && !port.ask(A).0.contains("init="));

    (0..1100).for_each(|number| drop(port.ask(&format!("mac=02000000{number:04x}"))));
    assert!((990..=1000).contains(&site.states("--state discovered").split(' ').count()));
}

#[test]
fn files_take_head_and_ranges_across_the_appended_archive() {
    let site = fleet("fedora-coreos");
    let (_server, port) = serve(&site, "");
    site.run("fleet arm a").ok();
    let script = port.ask(A);
    let (url, whole) = (script.initrd(), port.get(script.initrd()).body);
    assert_eq!(port.send("HEAD", url, "").header("content-length"), whole.len().to_string());
    let end = whole.len();
    for (range, part) in
        [("0-9", 0..10), ("100-199", 100..200), ("300-", 300..end), ("-5", end - 5..end), ("7-99999", 7..end)]
    {
        let response = port.send("GET", url, &format!("Range: bytes={range}\r\n"));
        assert_eq!((response.status, &response.body[..]), (206, &whole[part]), "{range}");
    }
    assert_eq!(port.send("GET", url, &format!("Range: bytes={end}-\r\n")).status, 416);
    assert_eq!([port.get(url.split('?').next().unwrap()).status, port.send("POST", url, "").status], [511, 405]);
}

#[test]
fn probe_walks_the_chain_and_uses_up_nothing() {
    let site = fleet("fedora-coreos");
    let (_server, port) = serve(&site, "");
    assert_has(
        &site.run("probe --host m").ok(),
        &["would need `fleet arm`", "from memory as m", "/hosts/m gives overlay-m"],
    );
    site.run("fleet arm a").ok();
    for _ in 0..4 {
        assert_has(
            &site.run("probe --host a").ok(),
            &["installing fedora-coreos 1 to /dev/nonesuch", "/initrd/", "/hosts/a/install"],
        );
    }
    assert_eq!(site.states(""), "a:armed b:declared m:declared");
    installed_by(&port.pointer(&port.ask(A), "config.ign"));

    let mut image = small_image(&site, "fedora-coreos", "2", "missing/");
    image["metadata"]["name"] = "other".into();
    site.put("other", &image);
    site.run("probe --host b").fails(1, &["several BootImages"]);
    site.write("manifests/hosts.csv", TABLE.replace("boot_ip", "image").replace("192.0.2.7/23", "other"));
    wait_until("the failure", || site.run("probe --host a").stdout.contains("cannot be fetched"));
}

#[test]
fn the_real_generator_puts_a_static_address_on_the_interface_that_is_named() {
    needs!("nm-initrd-generator");
    let site = fleet("fedora-coreos");
    let stack =
        "kernel_arguments: {should_exist: ['bond=bond0:eno1,eno2:mode=802.3ad vlan=bond0.20:bond0', 'root=LABEL=a']}";
    site.write("manifests/hosts/a/stack.bu", fcos(stack));
    site.write(
        "manifests/hosts.csv",
        TABLE.replace("192.0.2.1\n", "192.0.2.1,bond0.20\n").replace("/dev/sdb", "/dev/sdb,192.0.2.8/24"),
    );
    let (_server, port) = serve(&site, "");
    site.run("fleet arm a b").ok();
    let connections_with_addresses = |identity: &str| {
        let arguments = port.ask(identity).words("kernel").join(" ");
        assert!(!arguments.contains("root="));
        let printed = run(&mut site.program("nm-initrd-generator", &format!("--stdout -- {arguments}"))).ok();
        let has_address =
            |connection: &&str| connection.contains("address1=") || connection.contains("method=auto\n\n[ipv6]");
        Vec::from_iter(printed.split("*** Connection").filter(has_address).map(str::to_owned))
    };
    let [of_vlan] = &connections_with_addresses(A)[..] else { panic!("{:?}", connections_with_addresses(A)) };
    assert_has(of_vlan, &["type=vlan", "interface-name=bond0.20", "address1=192.0.2.7/23,192.0.2.1"]);
    let [of_port] = &connections_with_addresses("mac=52-54-00-00-00-0b")[..] else { panic!("there are several") };
    assert_has(of_port, &["mac-address=52:54:00:00:00:0B", "address1=192.0.2.8/24"]);
}

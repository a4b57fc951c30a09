//! Hosts' own addresses behind a TCP load balancer, by the PROXY protocol.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};

use crate::peers::{haproxy, needs};
use crate::support::client::{Pointer, exchange};
use crate::support::site::Site;
use crate::support::{assert_has, free_port, wait_for};

const REQUEST: &str = "GET /config/worker HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n";

fn connect(source: [u8; 4], port: u16) -> std::io::Result<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((source, 0)).into())?;
    socket.connect(&SocketAddr::from(([127, 0, 0, 1], port)).into())?;
    Ok(socket.into())
}

fn status(host: &Pointer, socket: TcpStream) -> Option<u16> {
    Some(exchange(&mut host.secure(socket).ok()?, REQUEST).ok()?.status)
}

#[test]
fn behind_haproxy_each_host_has_its_own_address() {
    needs!("haproxy");
    for version in ["send-proxy", "send-proxy-v2"] {
        let (site, port) = (Site::new(), free_port());
        let server = site.serve("--proxy-protocol 127.0.0.1 --allow-anonymous=127.0.0.7");
        let _balancer = haproxy::start(&site, port, &[server.port], &format!("{version} check-send-proxy"));
        let host = site.pool_pointer("worker");
        let statuses = [7, 8].map(|last| wait_for("HAProxy", || status(&host, connect([127, 0, 0, last], port).ok()?)));
        assert_eq!(statuses, [200, 511]);
        let hosts = site.run("hosts").ok();
        assert!(hosts.contains("127.0.0.7") && hosts.contains("127.0.0.8") && !hosts.contains("127.0.0.1"), "{hosts}");
        // The hand-off comes with no header, perhaps from the balancer's own host.
        assert_eq!(host.motd().unwrap(), "worker");
    }
}

#[test]
fn a_header_counts_only_from_the_named_networks_and_only_if_it_is_well_formed() {
    let (site, plain_port) = (Site::new(), free_port());
    let server = site.serve(&format!(
        "--proxy-protocol ::ffff:127.0.0.2 --allow-anonymous=127.0.0.2,192.0.2.0/24,2001:db8::/32 --insecure-port {plain_port}"
    ));
    let send = |last, port, pieces: &[&[u8]]| {
        let mut socket = connect([127, 0, 0, last], port).unwrap();
        socket.set_nodelay(true).unwrap();
        for piece in pieces {
            drop(socket.write_all(piece));
        }
        socket
    };
    let (host, header) = (site.pool_pointer("worker"), b"PROXY TCP4 192.0.2.7 127.0.0.1 1000 22623\r\n");
    assert_eq!(status(&host, send(2, server.port, &Vec::from_iter(header.chunks(1)))), Some(200));
    assert_eq!(status(&host, send(2, server.port, &[b"PROXY TCP6 2001:db8::7 ::1 1000 22623\r\n"])), Some(200));
    assert_eq!(status(&host, send(2, server.port, &[b"PROXY UNKNOWN\r\n"])), Some(511));
    assert_eq!(status(&host, send(2, server.port, &[])), Some(511));
    assert_eq!(status(&host, send(3, server.port, &[header])), None);
    let mut answer = String::new();
    send(2, plain_port, &[&[header, REQUEST.as_bytes()].concat()]).read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");

    let overlong = [b'P'; 200];
    for bad in [
        &b"PROXY TCP4 192.0.2.7\r\n"[..],
        b"PROXY TCP4 192.0.2.7 127.0.0.1 1 2\n",
        &overlong,
        b"\r\n\r\n\0\r\nQUIT\n\x31\x11\0\0",
    ] {
        assert_eq!(status(&host, send(2, server.port, &[bad])), None);
    }
    assert_has(&site.run("hosts --refused").ok(), &["PROXY protocol header is malformed", "give --proxy-protocol"]);
    site.run("bootstrap --manifest-dir manifests --proxy-protocol true").fails(2, &["not a network"]);
}

#[test]
fn a_request_that_begins_like_a_header_or_follows_an_empty_one_is_answered() {
    let site = Site::new();
    let plain_port = free_port();
    let _server = site.serve(&format!("--proxy-protocol 127.0.0.2 --insecure-port {plain_port}"));
    let local_header = |family: u8| [b"\r\n\r\n\0\r\nQUIT\n\x20".as_slice(), &[family, 0, 0]].concat();
    for (start, method, expected) in [
        (Vec::new(), "POST", 405),
        (Vec::new(), "PROPFIND", 405),
        (b"\r\n".to_vec(), "GET", 511),
        (local_header(0x00), "GET", 511),
        (local_header(0x11), "GET", 511),
        (local_header(0x21), "POST", 405),
    ] {
        let mut socket = connect([127, 0, 0, 2], plain_port).unwrap();
        socket.write_all(&start).unwrap();
        assert_eq!(
            exchange(&mut socket, &REQUEST.replace("GET", method)).unwrap().status,
            expected,
            "{start:?} {method}"
        );
    }
}

#[test]
fn a_hidden_address_is_anonymous_only_where_both_families_are() {
    for (networks, expected) in [("0.0.0.0/0", 511), ("::/0", 511), ("::/0,0.0.0.0/0", 200), ("true", 200)] {
        let site = Site::new();
        let server = site.serve(&format!("--proxy-protocol 127.0.0.2 --allow-anonymous={networks}"));
        let socket = connect([127, 0, 0, 2], server.port).unwrap();
        assert_eq!(status(&site.pool_pointer("worker"), socket), Some(expected), "{networks}");
    }
}

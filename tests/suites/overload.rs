//! Slow, silent and surplus clients.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use crate::peers::ignition::Host;
use crate::peers::needs;
use crate::support::client::{Pointer, Tls, accept, read_response};
use crate::support::manifests::{motd, noise};
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::wait_until;

fn with_descriptors(site: &Site, count: usize) -> Server {
    let mut command =
        site.command_after(&format!("ulimit -n {count}"), "bootstrap --manifest-dir manifests --advertise 127.0.0.1");
    Server::await_listening(site.spawn(&mut command))
}

/// Asks from another loopback address, and has room for little of the answer.
fn ask_without_reading(host: &Pointer) -> Tls {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(65_536).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 2], 0)).into()).unwrap();
    socket.connect(&SocketAddr::from(([127, 0, 0, 1], host.port)).into()).unwrap();
    let mut stream = host.secure(socket.into()).unwrap();
    stream.write_all(host.head("GET /config/master", &[&accept("3.5.0")]).as_bytes()).unwrap();
    stream
}

#[test]
fn a_real_host_boots_while_silent_clients_outnumber_the_descriptors() {
    needs!("ignition");
    let site = Site::new();
    let server = with_descriptors(&site, 200);
    let mut silent: Vec<_> = (0..300).map(|_| TcpStream::connect(("127.0.0.1", server.port)).unwrap()).collect();
    silent.iter_mut().step_by(2).for_each(|socket| drop(socket.write(b"\x16\x03")));
    assert_eq!(Host::boot(&site.pool_pointer("worker").text).read("/etc/motd"), "worker");
    assert!(server.metric("mcs_evicted_connections_total") > 0.0);
    server.wait_for_log("no room for more connections");
    site.put("worker", &motd("worker", "still publishing"));
    site.pool_pointer("worker").await_motd("still publishing");
}

#[test]
fn a_host_is_served_while_stalled_handshakes_outnumber_the_turns() {
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).unwrap();
    let site = Site::new();
    let server = site.serve("");
    let stall = |_| {
        let mut socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        socket.write_all(b"\x16\x03").map(|()| socket).unwrap()
    };
    let mut stalled = Vec::from_iter((0..850).map(stall));
    wait_until("them all to be accepted", || server.metric("mcs_open_connections") == 850.0);
    assert_eq!(site.pool_pointer("worker").motd().unwrap(), "worker");
    // It did not have to wait until they were closed.
    let last_with_a_turn = &mut stalled[760];
    last_with_a_turn.set_nonblocking(true).unwrap();
    assert_eq!(last_with_a_turn.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn it_serves_again_after_its_descriptors_ran_out() {
    let site = Site::new();
    let server = with_descriptors(&site, 48);
    let silent: Vec<_> = (0..60).map(|_| TcpStream::connect(("127.0.0.1", server.metrics_port)).unwrap()).collect();
    wait_until("the table to fill", || std::fs::read_dir(format!("/proc/{}/fd", server.id())).unwrap().count() >= 47);
    site.put("worker", &motd("worker", "after the flood"));
    site.pool_pointer("worker").await_motd("after the flood");
    drop(silent);
    assert_eq!(server.admin("/readyz").status, 200);
}

#[test]
fn surplus_readers_get_a_503_or_a_whole_body_and_keep_no_other_address_out() {
    let (site, large) = (Site::new(), noise(1, 5 << 20));
    site.put("master", &motd("master", &large));
    let _server = with_descriptors(&site, 144);
    let master = site.pool_pointer("master");
    let mut greedy: Vec<_> = (0..40).map(|_| ask_without_reading(&master)).collect();
    assert_eq!(site.pool_pointer("worker").motd().unwrap(), "worker");
    let responses: Vec<_> = greedy.iter_mut().map(|stream| read_response(stream, false).unwrap()).collect();
    let (served, refused): (Vec<_>, Vec<_>) = responses.iter().partition(|response| response.status == 200);
    assert!(
        served[0].file("/etc/motd") == Some(large) && served.iter().all(|response| response.body == served[0].body)
    );
    assert!(!refused.is_empty());
    for response in &refused {
        response.refused(503, "too many hosts");
    }
}

#[test]
fn the_handshake_the_headers_and_a_stalled_reader_each_have_a_deadline() {
    let site = Site::new();
    site.put("master", &motd("master", &noise(1, 5 << 20)));
    let server = site.serve("");
    let master = site.pool_pointer("master");
    let (mut silent, mut unfinished, _stalled) = (
        TcpStream::connect(("127.0.0.1", server.port)).unwrap(),
        master.connect().unwrap(),
        ask_without_reading(&master),
    );
    unfinished.write_all(b"GET /config/master HTTP/1.1\r\nHost: x").unwrap();
    assert_eq!(server.metric("mcs_open_connections"), 3.0);
    wait_until("the deadlines", || server.metric("mcs_open_connections") == 0.0);
    assert_eq!([silent.read(&mut [0]).unwrap_or(0), unfinished.read(&mut [0]).unwrap_or(0)], [0, 0]);
}

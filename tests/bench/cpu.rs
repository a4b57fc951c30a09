//! The server's processor time for one host, beside nginx's for the same bytes and key.

use rcgen::KeyPair;

use crate::Workload;
use crate::hosts::{Fingerprint, Go, Hosts, fingerprint};
use crate::measure::{against, cpu_seconds, median};
use crate::nginx::Nginx;
use crate::peers::issuer::Issuer;
use crate::support::server::Server;
use crate::support::site::Site;
use crate::support::{free_port, wait_until};

const ROUNDS: usize = 7;
const HOSTS_A_ROUND: usize = 3200;
const AT_ONCE: usize = 32;

struct Subject {
    process: u32,
    hosts: Hosts,
    body: Fingerprint,
}

impl Subject {
    fn milliseconds_a_host(&self) -> f64 {
        let before = cpu_seconds(self.process);
        let correct =
            self.hosts.boot(HOSTS_A_ROUND, AT_ONCE).iter().filter(|result| **result == Some(self.body)).count();
        assert_eq!(correct, HOSTS_A_ROUND, "some hosts did not get their config");
        (cpu_seconds(self.process) - before) * 1000.0 / correct as f64
    }
}

/// `query` says whether the body is compressed. `keys` is the folder of the server's `ca.crt`, `tls.crt` and `tls.key`.
fn compare(name: &str, site: &Site, ours: &Server, (pool, query): (&str, &str), keys: &str, target: f64) {
    let (pointer, port, path) = (site.pool_pointer(pool), free_port(), format!("/config/{pool}{query}"));
    let (body, ca) = (pointer.get(&path).body, site.read(&format!("{keys}/ca.crt")));
    let server = format!(
        "listen 127.0.0.1:{port} ssl; ssl_certificate {keys}/tls.crt; ssl_certificate_key {keys}/tls.key;
         ssl_protocols TLSv1.2 TLSv1.3; ssl_session_tickets off; ssl_session_cache off;"
    );
    let theirs = Nginx::start(site, &format!("config/{pool}"), &body, &server);
    wait_until("nginx", || pointer.at(port).try_send("GET /", &[]).is_ok());
    for go in [Go::Current, Go::Older] {
        let subjects = [(theirs.0.id(), port), (ours.id(), ours.port)].map(|(process, port)| Subject {
            process,
            hosts: Hosts::built_with(go, &pointer.at(port), &ca, &path),
            body: fingerprint(&body),
        });
        let group = subjects[0].hosts.group();
        assert_eq!(group, subjects[1].hosts.group());
        // In turns, so that a noisy moment falls on both alike.
        let rounds: Vec<_> = (0..ROUNDS).map(|_| subjects.each_ref().map(Subject::milliseconds_a_host)).collect();
        let [nginx, own] = [0, 1].map(|subject| median(rounds.iter().map(|round| round[subject])));
        let ratio = against(median(rounds.iter().map(|[nginx, own]| own / nginx)), target);
        println!("{name}, {} bytes, {group}: nginx {nginx:.3} ms, ours {own:.3} ms; ratio {ratio}", body.len());
    }
}

pub fn run(workload: &Workload) {
    let site = workload.site();
    compare("ECDSA, gzip", &site, &site.serve(""), (&workload.pool, "?compression=gzip"), "state/pki", 0.55);
    let (site, issuer) = (workload.site(), Issuer::new());
    issuer.issue_for(&site, 2100, &KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap());
    let server = site.serve("--cert tls.crt --key tls.key --ca ca.crt");
    compare("RSA 2048, plain", &site, &server, (&workload.pool, ""), ".", 0.72);
}

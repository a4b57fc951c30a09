//! The server's processor time for one host, beside nginx's for the same bytes and key.

use rcgen::KeyPair;

use crate::Workload;
use crate::hosts::{Fingerprint, Hosts, SPEC, fingerprint};
use crate::measure::{against, cpu_seconds, median};
use crate::nginx::Nginx;
use crate::peers::issuer::Issuer;
use crate::support::client::{Pointer, accept, gunzip};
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

fn nginx(site: &Site, port: u16, pool: &str, body: &[u8]) -> Nginx {
    let server = format!(
        "listen 127.0.0.1:{port} ssl; ssl_certificate tls.crt; ssl_certificate_key tls.key;
         ssl_protocols TLSv1.2 TLSv1.3; ssl_session_tickets off; ssl_session_cache off;"
    );
    Nginx::start(site, &format!("config/{pool}"), body, &server)
}

pub fn run(workload: &Workload) {
    let (pool, plain_site) = (&workload.pool, workload.site());
    let (defaults, path) = (plain_site.serve(""), format!("/config/{pool}"));
    let (pointer, packed_path) = (plain_site.pool_pointer(pool), format!("{path}?compression=gzip"));
    let [body, packed] = [&path, &packed_path].map(|path| pointer.send(&format!("GET {path}"), &[&accept(SPEC)]).body);
    assert!(gunzip(&packed) == body);
    println!(
        "pool {pool}: {} bytes, {} compressed; medians of {ROUNDS} rounds of {HOSTS_A_ROUND} hosts",
        body.len(),
        packed.len()
    );
    for (name, algorithm) in [("RSA 2048", &rcgen::PKCS_RSA_SHA256), ("ECDSA P-256", &rcgen::PKCS_ECDSA_P256_SHA256)] {
        let (site, issuer, port) = (workload.site(), Issuer::new(), free_port());
        issuer.issue_for(&site, 2100, &KeyPair::generate_for(algorithm).unwrap());
        let (ours, theirs) = (site.serve("--cert tls.crt --key tls.key --ca ca.crt"), nginx(&site, port, pool, &body));
        let static_file = Pointer::bare(&issuer.pem(), port, &path);
        wait_until("nginx", || static_file.try_send("GET /", &[]).is_ok());
        let subjects = [
            Subject {
                process: theirs.0.id(),
                hosts: Hosts::new(&static_file, &issuer.pem(), &path),
                body: fingerprint(&body),
            },
            Subject {
                process: ours.id(),
                hosts: Hosts::new(&site.pool_pointer(pool), &issuer.pem(), &path),
                body: fingerprint(&body),
            },
            Subject {
                process: defaults.id(),
                hosts: Hosts::new(&pointer, &plain_site.read("state/pki/ca.crt"), &packed_path),
                body: fingerprint(&packed),
            },
        ];
        // In turns, so that a noisy moment falls on all alike.
        let rounds: Vec<_> = (0..ROUNDS).map(|_| subjects.each_ref().map(Subject::milliseconds_a_host)).collect();
        let [nginx, same, default] = [0, 1, 2].map(|subject| median(rounds.iter().map(|round| round[subject])));
        println!("nginx, {name}: {nginx:.3} ms a host");
        println!("  ours, same bytes and key: {same:.3} ms; ratio {}", against(same / nginx, 0.95));
        println!("  ours, defaults: {default:.3} ms; ratio {}", against(default / nginx, 0.6));
    }
}

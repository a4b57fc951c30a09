//! HAProxy as an install runs it: TCP passed through, and `/healthz` checked over TLS.

use super::issuer::Issuer;
use crate::support::process::Process;
use crate::support::site::Site;

pub fn start(site: &Site, port: u16, backends: &[u16], server_options: &str) -> Process {
    let servers: String = backends.iter().map(|port| format!("  server s{port} 127.0.0.1:{port}\n")).collect();
    let config = format!(
        "global\n  maxconn 200\n  nbthread 1\ndefaults\n  mode tcp\n  timeout connect 5s\n  timeout client 30s\n  timeout server 30s\n  timeout check 5s\n\
         listen configs\n  bind 127.0.0.1:{port}\n  balance roundrobin\n  option httpchk GET /healthz\n  \
         default-server check check-ssl verify none inter 300ms fall 2 rise 2 {server_options}\n{servers}"
    );
    site.write("haproxy.cfg", config);
    site.spawn(&mut site.program(super::find("haproxy").unwrap(), "-db -f haproxy.cfg"))
}

/// Serves that `http://` URL over TLS at `ADDRESS:PORT`. The certificate is from a new CA, which it writes to `ca.crt`.
pub fn end_tls(site: &Site, listen: &str, url: &str) -> Process {
    Issuer::new().issue_named(site, listen.rsplit_once(':').unwrap().0);
    site.write("pair.pem", site.read("tls.crt") + &site.read("tls.key"));
    let backend = url.trim_start_matches("http://");
    let timeouts = "timeout connect 5s\n timeout client 30s\n timeout server 30s";
    site.write(
        "tls.cfg",
        format!("listen mirror\n {timeouts}\n bind {listen} ssl crt pair.pem\n server plain {backend}\n"),
    );
    site.spawn(&mut site.program(super::find("haproxy").unwrap(), "-db -f tls.cfg"))
}

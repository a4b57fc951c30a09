//! nginx with one static file, to compare with.

use crate::support::process::Process;
use crate::support::site::Site;

/// Its workers outlive a killed master, so it is asked to stop.
pub struct Nginx(pub Process);

impl Nginx {
    /// `server` is what goes in that block.
    pub fn start(site: &Site, path: &str, body: &[u8], server: &str) -> Self {
        site.write(&format!("www/{path}"), body);
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path scratch;"))
            .concat();
        // Only root can change its user, and this build's default group does not exist.
        let config = format!(
            "daemon off; user root; error_log stderr error; worker_processes auto; pid nginx.pid; events {{ worker_connections 1024; }}
             http {{ {scratch} access_log access.log; open_file_cache max=10; default_type application/json;
               server {{ root www; {server} }} }}"
        );
        site.write("nginx.conf", config);
        let flags = format!("-p {} -c nginx.conf -e stderr", site.root().display());
        Self(site.spawn(&mut site.program(std::env::var("MCS_BENCH_NGINX").unwrap(), &flags)))
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.0.terminate();
        self.0.finish();
    }
}

//! Input past a limit gets a quick refusal that names it, under a cap on memory and processor time.

use std::io::Write;

use serde_json::json;

use crate::support::manifests::{config, fcos, file};
use crate::support::process::Outcome;
use crate::support::server::Server;
use crate::support::site::Site;

const CAPS: &str = "ulimit -d 200000 && ulimit -t 20 && export TOKIO_WORKER_THREADS=2";

fn check(site: &Site) -> Outcome {
    site.spawn(&mut site.command_after(CAPS, "check manifests")).finish()
}

#[test]
fn a_file_over_64_mib_is_refused_unread() {
    let site = Site::new();
    std::fs::File::create(site.path("manifests/huge.yaml")).unwrap().set_len(8 << 30).unwrap();
    check(&site).fails(1, &["huge.yaml", "64 MiB"]);
}

#[test]
fn a_pool_that_inflates_past_256_mib_is_refused_without_holding_it() {
    let (site, mut gzip) = (Site::new(), flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    (0..100).for_each(|_| gzip.write_all(&vec![0; 1 << 20]).unwrap());
    let packed = gzip.finish().unwrap();
    for name in ["a", "b", "c"] {
        let mut bomb = file(&format!("/{name}"), &packed);
        bomb["contents"]["compression"] = json!("gzip");
        site.put(name, &config(name, "worker", &[bomb]));
    }
    check(&site).fails(1, &["256 MiB"]);
}

#[test]
fn deep_nesting_and_alias_bombs_are_refused() {
    let levels: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(",")))
        .collect();
    for (name, text, limit) in [
        ("deep.json", "[".repeat(100_000) + &"]".repeat(100_000), "64"),
        ("deep.yaml", "- ".repeat(100_000), "64"),
        ("aliases.yaml", format!("a0: &a0 [x]\n{levels}"), "alias"),
    ] {
        let site = Site::new();
        site.write(&format!("manifests/{name}"), text);
        check(&site).fails(1, &[name, limit]);
    }
}

#[test]
fn a_million_empty_rows_take_no_memory() {
    let site = Site::new();
    let empty_rows = ",,,,,,,,,\n".repeat(1_000_000);
    site.write("manifests/hosts.csv", format!("name,pool\na,worker\n{empty_rows}b,wroker\n"));
    check(&site).fails(1, &["hosts.csv:1000003", "the pool wroker is unknown"]);
}

#[test]
fn a_table_with_too_many_cells_is_refused_without_holding_them() {
    let site = Site::new();
    let headings = String::from_iter((0..998).map(|column| format!(",c{column}")));
    let cells = ",x".repeat(998);
    let rows = String::from_iter((0..5000).map(|row| format!("h{row},worker{cells}\n")));
    site.write("manifests/hosts.csv", format!("name,pool{headings}\n{rows}"));
    check(&site).fails(1, &["hosts.csv:4002", "limit of 4000000 cells"]);
}

#[test]
fn a_server_starts_beside_a_template_that_is_too_deep_or_too_large() {
    let doubled_list = format!("{{% set a = [name] %}}{}{{{{ a }}}}", "{% set a = [a, a] %}".repeat(40));
    for (text, limit) in [
        (format!("{{{{ 1{} }}}}", "+1".repeat(10_000)), "limit of 400 operators"),
        ("{{ [[1]] | tojson(indent=9999999999) }}".to_owned(), "limit of 8 MiB"),
        (doubled_list, "limit of 8 MiB"),
    ] {
        let site = Site::new();
        let template = fcos(&format!("storage: {{files: [{{path: /etc/a, contents: {{inline: '{text}'}}}}]}}"));
        site.write("manifests/hosts.csv", "name,pool\na,worker\n");
        site.write("manifests/common/a.host.bu", template);
        let server = Server::await_listening(
            site.spawn(&mut site.command_after(CAPS, "bootstrap --manifest-dir manifests --advertise 127.0.0.1")),
        );
        server.wait_for_log(limit);
        assert_eq!(site.pool_pointer("worker").send("GET /config/worker", &[]).status, 200);
    }
}

#[test]
fn request_headers_may_have_16_kib() {
    let site = Site::new();
    let _server = Server::await_listening(
        site.spawn(&mut site.command_after(CAPS, "bootstrap --manifest-dir manifests --advertise 127.0.0.1")),
    );
    let host = site.pool_pointer("worker");
    let padded = |total: usize| {
        let padding = total - host.head("GET /config/worker", &["X-Padding: "]).len();
        host.send("GET /config/worker", &[&format!("X-Padding: {}", "x".repeat(padding))])
    };
    assert_eq!(padded(16 << 10).status, 200);
    for total in [(16 << 10) + 1, 1 << 20] {
        padded(total).refused(431, "16 KiB");
    }
}

//! Thousands of hosts in `hosts.csv`, with one template.

use std::time::Instant;

use crate::Workload;
use crate::measure::{against, median, megabytes};
use crate::start::{let_settle, to_first_config};
use crate::support::manifests::{fcos, noise};
use crate::support::site::Site;

const ROUNDS: usize = 5;

/// About 2 KB: a host name, a static address, a secret, a unit, and two files of settings.
fn template(edition: &str) -> String {
    let settings = |seed: u64| -> String {
        (0..9).map(|line| format!("\n          key{line} = {}", noise(seed * 9 + line, 44))).collect()
    };
    fcos(&format!(
        r#"storage:
  files:
    - path: /etc/hostname
      contents:
        inline: "{{{{ name }}}}"
    - path: /etc/edition
      contents:
        inline: "{edition} {{{{ ip }}}}"
    - path: /etc/NetworkManager/system-connections/static.nmconnection
      mode: 0600
      contents:
        inline: |
          [ethernet]
          mac-address={{{{ mac }}}}
          [ipv4]
          method=manual
          address1={{{{ ip }}}}/16,{{{{ gateway | default('10.0.0.1') }}}}
    - path: /etc/kubernetes/join-token
      contents:
        source: secret://join/token
    - path: /etc/app/one.conf
      contents:
        inline: |
          rack = {{{{ rack }}}}{}
    - path: /etc/app/two.conf
      contents:
        inline: |
          node = {{{{ name }}}}{}
systemd:
  units:
    - name: app.service
      enabled: true
      contents: |
        [Service]
        ExecStart=/usr/bin/app --name={{{{ name }}}}
        [Install]
        WantedBy=multi-user.target"#,
        settings(1),
        settings(2),
    ))
}

fn table(count: u32, pool: &str, first_ip: &str) -> String {
    let row = |index: u32| {
        let ip = if index == 0 { first_ip.to_owned() } else { format!("10.0.{}.{}", index / 250, index % 250) };
        format!("node-{index},{pool},525400{index:06x},{ip},rack-{}\n", index / 40)
    };
    "name,pool,mac,ip,rack\n".to_owned() + &(0..count).map(row).collect::<String>()
}

pub fn write_fleet(site: &Site, count: u32, pool: &str) {
    site.write("manifests/hosts.csv", table(count, pool, "first"));
    site.write("manifests/common/bench.host.bu", template("first"));
    site.write("secrets/join/token", "first");
}

pub fn run(workload: &Workload) {
    for count in [1000, 10_000] {
        let (site, pool) = (workload.site(), &workload.pool);
        write_fleet(&site, count, pool);
        let start = |round: usize| {
            let _ = std::fs::rename(site.path("state"), site.path(&format!("used-{round}")));
            let_settle();
            let (server, seconds) = to_first_config(&site, pool, "--secrets-dir secrets");
            assert_eq!(site.status()["overlays"], count);
            (seconds, megabytes(server.id(), "VmHWM"))
        };
        let (seconds, peaks): (Vec<_>, Vec<_>) = (0..ROUNDS).map(start).unzip();
        println!("{count} hosts, a template of {} bytes", template("first").len());
        println!("  seconds to a 200: {}; peak MB: {}", against(median(seconds), 2.0), against(median(peaks), 120.0));
        let (server, seconds) = to_first_config(&site, pool, "--secrets-dir secrets");
        println!("  restart: {seconds:.2} s, {:.0} MB", megabytes(server.id(), "VmHWM"));
        edits(&site, count, pool);
        println!("  peak after those: {:.0} MB", megabytes(server.id(), "VmHWM"));
    }
}

fn edits(site: &Site, count: u32, pool: &str) {
    let host = site.mint("--host node-0");
    let time = |what: &str, file: &str, path: &str, edit: &dyn Fn(&str) -> [String; 2]| {
        let round = |round: usize| {
            let [contents, expected] = edit(&round.to_string());
            let_settle();
            let started = Instant::now();
            site.write(file, contents);
            host.await_in_overlay(path, &expected);
            started.elapsed().as_secs_f64()
        };
        println!("  an edit of {what} is served in {:.2} s", median((0..ROUNDS).map(round)));
    };
    time("the template", "manifests/common/bench.host.bu", "/etc/edition", &|new| {
        [template(new), format!("{new} first")]
    });
    let last = ROUNDS - 1;
    time("a row", "manifests/hosts.csv", "/etc/edition", &|new| [table(count, pool, new), format!("{last} {new}")]);
    time("the secret", "secrets/join/token", "/etc/kubernetes/join-token", &|new| [new, new].map(String::from));
}

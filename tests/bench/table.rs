//! Thousands of hosts in `hosts.csv`, with one template.

use crate::support::manifests::{fcos, noise};
use crate::support::site::Site;

/// About 2 KB: a host name, a static address, a secret, a unit, and two files of settings.
pub fn template(edition: &str) -> String {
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

pub fn table(count: u32, pool: &str, first_ip: &str) -> String {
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

//! Writes the files of an install: the bootstrap host's, the cluster's, each host's pointer, and Terraform's variables.

mod bootstrap_host;
mod folder;
mod install;
mod kubernetes;
mod manifests;
mod pointers;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use mcs_config::CONTROL_PLANE_POOL;
use serde_json::json;

pub use install::{ClusterInstall, InstallFlags};
pub use pointers::{Installed, installed};

use crate::pki::{KeyDir, Keys, Placement};
use crate::platform::files;
use folder::{File, Files, OutputFolder};

const BOOTSTRAP_IGNITION: &str = "bootstrap.ign";

pub struct Written {
    /// The text of each Ignition config, by file name.
    pub ignition: BTreeMap<String, String>,
    pub remarks: Vec<String>,
}

/// Writes the assets. The same input and state give the same bytes, or Terraform would replace hosts.
pub fn write(install: &ClusterInstall, dest_dir: &Path) -> Result<Written> {
    let for_bootstrap = manifests::for_bootstrap(install)?;
    let state = install.flags.state.resolve()?;
    let folder = OutputFolder::open(dest_dir)?;
    let key_dir = KeyDir::of(&state);
    folder.ensure_ca_is(&key_dir.read()?.shared())?;
    state.create()?;
    let keys = key_dir.update(|keys| provide_keys(install, &key_dir, keys))?;
    let mut remarks = install.remarks();
    let mut ignition = pointers::issue(install, &state, &keys, &mut remarks)?;
    let for_cluster = manifests::for_cluster(install, &keys, &for_bootstrap);
    let key_files = keys.to_files().with_revoked(&key_dir.revoked()?);
    let bootstrap_ignition = bootstrap_host::ignition(install, &key_files, &for_bootstrap, &for_cluster)?;
    ignition.insert(BOOTSTRAP_IGNITION.to_owned(), bootstrap_ignition);

    state.leave_to_owner()?;

    let mut files = Files::new();
    files.extend(for_bootstrap.into_iter().map(|(name, file)| (format!("bootstrap/manifests/{name}"), file)));
    files.extend(for_cluster.into_iter().map(|(name, file)| (format!("manifests/{name}"), file)));
    let (runner_name, runner) = bootstrap_host::runner(install);
    files.insert(format!("bootstrap/{runner_name}"), File::public(runner));
    files.extend(ignition.iter().map(|(name, text)| (name.clone(), File::secret(text.clone()))));
    files.insert("terraform.tfvars.json".to_owned(), File::secret(terraform_variables(install, &ignition)?));
    for (name, text) in &ignition {
        if std::fs::read(dest_dir.join(name)).is_ok_and(|old| old != text.as_bytes()) {
            remarks.push(format!("{name} differs from the last run, so Terraform will replace the hosts that use it"));
        }
    }
    files::create_private_dir(dest_dir)?;
    folder.fill(&keys.trust()?.unwrap_or_default(), &files)?;
    Ok(Written { ignition, remarks })
}

fn provide_keys(install: &ClusterInstall, dir: &KeyDir, keys: &mut Keys) -> Result<Keys> {
    anyhow::ensure!(
        keys.provider.is_none() && !keys.is_replica,
        "this state has no CA key of its own; give `assets` another --state-dir"
    );
    dir.create_missing(keys, true)?;
    keys.ca.newest()?;
    keys.host_files = install.flags.pki == Placement::HostFiles;
    keys.advertised.clone_from(&install.flags.advertise);
    // Whatever a server noted here of its own address or certificate is not the install's.
    keys.address = None;
    keys.given_ca = None;
    Ok(Keys { host_files: keys.host_files, ..keys.shared() })
}

fn terraform_variables(install: &ClusterInstall, ignition: &BTreeMap<String, String>) -> Result<String> {
    let config_of = |name: &str| ignition.get(&format!("{name}.ign"));
    let masters = Vec::from_iter(install.control_plane_hosts().iter().filter_map(|host| config_of(host)));
    let hosts =
        BTreeMap::from_iter(install.snapshot.hosts().filter_map(|host| Some((&host.name, config_of(&host.name)?))));
    let mut variables = json!({"ignition_bootstrap": config_of("bootstrap"), "ignition_masters": masters});
    if !hosts.is_empty() {
        variables["ignition_hosts"] = json!(hosts);
    }
    for pool in [CONTROL_PLANE_POOL, "worker"] {
        if let Some(pointer) = config_of(pool) {
            variables[format!("ignition_{pool}")] = pointer.as_str().into();
        }
    }
    Ok(serde_json::to_string_pretty(&variables)? + "\n")
}

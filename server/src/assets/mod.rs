//! The files of an install: the bootstrap host's, the cluster's, each host's pointer, and Terraform's variables.

mod bootstrap_host;
mod folder;
mod install;
mod kubernetes;
mod manifests;
mod pointers;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

pub use install::{Install, InstallFlags};
pub use pointers::installed;

use crate::pki::keyring::{ADDRESS, CA_CERT, GIVEN_CA, HOST_FILES, REVOKED, SHARED};
use crate::pki::{Home, Keyring, Placement};
use crate::publish::host_files::CONTROL_PLANE_POOL;
use crate::{clock, disk};
use folder::{File, Files, Folder};

const BOOTSTRAP_IGNITION: &str = "bootstrap.ign";

pub struct Written {
    /// By file name.
    pub ignition: BTreeMap<String, String>,
    pub remarks: Vec<String>,
}

/// The same input and state give the same bytes, or Terraform would replace hosts.
pub fn write(install: &Install, dest_dir: &Path) -> Result<Written> {
    let (state, folder) = (install.flags.state.resolve()?, Folder::open(dest_dir)?);
    folder.ensure_ca_is(&Home::of(&state).read()?.only(&SHARED))?;
    state.create()?;
    let keyring = Home::of(&state).update(|keyring| provide_keys(install, keyring))?;
    let mut remarks = install.remarks();
    let mut ignition = pointers::all(install, &state, &keyring, &mut remarks)?;
    let (for_bootstrap, for_cluster) = (manifests::for_bootstrap(install), manifests::for_cluster(install, &keyring));
    ignition.insert(
        BOOTSTRAP_IGNITION.to_owned(),
        bootstrap_host::ignition(install, &keyring, &for_bootstrap, &for_cluster)?,
    );

    state.leave_to_owner()?;

    let mut files = Files::new();
    files.extend(for_bootstrap.into_iter().map(|(name, file)| (format!("bootstrap/manifests/{name}"), file)));
    files.extend(for_cluster.into_iter().map(|(name, file)| (format!("manifests/{name}"), file)));
    let (runner_name, runner) = bootstrap_host::runner(install);
    files.insert(format!("bootstrap/{runner_name}"), File::public(runner));
    files.extend(ignition.iter().map(|(name, text)| (name.clone(), File::secret(text.clone()))));
    files.insert("terraform.tfvars.json".to_owned(), File::secret(terraform_variables(install, &ignition)?));
    let changed = ignition
        .iter()
        .filter(|(name, text)| std::fs::read(dest_dir.join(name)).is_ok_and(|old| old != text.as_bytes()));
    remarks.extend(
        changed.map(|(name, _)| {
            format!("{name} differs from the last run, so Terraform will replace the hosts that use it")
        }),
    );
    disk::create_private_dir(dest_dir)?;
    folder.fill(&keyring.trust()?.unwrap_or_default(), &files)?;
    Ok(Written { ignition, remarks })
}

fn provide_keys(install: &Install, keyring: &mut Keyring) -> Result<Keyring> {
    anyhow::ensure!(
        keyring.provider().is_none() && (!keyring.has(CA_CERT) || keyring.newest_ca().is_ok()),
        "this state has no CA key of its own; give `assets` another --state-dir"
    );
    keyring.ensure_ca(clock::now())?;
    keyring.ensure_token_key()?;
    keyring.put(HOST_FILES, (install.flags.pki == Placement::HostFiles).then(Vec::new));
    keyring.set_advertised(&install.flags.advertise);
    // Whatever a server noted here of its own address or certificate does not hold for the install.
    keyring.mirror(&Keyring::default(), &[ADDRESS, GIVEN_CA]);
    Ok(keyring.only(&[&SHARED[..], &[HOST_FILES, REVOKED]].concat()))
}

fn terraform_variables(install: &Install, ignition: &BTreeMap<String, String>) -> Result<String> {
    let of = |name: &str| ignition.get(&format!("{name}.ign"));
    let masters = Vec::from_iter(install.control_plane_hosts().filter_map(|host| of(&host)));
    let mut variables = json!({"ignition_bootstrap": of("bootstrap"), "ignition_masters": masters});
    for pool in [CONTROL_PLANE_POOL, "worker"] {
        if let Some(pointer) = of(pool) {
            variables[format!("ignition_{pool}")] = pointer.as_str().into();
        }
    }
    Ok(serde_json::to_string_pretty(&variables)? + "\n")
}

//! `render`: writes what `bootstrap --server-basedir` reads, as OpenShift's controller would.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mcs_config::{Object, Purpose, to_yaml};
use serde_json::Value;

use super::offline;
use super::output::{self, OutputFlag};
use crate::platform::files;
use crate::publish::desired;
use crate::source::directory::{FilesDirFlag, read_snapshot};

#[derive(clap::Args)]
pub struct Args {
    /// The manifests to render
    #[arg(long, value_name = "DIR")]
    manifest_dir: PathBuf,

    #[command(flatten)]
    files: FilesDirFlag,

    /// Where machine-configs/, machine-pools/ and controller-config/ are written
    #[arg(long, value_name = "DIR")]
    dest_dir: PathBuf,

    #[command(flatten)]
    output: OutputFlag,
}

pub fn run(args: &Args) -> Result<()> {
    offline::ensure_apart(
        &args.manifest_dir,
        &args.dest_dir,
        &["machine-configs", "machine-pools", "controller-config", "api-server"],
    )?;
    let snapshot = offline::read_pools(&args.manifest_dir, &args.files)?;
    let renders = mcs_config::render(&snapshot, Purpose::Offline);
    let [configs, pools] = ["machine-configs", "machine-pools"].map(|folder| args.dest_dir.join(folder));
    let earlier = [&configs, &pools].map(|dir| read_snapshot(dir, None));
    let mut desired = desired(&snapshot, &renders, |name| earlier[0].rendered(name)?.ok());
    let errors = desired.values().filter_map(|render| render.as_ref().err()).flatten();
    offline::report(&mcs_config::distinct(renders.findings.iter().chain(errors)))?;

    let (mut files, mut pool_files, mut names) = (Vec::new(), Vec::new(), BTreeMap::new());
    for pool in snapshot.pools() {
        let Some(Ok(rendered)) = desired.remove(&pool.name) else { continue };
        files.push((yaml_in(&configs, rendered.name()), rendered.object().clone()));
        pool_files.push((yaml_in(&pools, &pool.name), mcs_config::rendered_pool(pool, &rendered)));
        names.insert(pool.name.as_str(), rendered.name().to_owned());
    }
    for object in snapshot.objects() {
        let path = match object.kind.as_str() {
            "ControllerConfig" => args.dest_dir.join("controller-config/machine-config-controller.yaml"),
            "APIServer" => args.dest_dir.join("api-server/api-server.yaml"),
            _ if is_for_hosts(object) && snapshot.is_in_force(object) => yaml_in(&configs, &object.name),
            _ => continue,
        };
        // Only part of a set is written.
        files.push((
            path,
            if object.set().is_some() { mcs_config::as_manifest(&object.value) } else { object.value.clone() },
        ));
    }
    // No object can have this name.
    let hosts = yaml_in(&configs, "_hosts");
    match Vec::from_iter(snapshot.hosts().map(|host| mcs_config::as_manifest(&host.to_manifest()))) {
        none if none.is_empty() => if hosts.exists() { files::remove(&hosts) } else { Ok(()) }?,
        items => files.push((hosts, serde_json::json!({"apiVersion": "v1", "kind": "List", "items": items}))),
    }
    // Pools go last, so that a server that follows the directory never finds one without its config.
    files.extend(pool_files);
    files.iter().try_for_each(|(path, object)| write(path, object))?;
    let written: std::collections::HashSet<_> = files.iter().map(|(path, _)| path.as_path()).collect();
    for object in earlier.iter().flat_map(|snapshot| snapshot.objects()) {
        let (ours, served) = (
            [&pools, &configs].map(|dir| yaml_in(dir, &object.name)),
            object.kind == "MachineConfigPool" || is_for_hosts(object),
        );
        if let Some(path) =
            ours.iter().find(|path| served && **path == Path::new(&*object.file) && !written.contains(path.as_path()))
        {
            files::remove(path)?;
        }
    }
    if snapshot.controller_config().is_none() {
        output::note(
            "warning: the manifests have no ControllerConfig, which --server-basedir requires; --manifest-dir serves \
             them as they are",
        );
    }
    args.output.show(&names, |names| {
        output::table(["POOL", "RENDERED"], names.iter().map(|(pool, name)| [(*pool).to_owned(), name.clone()]))
    })
}

/// A server renders these itself.
fn is_for_hosts(object: &Object) -> bool {
    object.overlay_host().is_some() || object.is_template()
}

fn yaml_in(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("{name}.yaml"))
}

fn write(path: &Path, object: &Value) -> Result<()> {
    path.parent().map_or(Ok(()), files::create_private_dir)?;
    files::write_if_changed(path, to_yaml(object).as_bytes(), files::SECRET).map(drop)
}

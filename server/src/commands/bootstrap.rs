//! `bootstrap`: serves from a directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mcs_config::Spec;

use super::output;
use crate::flags::ServerFlags;
use crate::handoff::{self, HandoffFlags};
use crate::http::TlsProfile;
use crate::instance::{Instance, Mode};
use crate::pki::keyring::{CA_CERT, GIVEN_CA};
use crate::pki::{Address, KeySource};
use crate::pointer::{Scribe, Standing};
use crate::publish::PoolFilter;
use crate::server::{Plan, Server};
use crate::source::{self, Directory, Follower, Layout};

const UPSTREAM_BASEDIR: &str = "/etc/mcs/bootstrap";
const UPSTREAM_KUBECONFIG: &str = "/etc/kubernetes/kubeconfig";
/// A worker may boot long after the bootstrap credential has expired, so it waits for the cluster's.
const BOOTSTRAP_POOLS: [&str; 2] = ["master", "arbiter"];
const POOLS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Render and serve the manifests in this directory
    #[arg(long, env = "MCS_MANIFEST_DIR", value_name = "DIR", conflicts_with = "server_basedir")]
    manifest_dir: Option<PathBuf>,

    /// Serve what `render` or OpenShift's controller wrote here [default: /etc/mcs/bootstrap]
    #[arg(long, env = "MCS_SERVER_BASEDIR", value_name = "DIR")]
    server_basedir: Option<PathBuf>,

    /// Give hosts this kubeconfig [default: /etc/kubernetes/kubeconfig; with --manifest-dir, none]
    #[arg(long, env = "MCS_BOOTSTRAP_KUBECONFIG", value_name = "FILE")]
    bootstrap_kubeconfig: Option<PathBuf>,

    /// Give hosts a registry's CA, from a file relative to the served directory; repeatable
    #[arg(long, env = "MCS_BOOTSTRAP_CERTS", value_name = "REGISTRY=FILE", value_delimiter = ',')]
    #[arg(value_parser = parse_registry_cert)]
    bootstrap_certs: Vec<(String, PathBuf)>,

    /// The pools to serve, or all [default: all; master,arbiter when a kubeconfig is handed out]
    #[arg(long, env = "MCS_POOLS", value_name = "LIST")]
    pools: Option<PoolFilter>,

    #[command(flatten)]
    pub server: ServerFlags,

    #[command(flatten)]
    handoff: HandoffFlags,
}

fn parse_registry_cert(text: &str) -> Result<(String, PathBuf), &'static str> {
    let names_a_folder = |registry: &str| {
        registry.split('/').all(|part| !matches!(part, "" | "." | "..")) && !registry.contains(char::is_control)
    };
    let pair = text.split_once('=').filter(|(registry, file)| names_a_folder(registry) && !file.is_empty());
    pair.map(|(registry, file)| (registry.to_owned(), file.into())).ok_or("expected REGISTRY=FILE")
}

impl Args {
    fn directory(&self) -> Result<Directory> {
        let (layout, path) = match &self.manifest_dir {
            Some(path) => (Layout::Manifests, path.as_path()),
            None => (Layout::Rendered, self.server_basedir.as_deref().unwrap_or(Path::new(UPSTREAM_BASEDIR))),
        };
        let path: PathBuf = std::path::absolute(path)?.components().collect();
        // Upstream takes even an absolute path as relative to its base directory.
        let locate =
            |file: &Path| path.join(file.strip_prefix("/").ok().filter(|_| layout == Layout::Rendered).unwrap_or(file));
        Ok(Directory {
            kubeconfig: self
                .bootstrap_kubeconfig
                .clone()
                .or_else(|| (layout == Layout::Rendered).then(|| UPSTREAM_KUBECONFIG.into())),
            registry_certs: self
                .bootstrap_certs
                .iter()
                .map(|(registry, file)| (registry.clone(), locate(file)))
                .collect(),
            layout,
            path,
        })
    }

    fn plan(&self, directory: &Directory) -> Result<Plan> {
        let (flags, stands_in) = (&self.server, directory.layout == Layout::Rendered);
        let api_server = stands_in.then(|| source::read_api_server(&directory.path)).transpose()?.flatten();
        let narrowed =
            directory.kubeconfig.is_some().then(|| PoolFilter::Only(BOOTSTRAP_POOLS.map(str::to_owned).into()));
        Ok(Plan {
            mode: Mode::Bootstrap,
            source: directory.path.to_string_lossy().into_owned(),
            filter: self.pools.clone().or(narrowed).unwrap_or_default(),
            keys: flags.pki_dir.clone().map_or(KeySource::Own, KeySource::Provided),
            given: flags.given(stands_in)?,
            profile: TlsProfile::choose(
                flags.tls_min_version.as_deref(),
                &flags.tls_cipher_suites,
                api_server.as_ref(),
            )?,
            extra_names: Vec::new(),
        })
    }
}

pub async fn run(args: Args) -> Result<()> {
    let directory = args.directory()?;
    let server = Server::start(&args.server, args.plan(&directory)?).with_context(|| {
        match (&args.manifest_dir, &args.server_basedir) {
            (None, None) => {
                "cannot start with upstream's default paths; to serve your own manifests, give --manifest-dir"
            }
            _ => "cannot start",
        }
    })?;
    let instance = server.instance.clone();
    follow(directory, instance.clone()).await?;
    if instance.stop.is_cancelled() {
        return Ok(());
    }
    let has_work = instance.publisher.catalog().has_pools() || instance.handoff.is_closed();
    ensure!(has_work, "there is nothing good to serve from {}; the errors above say why", instance.publisher.source());
    let scribe = Scribe::default();
    let write_pointers = move |instance: &Instance, count: usize| {
        let pools = instance.publisher.catalog().pools().take(count).map(|(pool, _)| pool.to_owned()).collect();
        instance.chores.report("pointers", scribe.write(&instance.state, &instance.keeper.current().keyring, pools));
    };
    // Hosts do not wait for thousands of files: those that the summary does not name are written while serving.
    write_pointers(&instance, POOLS_SHOWN);
    if !instance.handoff.is_closed() {
        // A closed standard output is no reason to keep hosts waiting.
        let _ = output::text(summary(&server, &args.server)?);
    }
    if let Some(kubeconfig) = args.handoff.handoff_kubeconfig.clone() {
        tokio::spawn(handoff::Handoff::new(instance, args.handoff, kubeconfig)?.run());
    } else if !instance.handoff.is_closed() {
        // An unfinished hand-off that nobody asks for any more would show as stuck for ever.
        instance.chores.report("hand-off", instance.handoff.reset());
    }
    server.serve(move |instance| write_pointers(instance, usize::MAX)).await
}

/// Returns after the first look. One thread does every render, so each reuses the memory of the last.
async fn follow(directory: Directory, instance: Arc<Instance>) -> Result<()> {
    let mut follower = Follower::new(directory, &instance.publisher)?;
    let (settled, first_look) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        follower.settle(&instance.publisher, &instance.stop);
        let _ = settled.send(());
        follower.follow(&instance.publisher, &instance.stop);
    })?;
    Ok(first_look.await?)
}

fn summary(server: &Server, flags: &ServerFlags) -> Result<String> {
    let (instance, catalog) = (&server.instance, server.instance.publisher.catalog());
    let keyring = &instance.keeper.current().keyring;
    let address = keyring.pointer_address()?.context("no name is advertised")?;
    let pointer = |pool| Standing::of(&instance.state, pool).pointer.display().to_string();
    let rows = catalog
        .pools()
        .take(POOLS_SHOWN)
        .map(|(pool, entry)| [pool.to_owned(), entry.served.name.clone(), pointer(pool)]);
    let mut text = format!("Serving on https://{address}\n\n{}", output::table(["POOL", "RENDERED", "POINTER"], rows));
    if catalog.pools().count() > POOLS_SHOWN {
        text += "`status` lists the other pools.\n";
    }
    let ca = match keyring.trust()? {
        None => {
            text += "\nThe pointers hold no CA, so hosts must already trust the issuer of --cert; --ca adds one.\n";
            String::new()
        }
        Some(_) if keyring.has(GIVEN_CA) => {
            format!(" --cacert {}", quoted(&instance.state.pki().join(GIVEN_CA).to_string_lossy()))
        }
        Some(_) => format!(
            " --cacert {}",
            quoted(&keyring.provider().unwrap_or(instance.state.pki()).join(CA_CERT).to_string_lossy())
        ),
    };
    let (pool, _) = catalog.pools().take(POOLS_SHOWN).last().context("no pool is served")?;
    let near = flags.listen.filter(|ip| !ip.is_unspecified()).map_or("127.0.0.1".to_owned(), |ip| ip.to_string());
    let words = [
        format!("::{}", Address { host: near, port: Some(server.port) }),
        format!("@{}", Standing::of(&instance.state, pool).header.display()),
        format!("Accept: application/vnd.coreos.ignition+json;version={}", Spec::V3_6),
        format!("https://{address}/config/{pool}"),
    ];
    let [near, token, accept, url] = words.map(|word| quoted(&word));
    Ok(text
        + &format!(
            "\nFetch one as a host would:\n  curl --noproxy '*'{ca} --connect-to {near} -H {token} -H {accept} {url}\n"
        ))
}

/// As one word of a shell's.
fn quoted(word: &str) -> String {
    let plain = word.chars().all(|letter| letter.is_ascii_alphanumeric() || "@:/._-".contains(letter));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

//! `start`: serves from a cluster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use url::Url;

use crate::cluster::{Cluster, HostCredential, Replica, Standalone, Webhook};
use crate::flags::{ServerFlags, Usage, WEBHOOK_PORT, parse_https_url};
use crate::http::{self, TlsProfile};
use crate::instance::Mode;
use crate::names;
use crate::pki::{KeySource, Placement};
use crate::publish::PoolFilter;
use crate::server::{Plan, Server};

const UPSTREAM_TOKEN_DIR: &str = "/etc/mcs/bootstrap-token";

#[derive(clap::Args)]
pub struct Args {
    /// The cluster to serve from [default: the pod's own]
    #[arg(long, env = "MCS_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The API server's URL in the kubeconfig that hosts get
    #[arg(long, env = "MCS_APISERVER_URL", value_name = "URL", required_unless_present = "standalone")]
    #[arg(value_parser = |text: &str| parse_https_url(text).map(|_| text.to_owned()))]
    apiserver_url: Option<String>,

    /// Holds the `token` and `ca.crt` of that kubeconfig [default: /etc/mcs/bootstrap-token; with --standalone, hosts get none]
    #[arg(long, env = "MCS_BOOTSTRAP_TOKEN_DIR", value_name = "DIR", requires = "apiserver_url")]
    bootstrap_token_dir: Option<PathBuf>,

    /// Holds the revocations, the Secret and the Lease [default: openshift-machine-config-operator; with --standalone,
    /// machine-config-server]
    #[arg(long, env = "MCS_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,

    /// Also do the operator's part: render, keep the keys and run the webhook
    #[arg(long, env = "MCS_STANDALONE", value_parser = BoolishValueParser::new())]
    standalone: bool,

    /// Wait for the Secret with the keys, and never create a new one
    #[arg(long, env = "MCS_NO_NEW_PKI", value_parser = BoolishValueParser::new(), requires = "standalone")]
    no_new_pki: bool,

    /// The webhook's HTTPS port; 0 picks a free one
    #[arg(long, env = "MCS_WEBHOOK_PORT", value_name = "PORT", default_value_t = WEBHOOK_PORT, requires = "standalone")]
    webhook_port: u16,

    /// Where the API server calls the webhook [default: its Service]
    #[arg(long, env = "MCS_WEBHOOK_URL", value_name = "URL", value_parser = parse_https_url, requires = "standalone")]
    webhook_url: Option<Url>,

    #[command(flatten)]
    pub server: ServerFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let flags = &args.server;
    if flags.pki == Some(Placement::HostFiles) && flags.pki_dir.is_none() {
        return Err(Usage("--pki host-files needs --pki-dir, where this host received the keys").into());
    }
    let (mode, keys, namespace) = match args.standalone {
        true => (Mode::Standalone, KeySource::Cluster, names::NAMESPACE),
        false => (Mode::ReadOnly, KeySource::Own, names::OPENSHIFT_NAMESPACE),
    };
    let (namespace, given) = (args.namespace.as_deref().unwrap_or(namespace), flags.given(!args.standalone)?);
    let cluster = Cluster::connect(args.kubeconfig.as_deref(), namespace).await?;
    let plan = Plan {
        mode,
        source: cluster.url().to_owned(),
        filter: PoolFilter::All,
        keys: flags.pki_dir.clone().map_or(keys, KeySource::Provided),
        given,
        profile: TlsProfile::choose(flags.tls_min_version.as_deref(), &flags.tls_cipher_suites, None)?,
        extra_names: Vec::from_iter(args.standalone.then(|| Webhook::host(args.webhook_url.as_ref(), namespace))),
    };
    let server = Server::start(flags, plan).context("cannot start")?;
    let token_dir = args.bootstrap_token_dir.or_else(|| (!args.standalone).then(|| UPSTREAM_TOKEN_DIR.into()));
    let credential =
        args.apiserver_url.zip(token_dir).map(|(apiserver_url, token_dir)| HostCredential { apiserver_url, token_dir });
    let listener =
        args.standalone.then(|| http::bind(flags.listen, args.webhook_port, "--webhook-port")).transpose()?;
    let standalone = listener.map(|listener| Standalone {
        webhook: Webhook { listener, url: args.webhook_url },
        keys_in_secret: flags.pki_dir.is_none(),
        may_create_keys: !args.no_new_pki,
        advertise: flags.advertise.iter().map(|name| name.clone().or_port(server.port)).collect(),
    });
    let replica = Replica::start(cluster, server.instance.clone(), credential);
    let operating = standalone.map(|standalone| tokio::spawn(standalone.run(replica.clone())));
    replica.first_look().await;
    server.serve(|_| {}).await?;
    match operating {
        Some(task) => task.await?,
        None => Ok(()),
    }
}

//! Turns a kubeconfig into a client's settings.
//!
//! kube's own loader proxies loopback, and fails on a `NO_PROXY` that kubectl takes, such as one with an empty item.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Config;
use kube::config::Kubeconfig;
use url::Url;

use crate::pki::parse_certificates;
use crate::platform::files;
use crate::platform::proxy::proxy_for;

pub fn of_pod(url: Option<&str>) -> Result<Config> {
    let mut config = Config::incluster().context("this is not a pod with a service account: give --kubeconfig")?;
    if let Some(url) = url {
        config.cluster_url = url.parse().context("--apiserver-url")?;
    }
    Ok(config)
}

pub fn read(path: &Path) -> Result<Config> {
    let place = path.display();
    ensure!(
        path.try_exists().with_context(|| format!("cannot read {place}"))?,
        "the kubeconfig {place} does not exist"
    );
    // The parser's own error quotes the file, which holds credentials.
    let kubeconfig = Kubeconfig::read_from(path).map_err(|_| anyhow!("{place} cannot be read as a kubeconfig"))?;
    current_context(kubeconfig).with_context(|| format!("cannot use the kubeconfig {place}"))
}

fn current_context(kubeconfig: Kubeconfig) -> Result<Config> {
    let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
    let context = contexts.into_iter().find(|context| Some(&context.name) == current_context.as_ref());
    let context = context.and_then(|named| named.context).context("its current-context names no context")?;
    let cluster = clusters.into_iter().find(|cluster| cluster.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster).context("its context names no cluster")?;
    let user = auth_infos.into_iter().find(|user| Some(&user.name) == context.user.as_ref());

    let server = cluster.server.as_deref().context("its cluster has no server")?;
    let url = Url::parse(server).context("its server is not a URL")?;
    let mut config = Config::new(server.parse()?);
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(plugin) = &mut config.auth_info.exec
        && plugin.provide_cluster_info
    {
        plugin.cluster = Some((&cluster).try_into()?);
    }
    config.root_cert = authorities_of(&cluster).context("its CA is unusable")?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name;
    let proxy = match cluster.proxy_url {
        Some(stated) if !stated.is_empty() => Some(stated),
        _ => {
            let proxy = variable(&format!("{}_PROXY", url.scheme()));
            proxy_for(&url, &proxy, &variable("NO_PROXY"))?.map(String::from)
        }
    };
    config.proxy_url = proxy.map(|proxy| proxy.parse()).transpose().context("the proxy is not a URL")?;
    Ok(config)
}

/// Returns the DER of the cluster's CAs, if the kubeconfig embeds any or names a file of them.
fn authorities_of(cluster: &kube::config::Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let pem = if let Some(data) = &cluster.certificate_authority_data {
        BASE64_STANDARD.decode(data.trim())?
    } else if let Some(file) = &cluster.certificate_authority {
        files::read(file.as_ref())?
    } else {
        return Ok(None);
    };
    Ok(Some(parse_certificates(&pem)?.iter().map(|der| der.to_vec()).collect()))
}

/// Reads an environment variable by its upper-case name, or else its lower-case one. Unset and empty mean the same.
fn variable(name: &str) -> String {
    for spelling in [name.to_uppercase(), name.to_lowercase()] {
        if let Ok(value) = std::env::var(spelling)
            && !value.is_empty()
        {
            return value;
        }
    }
    String::new()
}

//! `probe` fetches what a pointer names, as its host would, and stops at the first thing that is wrong.

use std::path::PathBuf;

use anyhow::{Result, bail};
use bytes::Bytes;
use mcs_config::Spec;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};

use super::input::{InputFlags, parse_name};
use super::output::OutputFlag;
use super::probe_boot::BootWalk;
use super::probe_sources::try_sources;
use crate::client::{Client, FetchFailure, FetchStep, Fetched};
use crate::identity::{Claims, PointerFile, Reference};
use crate::pki::Address;
use crate::platform::clock;
use crate::protocol::{REFUSAL_HEADER, Refusal, TOKEN_EXPIRES_HEADER};

const NEW_POINTER: &str = "make a new one with `machine-config-server pointer POOL`";

#[derive(clap::Args)]
pub struct Args {
    /// The file that the host boots with
    #[arg(required_unless_present = "host")]
    pointer: Option<PathBuf>,

    /// In place of that: walk this Host's network boot, without using up an attempt
    #[arg(long, value_name = "NAME", value_parser = parse_name, conflicts_with = "pointer")]
    host: Option<String>,

    /// With --host: the boot port [default: the server's own, at its advertised name]
    #[arg(long, value_name = "HOST:PORT", requires = "host")]
    boot_address: Option<Address>,

    #[command(flatten)]
    input: InputFlags,

    /// The newest spec that the host's Ignition reads [default: 3.6.0, or 2.2.0 for a spec 2 pointer]
    #[arg(long, value_name = "VERSION", value_parser = parse_spec)]
    spec: Option<Spec>,

    /// Dial this address, such as one replica, while still checking the pointer's name
    #[arg(long, value_name = "HOST[:PORT]")]
    connect_to: Option<Address>,

    #[command(flatten)]
    output: OutputFlag,
}

fn parse_spec(text: &str) -> Result<Spec, &'static str> {
    let named = |spec: &Spec| spec.as_str() == text || spec.as_str().strip_suffix(".0") == Some(text);
    Spec::ALL.into_iter().find(named).ok_or("expected 2.2 or 3.0 to 3.6")
}

#[derive(Default, Serialize)]
struct ProbeResult {
    /// The steps of a network boot that passed. They come before the fetches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    network_boot: Vec<String>,
    fetched: Vec<Success>,
    /// These lines say how the sources of a Host's config answered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sources: Vec<String>,
    failure: Option<FetchFailure>,
}

#[derive(Serialize)]
struct Success {
    url: String,
    rendered: Option<String>,
    spec: String,
    bytes: usize,
    token_expires: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut result = ProbeResult::default();
    result.failure = args.probe_all(&mut result).await.err();
    let shown = args.output.show(&result, as_text);
    if result.failure.is_some() {
        bail!("{} would not boot", args.host.as_deref().unwrap_or("a host with this pointer"));
    }
    shown
}

fn as_text(result: &ProbeResult) -> String {
    let mut text = String::new();
    for step in &result.network_boot {
        text += &format!("ok: {step}\n");
    }
    for Success { url, rendered, spec, bytes, token_expires } in &result.fetched {
        let rendered = rendered.as_deref().unwrap_or("a config");
        text += &format!("ok: {url} gives {rendered}, spec {spec}, {bytes} bytes");
        if let Some(time) = token_expires {
            text += &format!("; the token expires {time}");
        }
        text.push('\n');
    }
    for line in &result.sources {
        text += &format!("{line}\n");
    }
    if let Some(FetchFailure { step, problem, remedy }) = &result.failure {
        text += &format!("failed at {step}: {problem}\nremedy: {remedy}\n");
    }
    text
}

impl Args {
    async fn probe_all(&self, result: &mut ProbeResult) -> Result<(), FetchFailure> {
        let unusable = |problem: anyhow::Error| FetchFailure::new(FetchStep::Pointer, problem, NEW_POINTER);
        let pointers = match &self.host {
            Some(host) => {
                let walk =
                    BootWalk { host, boot_address: self.boot_address.clone(), connect_to: self.connect_to.as_ref() };
                walk.pointers(&self.input, &mut result.network_boot).await?
            }
            None => vec![PointerFile::read(&self.pointer.clone().unwrap_or_default()).map_err(unusable)?],
        };
        for pointer in pointers {
            let name = self.pointer.as_ref().map_or("the pointer".into(), |path| path.to_string_lossy());
            ensure_valid(&name, pointer.text().to_vec()).map_err(unusable)?;
            let configs = self.probe(&pointer, &mut result.fetched).await?;
            if self.host.is_some() {
                try_sources(&configs, &mut result.sources).await?;
            }
        }
        Ok(())
    }

    /// Returns the configs that the pointer leads to.
    async fn probe(&self, pointer: &PointerFile, successes: &mut Vec<Success>) -> Result<Vec<Bytes>, FetchFailure> {
        let spec = self.spec.unwrap_or(if pointer.version().starts_with("2.") { Spec::V2_2 } else { Spec::V3_6 });
        let mut client =
            client_for(pointer, spec).map_err(|error| FetchFailure::new(FetchStep::Ca, error, NEW_POINTER))?;
        if let Some(address) = &self.connect_to {
            client = client.connecting_to(address.clone());
        }
        let references = pointer.references();
        if references.is_empty() {
            return Err(FetchFailure::new(FetchStep::Pointer, "it fetches no config over HTTP or HTTPS", NEW_POINTER));
        }
        let mut configs = vec![Bytes::copy_from_slice(pointer.text())];
        for reference in references {
            // Each config has been checked by now, and one that is not JSON would name no proxy.
            if let Some(last) = configs.last()
                && let Ok(config) = serde_json::from_slice(last)
            {
                client.proxy.merge(&config);
            }
            let fetched = client.get(&reference).await?;
            successes.push(judge(&reference, &fetched)?);
            configs.push(fetched.body);
        }
        // A pointer that is replaced takes no part in the merge.
        let skipped = if pointer.is_replaced() { 1 } else { 0 };
        let merged = Vec::from_iter(configs.iter().skip(skipped).map(|config| &config[..]));
        let remedy =
            "each config is valid alone, so change the later one; `explain POOL PATH` names the pool's MachineConfig";
        match mcs_config::check_merge(&merged, spec) {
            Some(problem) => Err(FetchFailure::new(FetchStep::Merge, problem, remedy)),
            None => Ok(configs.split_off(1)),
        }
    }
}

fn client_for(pointer: &PointerFile, spec: Spec) -> Result<Client> {
    let authorities = pointer.authorities()?.into_iter().map(strict_pem).collect::<Result<Vec<_>>>()?;
    Client::new(&authorities, spec, "probe")
}

fn ensure_valid(name: &str, bytes: Vec<u8>) -> Result<()> {
    match mcs_config::check(&[(name.to_owned(), bytes)]).findings.iter().find(|finding| finding.is_error()) {
        Some(finding) => bail!("{finding}"),
        None => Ok(()),
    }
}

fn strict_pem(pem: Vec<u8>) -> Result<Vec<u8>> {
    if !["-----", "-----\n", "-----\r\n"].iter().any(|end| pem.ends_with(end.as_bytes())) {
        bail!(
            "the pointer's CA has a blank line or other text after its last certificate, and Ignition fails the boot \
             on that"
        );
    }
    Ok(pem)
}

fn is_hash_of(hash: &str, bytes: &[u8]) -> bool {
    match hash.split_once('-') {
        Some(("sha256", hex)) => hex.eq_ignore_ascii_case(&hex::encode(Sha256::digest(bytes))),
        Some(("sha512", hex)) => hex.eq_ignore_ascii_case(&hex::encode(Sha512::digest(bytes))),
        _ => false,
    }
}

/// Tells whether a host could boot with the answer and, if not, which step failed and what to do.
fn judge(reference: &Reference, fetched: &Fetched) -> Result<Success, FetchFailure> {
    let url = reference.shown();
    let refusal = fetched.headers.get(REFUSAL_HEADER).and_then(|value| value.to_str().ok()?.parse::<Refusal>().ok());
    let (step, remedy) = match (fetched.status.as_u16(), refusal) {
        (200, _) => return accept(reference, fetched),
        (400, _) | (_, Some(Refusal::Inexpressible)) => {
            (FetchStep::Spec, "boot an image with a newer Ignition, or take that field out of the config")
        }
        (_, Some(Refusal::NoKeys | Refusal::ClockWrong | Refusal::Overload | Refusal::JoinExpired)) => {
            (FetchStep::Connection, "`status` on the server says more; the host waits meanwhile")
        }
        (_, Some(Refusal::OverlayMismatch)) => {
            (FetchStep::Merge, "make the overlay fit the pool; the host waits meanwhile")
        }
        (401 | 403 | 511, _) | (_, Some(Refusal::NeedsTls)) => (
            FetchStep::Token,
            "make a new pointer with `machine-config-server pointer POOL` or, for a declared Host, `pointer --host NAME`, on this \
             server's state or cluster",
        ),
        (300..400, _) => {
            (FetchStep::Connection, "name the server itself in the pointer: a redirect loses the token and the spec")
        }
        (404, _) => (FetchStep::Pool, "correct the pointer's URL to /config/POOL"),
        (_, Some(Refusal::NoSecret)) => {
            (FetchStep::Pool, "add the secret that `status` names; the host waits meanwhile")
        }
        (_, Some(Refusal::NotRendered)) => {
            (FetchStep::Pool, "fix the errors that `status` shows; the host waits meanwhile")
        }
        (_, Some(Refusal::Withheld)) => {
            (FetchStep::Pool, "wait for the hand-off, or add the pool to the server's --pools")
        }
        (_, Some(_)) => (FetchStep::Pool, "add it to the server's files, or check the name; the host waits meanwhile"),
        (_, None) => (
            FetchStep::Pool,
            "OpenShift's server answers so for a pool that is unknown, that it withholds while bootstrapping, or \
             that this spec cannot express; its log says which",
        ),
    };
    Err(FetchFailure::new(step, format!("{url} answers {}", fetched.refusal()), remedy))
}

fn accept(reference: &Reference, fetched: &Fetched) -> Result<Success, FetchFailure> {
    let url = reference.shown();
    let unusable = |problem: String| {
        FetchFailure::new(FetchStep::Config, problem, "check that the URL leads to a machine config server")
    };
    if fetched.body.starts_with(&[0x1f, 0x8b]) {
        let remedy = "add \"compression\": \"gzip\" beside the source, or take ?compression=gzip out of it";
        return Err(FetchFailure::new(
            FetchStep::Pointer,
            format!("{url} is compressed, and the pointer does not say so"),
            remedy,
        ));
    }
    if reference.hash.as_ref().is_some_and(|hash| !is_hash_of(hash, &fetched.body)) {
        let remedy = "take verification out of the pointer, since a pool's config changes; or state its present hash";
        return Err(FetchFailure::new(
            FetchStep::Config,
            format!("{url} does not match the pointer's verification.hash"),
            remedy,
        ));
    }
    let no_config = || unusable(format!("{url} answers 200 with no Ignition config"));
    let config: Value = serde_json::from_slice(&fetched.body).map_err(|_| no_config())?;
    let spec = config["ignition"]["version"].as_str().ok_or_else(no_config)?;
    ensure_valid(&url, fetched.body.to_vec()).map_err(|error| unusable(error.to_string()))?;
    // Only the server knows when the key of a token ends.
    let stated = fetched.headers.get(TOKEN_EXPIRES_HEADER).and_then(|time| time.to_str().ok()).map(str::to_owned);
    let claimed = || Claims::unverified(&reference.token()?)?.expires.map(clock::show);
    Ok(Success {
        url,
        rendered: fetched.rendered_name(),
        spec: spec.to_owned(),
        bytes: fetched.body.len(),
        token_expires: stated.or_else(claimed),
    })
}

//! `probe`: fetches what a pointer names, as its host would, and stops at the first thing that is wrong.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Result, bail};
use mcs_config::Spec;
use serde::Serialize;
use serde_json::Value;

use super::output::OutputFlag;
use crate::clock;
use crate::fetch::{Client, Failure, Fetched, Step};
use crate::http::REFUSAL_HEADER;
use crate::pki::Address;
use crate::pointer::{Existing, Reference};

const MAX_CA_BYTES: u64 = 16 << 20;
const NEW_POINTER: &str = "make a new one with `machine-config-server pointer POOL`";

#[derive(clap::Args)]
pub struct Args {
    /// The file that the host boots with
    pointer: PathBuf,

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
struct Findings {
    fetched: Vec<Success>,
    failure: Option<Failure>,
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
    let mut findings = Findings::default();
    findings.failure = args.probe(&mut findings.fetched).await.err();
    let shown = args.output.show(&findings, as_text);
    if findings.failure.is_some() {
        bail!("a host with this pointer would not boot");
    }
    shown
}

fn as_text(findings: &Findings) -> String {
    let fetched = findings.fetched.iter().map(|Success { url, rendered, spec, bytes, token_expires }| {
        let expiry = token_expires.as_ref().map(|time| format!("; the token expires {time}")).unwrap_or_default();
        format!("ok: {url} gives {}, spec {spec}, {bytes} bytes{expiry}\n", rendered.as_deref().unwrap_or("a config"))
    });
    let failure = findings.failure.iter().map(|Failure { step, problem, remedy }| {
        format!("failed at {}: {problem}\nremedy: {remedy}\n", serde_json::json!(step).as_str().unwrap_or_default())
    });
    fetched.chain(failure).collect()
}

impl Args {
    async fn probe(&self, successes: &mut Vec<Success>) -> Result<(), Failure> {
        let unusable = |problem: anyhow::Error| Failure::new(Step::Pointer, problem, NEW_POINTER);
        let pointer = Existing::read(&self.pointer).map_err(unusable)?;
        first_error(&self.pointer.to_string_lossy(), pointer.text().to_vec()).map_err(unusable)?;
        let spec = self.spec.unwrap_or(if pointer.version().starts_with("2.") { Spec::V2_2 } else { Spec::V3_6 });
        let authorities = pointer.authorities().iter().map(authority).collect::<Result<Vec<_>>>();
        let client = authorities.and_then(|pems| Client::new(&pems, spec, "probe"));
        let client = self
            .connect_to
            .iter()
            .cloned()
            .fold(client.map_err(|error| Failure::new(Step::Ca, error, NEW_POINTER))?, Client::connecting_to);
        let references = pointer.references();
        if references.is_empty() {
            return Err(unusable(anyhow::anyhow!("it fetches no config over HTTP or HTTPS")));
        }
        for reference in references {
            let fetched = client.get(&reference).await?;
            successes.push(judge(&reference, &fetched)?);
        }
        Ok(())
    }
}

fn first_error(name: &str, bytes: Vec<u8>) -> Result<()> {
    match mcs_config::check(&[(name.to_owned(), bytes)]).findings.iter().find(|finding| finding.is_error()) {
        Some(finding) => bail!("{finding}"),
        None => Ok(()),
    }
}

fn authority(entry: &Value) -> Result<Vec<u8>> {
    let Ok(mut pem) = mcs_config::decode_data_url(entry["source"].as_str().unwrap_or_default()) else {
        bail!("the pointer's CA is not a data URL, the only kind that `probe` reads")
    };
    if entry["compression"] == "gzip" {
        flate2::read::GzDecoder::new(std::mem::take(&mut pem).as_slice()).take(MAX_CA_BYTES).read_to_end(&mut pem)?;
    }
    if !["-----", "-----\n", "-----\r\n"].iter().any(|end| pem.ends_with(end.as_bytes())) {
        bail!(
            "the pointer's CA has a blank line or other text after its last certificate, and Ignition fails the boot \
             on that"
        );
    }
    Ok(pem)
}

fn judge(reference: &Reference, fetched: &Fetched) -> Result<Success, Failure> {
    let url = reference.shown();
    let outcome = fetched.headers.get(REFUSAL_HEADER).and_then(|value| value.to_str().ok());
    let (step, remedy) = match (fetched.status.as_u16(), outcome) {
        (200, _) => return accept(reference, fetched),
        (400, _) | (_, Some("inexpressible")) => {
            (Step::Spec, "boot an image with a newer Ignition, or take that field out of the config")
        }
        (_, Some("no-keys" | "clock-wrong" | "overload")) => {
            (Step::Connection, "`status` on the server says more; the host waits meanwhile")
        }
        (401 | 403 | 511, _) => (
            Step::Token,
            "make a new pointer with `machine-config-server pointer POOL`, on this server's state or cluster",
        ),
        (300..400, _) => {
            (Step::Connection, "name the server itself in the pointer: a redirect loses the token and the spec")
        }
        (404, _) => (Step::Pool, "correct the pointer's URL to /config/POOL"),
        (_, Some(_)) => (Step::Pool, "do as the server says; the host waits meanwhile"),
        (_, None) => (
            Step::Pool,
            "OpenShift's server answers so for a pool that is unknown, that it withholds while bootstrapping, or \
             that this spec cannot express; its log says which",
        ),
    };
    Err(Failure::new(step, format!("{url} answers {}", fetched.refusal()), remedy))
}

fn accept(reference: &Reference, fetched: &Fetched) -> Result<Success, Failure> {
    let url = reference.shown();
    let unusable =
        |problem: String| Failure::new(Step::Config, problem, "check that the URL leads to a machine config server");
    if fetched.body.starts_with(&[0x1f, 0x8b]) {
        let remedy = "add \"compression\": \"gzip\" beside the source, or take ?compression=gzip out of it";
        return Err(Failure::new(
            Step::Pointer,
            format!("{url} is compressed, and the pointer does not say so"),
            remedy,
        ));
    }
    let config: Value = serde_json::from_slice(&fetched.body).unwrap_or_default();
    let spec = config["ignition"]["version"]
        .as_str()
        .ok_or_else(|| unusable(format!("{url} answers 200 with no Ignition config")))?;
    first_error(&url, fetched.body.to_vec()).map_err(|error| unusable(error.to_string()))?;
    let expiry = reference.token().and_then(|token| crate::pki::Claims::unverified(&token)?.expires);
    Ok(Success {
        url,
        rendered: fetched.rendered_name(),
        spec: spec.to_owned(),
        bytes: fetched.body.len(),
        token_expires: expiry.map(clock::show),
    })
}

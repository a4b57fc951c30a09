//! Fetches from each successor as a host would, and compares what comes with what this server gives.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use hyper::header::HeaderValue;
use mcs_config::{Comparable, Spec, Target};
use url::Url;

use super::{HandoffProblem, ProblemKind};
use crate::client::{Client, FetchFailure, FetchStep, Fetched};
use crate::identity::{Claims, Reference, new_token_id};
use crate::pki::{Address, KeyManager, Revocations};
use crate::platform::clock;
use crate::protocol::{INSTANCE_HEADER, POOL_HEADER, REFUSAL_HEADER, Refusal, Route};
use crate::publish::{CatalogEntry, Published, overlay_body};

const AT_ONCE: usize = 8;
const TOKEN_LIFE: Duration = Duration::from_secs(24 * 3600);
const ENTRIES_SHOWN: usize = 10;

pub struct Verifier {
    keys: Arc<KeyManager>,
    revocations: Arc<Revocations>,
    published: Arc<Published>,
    instance_id: HeaderValue,
    /// All rounds use one id, so that a successor folds them into a few records.
    token_id: String,
}

impl Verifier {
    pub fn new(
        keys: Arc<KeyManager>,
        revocations: Arc<Revocations>,
        published: Arc<Published>,
        instance_id: HeaderValue,
    ) -> Result<Self> {
        Ok(Self { keys, revocations, published, instance_id, token_id: new_token_id()? })
    }

    /// Returns a client that trusts what pointers trust, and the address that they name.
    fn as_host(&self) -> Result<(Client, Address)> {
        let keys = &self.keys.current().keys;
        Ok((Client::new(keys.trust()?.as_slice(), Spec::V3_6, "hand-off")?, keys.pointer_address()?))
    }

    pub(super) async fn compare(&self, successors: &[Address]) -> Vec<HandoffProblem> {
        let (client, address) = match self.as_host() {
            Ok(host) => host,
            Err(error) => return vec![HandoffProblem::new(ProblemKind::Fetch, error)],
        };
        let catalog = self.published.catalog();
        let mut problems = Vec::new();
        for successor in successors {
            let client = client.clone().connecting_to(successor.clone());
            if let Err(problem) = self.answers(&client, &address).await {
                problems.push(HandoffProblem::new(problem.kind, format!("successor {successor}: {}", problem.message)));
                continue;
            }
            let checks: Vec<_> =
                catalog.entries.iter().map(|(target, entry)| self.check(&client, &address, target, entry)).collect();
            let outcomes: Vec<_> = stream::iter(checks).buffered(AT_ONCE).collect().await;
            let named = |problem: HandoffProblem| HandoffProblem {
                message: format!("successor {successor}: {}", problem.message),
                ..problem
            };
            problems.extend(outcomes.into_iter().filter_map(Result::err).map(named));
        }
        problems
    }

    /// Checks that hosts which go to the advertised address reach some other healthy server.
    pub(super) async fn another_answers(&self) -> Result<(), HandoffProblem> {
        let (client, address) = self.as_host().map_err(|error| HandoffProblem::new(ProblemKind::Address, error))?;
        self.answers(&client, &address).await.map_err(|problem| {
            let remedy = "point it at the cluster's servers, or run `handoff accept`";
            HandoffProblem::new(
                ProblemKind::Address,
                format!("no other server answers at {address} ({}); {remedy}", problem.message),
            )
        })
    }

    async fn answers(&self, client: &Client, address: &Address) -> Result<(), HandoffProblem> {
        let url = Url::parse(&format!("https://{address}{}", Route::Health.path()))
            .map_err(|error| HandoffProblem::new(ProblemKind::Fetch, error))?;
        let health = client.get(&Reference::to(url)).await.map_err(failed)?;
        if health.headers.get(INSTANCE_HEADER) == Some(&self.instance_id) {
            Err(HandoffProblem::new(ProblemKind::Fetch, "that is this server"))
        } else if health.status != StatusCode::OK {
            Err(HandoffProblem::new(ProblemKind::Fetch, format!("/healthz says {}", health.refusal())))
        } else {
            Ok(())
        }
    }

    async fn check(
        &self,
        client: &Client,
        address: &Address,
        target: &Target,
        entry: &CatalogEntry,
    ) -> Result<(), HandoffProblem> {
        let reference =
            self.reference(address, target, entry).map_err(|error| HandoffProblem::new(ProblemKind::Fetch, error))?;
        let fetched = client.get(&reference).await.map_err(failed)?;
        let ours = &*entry.ready.served.name;
        let lacks_secret =
            fetched.headers.get(REFUSAL_HEADER).is_some_and(|refusal| refusal == <&str>::from(Refusal::NoSecret));
        let (theirs, detail) = match fetched.status {
            StatusCode::OK => match fetched.rendered_name() {
                Some(theirs) if theirs == *ours => match difference_beside_render(entry, &fetched) {
                    None => return Ok(()),
                    Some(detail) => (format!("{theirs} ({detail})"), "make them the same".to_owned()),
                },
                Some(theirs) => (theirs, differences(entry, &fetched)),
                None => ("a config with no name".to_owned(), differences(entry, &fetched)),
            },
            // The successor's hosts would wait for good, so only `--force` waives this.
            _ if lacks_secret => {
                let names: Vec<_> = entry.candidate.additions.secrets.keys().map(ToString::to_string).collect();
                let message = format!("it lacks a secret for {target}, which uses {}", names.join(", "));
                return Err(HandoffProblem::new(ProblemKind::Fetch, message));
            }
            StatusCode::SERVICE_UNAVAILABLE => ("nothing".to_owned(), fetched.refusal()),
            _ => {
                let message = format!("{target} is refused with {}", fetched.refusal());
                return Err(HandoffProblem::new(ProblemKind::Fetch, message));
            }
        };
        let message = format!("{target} differs: we serve {ours} and it serves {theirs}: {detail}");
        Err(HandoffProblem {
            difference: Some(format!("{} {ours} {theirs}", target.path())),
            ..HandoffProblem::new(ProblemKind::Differs, message)
        })
    }

    /// Returns the request for a target. It asks for no compression, which OpenShift's server does not offer.
    fn reference(&self, address: &Address, target: &Target, entry: &CatalogEntry) -> Result<Reference> {
        let overlay = entry.candidate.render.overlay();
        let pool = target.pool().or(overlay.and_then(|overlay| overlay.pool()));
        let claims = Claims {
            id: self.token_id.clone(),
            pool: Some(pool.unwrap_or_default().to_owned()),
            host: match target {
                Target::Host(name) => Some(name.clone()),
                Target::Pool(_) => None,
            },
            expires: Some(clock::after(clock::plausible(clock::now()), TOKEN_LIFE)),
            is_probe: true,
            ..Claims::default()
        };
        let claims = claims.for_host(overlay.and_then(|overlay| overlay.declared()), &self.revocations.all());
        let token = self.keys.current().keys.token_keys()?.sign(&claims)?;
        let url = Url::parse(&format!("https://{address}{}", target.path()))?;
        Ok(Reference { headers: vec![("Authorization".into(), format!("Bearer {token}"))], ..Reference::to(url) })
    }
}

fn failed(failure: FetchFailure) -> HandoffProblem {
    match failure.step {
        FetchStep::Ca | FetchStep::CertificateName | FetchStep::CertificateDates => HandoffProblem::new(
            ProblemKind::Certificate,
            format!("hosts would not trust its certificate: {}", failure.problem),
        ),
        _ => HandoffProblem::new(ProblemKind::Fetch, failure.problem),
    }
}

/// Compares what a render's name does not cover: a Host's pool, and the values of secrets.
fn difference_beside_render(entry: &CatalogEntry, fetched: &Fetched) -> Option<String> {
    if let Some(overlay) = entry.candidate.render.overlay()
        && overlay.declared().is_some()
        && let Some(ours) = overlay.pool()
        && let Some(theirs) = fetched.headers.get(POOL_HEADER)
        && theirs != ours
    {
        // A header that is not ASCII names no pool, and differs from ours all the same.
        let name = theirs.to_str().unwrap_or("");
        return Some(format!("in the pool {name}"));
    }
    let mut secrets = entry.candidate.additions.secrets.iter();
    let is_sent = |source: &str| String::from_utf8_lossy(&fetched.body).contains(&format!("\"{source}\""));
    secrets.find(|(_, value)| !is_sent(value.as_source())).map(|(name, _)| format!("with another value of {name}"))
}

/// Returns the body that this server gives for the entry, in the spec that the successors are asked for.
fn our_body(entry: &CatalogEntry) -> Option<Bytes> {
    let spec = Some(Spec::V3_6);
    let (_, body) = match entry.ready.pool_body(None, spec, false) {
        Some(sent) => sent,
        None => overlay_body(&entry.candidate.render.rendered().ok()?, &entry.candidate.additions, spec, false),
    };
    body.ok()
}

fn differences(entry: &CatalogEntry, fetched: &Fetched) -> String {
    // A difference would show its size.
    if entry.holds_secrets() {
        return "it holds a secret, so compare the two with `diff`".to_owned();
    }
    let ours = our_body(entry).map(|body| Comparable::from_ignition("ours", &body));
    let theirs = Comparable::from_ignition("theirs", &fetched.body);
    let (Some(Ok(ours)), Ok(theirs)) = (ours, theirs) else {
        return "one of the two configs is not valid Ignition".to_owned();
    };
    let mut found = mcs_config::diff(&ours, &theirs, false);
    // The check-in is added as a host asks, and is no part of the render.
    found.retain(|difference| !difference.name.contains("machine-config-server-check-in"));
    let shown: Vec<_> = found
        .iter()
        .take(ENTRIES_SHOWN)
        .map(|entry| Vec::from_iter(entry.to_string().split_whitespace()).join(" "))
        .collect();
    match found.len() - shown.len() {
        0 if shown.is_empty() => "no Ignition entry differs, so another field of the MachineConfig does".to_owned(),
        0 => shown.join("; "),
        more => format!("{}; and {more} more", shown.join("; ")),
    }
}

//! Holds one pool or host in service, and the bytes that it is sent as.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use mcs_config::{Additions, Finding, Findings, HostConfig, Rendered, Spec, Target};
use mcs_store::Served;
use tokio::task::block_in_place;

use super::body;
use super::host_files::HostFiles;
use super::{Candidate, Render};

/// A host needs this long to boot and use its credential.
const JOIN_MARGIN_SECS: i64 = 30 * 60;

#[derive(Clone)]
pub struct CatalogEntry {
    pub candidate: Candidate,
    pub ready: Arc<Ready>,
}

/// All that a response needs.
pub struct Ready {
    pub served: Served,
    /// Only a pool keeps its bytes. One host asks for an overlay once, so its bytes are made then.
    bodies: Option<Box<PoolBodies>>,
    pub was_fetched: AtomicBool,
}

struct PoolBodies {
    usual: Bodies,
    /// What a token that opens the keys gets instead.
    with_host_files: Option<(HostFiles, Bodies)>,
}

/// One config's body in each spec. A body is made when a host first asks for it, as a fleet wants one or two of them,
/// and of most pools none.
struct Bodies {
    rendered: Rendered,
    additions: Arc<Additions>,
    native: Spec,
    /// A plain and a compressed body for each spec, in the order of [`Spec::ALL`].
    by_spec: [[OnceLock<Body>; 2]; Spec::ALL.len()],
}

/// The bytes of a response, or why the spec cannot express the config.
type Body = Result<Bytes, String>;
/// The spec that was chosen, and the body in that spec.
pub type Sent = (Spec, Body);

/// Picks the spec to answer in. If the host asked for none, that is 2.2, as upstream, or the config's own spec where
/// 2.2 cannot express it.
fn choose(asked: Option<Spec>, native: Spec, body_in: impl Fn(Spec) -> Body) -> Sent {
    let spec = asked.unwrap_or(Spec::V2_2);
    let body = body_in(spec);
    if asked.is_none() && body.is_err() {
        return (native, body_in(native));
    }
    (spec, body)
}

fn write(config: &Result<HostConfig, Findings>, spec: Spec, gzip: bool, is_for_many: bool) -> Body {
    let config = config.as_ref().map_err(Findings::to_string)?;
    let plain = config.at(spec).map_err(|why| why.to_string())?;
    let bytes = if gzip { body::gzip(&plain, is_for_many).map_err(|error| error.to_string())? } else { plain };
    Ok(bytes.into_boxed_slice().into())
}

impl Bodies {
    /// Fails on whatever a host's request would fail on, other than its spec.
    fn new(rendered: &Rendered, additions: Arc<Additions>) -> Result<Self, Vec<Finding>> {
        let native = mcs_config::compose(rendered, &additions)?.native_spec();
        Ok(Self { rendered: rendered.clone(), additions, native, by_spec: Default::default() })
    }

    fn choose(&self, asked: Option<Spec>, gzip: bool) -> Sent {
        choose(asked, self.native, |spec| self.body_in(spec, gzip))
    }

    fn body_in(&self, spec: Spec, gzip: bool) -> Body {
        let position = Spec::ALL.iter().position(|known| *known == spec).ok_or("unknown spec")?;
        let slot = &self.by_spec[position][usize::from(gzip)];
        if let Some(body) = slot.get() {
            return body.clone();
        }
        let make_body = || {
            let config = mcs_config::compose(&self.rendered, &self.additions).map_err(Findings);
            write(&config, spec, gzip, true)
        };
        block_in_place(|| slot.get_or_init(make_body)).clone()
    }
}

impl Ready {
    pub fn host_files(&self) -> Option<&HostFiles> {
        let (files, _) = self.bodies.as_ref()?.with_host_files.as_ref()?;
        Some(files)
    }

    /// Returns a pool's body, or `None` if the host files are not the prepared ones, as for a moment after a rotation.
    pub fn pool_body(&self, host_files: Option<&HostFiles>, asked: Option<Spec>, gzip: bool) -> Option<Sent> {
        let PoolBodies { usual, with_host_files } = self.bodies.as_deref()?;
        let bodies = match (host_files, with_host_files) {
            (None, _) => usual,
            (Some(files), Some((prepared, bodies))) if prepared == files => bodies,
            (Some(_), _) => return None,
        };
        Some(bodies.choose(asked, gzip))
    }
}

/// Makes an overlay's body from the render that its text was unpacked to.
pub fn overlay_body(rendered: &Rendered, additions: &Additions, asked: Option<Spec>, gzip: bool) -> Sent {
    body_for_one(mcs_config::compose_overlay(rendered, additions), asked, gzip)
}

/// Makes a body that only one host gets, and that is not kept.
pub fn body_for_one(config: Result<HostConfig, Vec<Finding>>, asked: Option<Spec>, gzip: bool) -> Sent {
    let config = config.map_err(Findings);
    let native = config.as_ref().map_or(Spec::V3_5, HostConfig::native_spec);
    choose(asked, native, |spec| write(&config, spec, gzip, false))
}

impl CatalogEntry {
    pub(super) fn prepare(
        target: &Target,
        candidate: Candidate,
        served: Served,
        host_files: Option<&HostFiles>,
    ) -> Result<Self, Vec<Finding>> {
        let Candidate { render, additions, .. } = &candidate;
        let bodies = match render {
            Render::Overlay(overlay) => {
                overlay.check_secrets(&additions.secrets)?;
                None
            }
            Render::Pool(rendered) => {
                rendered.check_secrets(&additions.secrets)?;
                let with_host_files = match host_files {
                    Some(files) if *target == HostFiles::target() => {
                        let bodies = Bodies::new(rendered, Arc::new(files.add_to(additions)))?;
                        Some((files.clone(), bodies))
                    }
                    _ => None,
                };
                let usual = Bodies::new(rendered, additions.clone())?;
                Some(Box::new(PoolBodies { usual, with_host_files }))
            }
        };
        let ready = Ready { served, bodies, was_fetched: AtomicBool::new(false) };
        Ok(Self { candidate, ready: Arc::new(ready) })
    }

    pub fn holds_secrets(&self) -> bool {
        !self.candidate.additions.secrets.is_empty()
    }

    /// Whether a host would get a kubeconfig that it cannot join with any more.
    pub fn has_expired_credential(&self, now: i64) -> bool {
        self.candidate.additions.kubeconfig_expires.is_some_and(|expires| now + JOIN_MARGIN_SECS > expires)
    }
}

//! One pool or host in service, and the bytes that it is sent as.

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
    /// An overlay has none: one host asks for it once, so its bytes are made then.
    bodies: Option<Box<PoolBodies>>,
    pub was_fetched: AtomicBool,
}

struct PoolBodies {
    usual: Bodies,
    /// What a token that opens the keys gets instead.
    with_host_files: Option<(HostFiles, Bodies)>,
}

/// Each is made when a host first asks for it. A fleet wants one or two of them, and most pools none.
struct Bodies {
    rendered: Rendered,
    additions: Arc<Additions>,
    native: Spec,
    /// As in [`Spec::ALL`]: plain, and compressed.
    by_spec: [[OnceLock<Body>; 2]; Spec::ALL.len()],
}

/// Or why the spec cannot express the config.
type Body = Result<Bytes, String>;
/// With the spec that was chosen.
pub type Sent = (Spec, Body);

/// With no spec asked for it is 2.2, as upstream, or the config's own where 2.2 cannot express it.
fn choose(asked: Option<Spec>, native: Spec, at: impl Fn(Spec) -> Body) -> Sent {
    match (asked, at(asked.unwrap_or(Spec::V2_2))) {
        (None, Err(_)) => (native, at(native)),
        (_, body) => (asked.unwrap_or(Spec::V2_2), body),
    }
}

fn write(config: &Result<HostConfig, Findings>, spec: Spec, gzip: bool, is_for_many: bool) -> Body {
    let plain = config.as_ref().map_err(Findings::to_string)?.at(spec).map_err(|why| why.to_string())?;
    let bytes = if gzip { body::gzip(&plain, is_for_many).map_err(|error| error.to_string())? } else { plain };
    Ok(bytes.into_boxed_slice().into())
}

impl Bodies {
    /// Fails on whatever a host's request would fail on, other than its spec.
    fn new(rendered: &Rendered, additions: Arc<Additions>) -> Result<Self, Vec<Finding>> {
        let native = mcs_config::compose(&rendered.unpacked(), &additions)?.native_spec();
        Ok(Self { rendered: rendered.clone(), additions, native, by_spec: Default::default() })
    }

    fn choose(&self, asked: Option<Spec>, gzip: bool) -> Sent {
        choose(asked, self.native, |spec| {
            let (_, bodies) =
                Spec::ALL.iter().zip(&self.by_spec).find(|(own, _)| **own == spec).ok_or("unknown spec")?;
            let (body, config) =
                (&bodies[usize::from(gzip)], || mcs_config::compose(&self.rendered.unpacked(), &self.additions));
            let make = || write(&config().map_err(Findings), spec, gzip, true);
            body.get().unwrap_or_else(|| block_in_place(|| body.get_or_init(make))).clone()
        })
    }
}

impl Ready {
    pub fn host_files(&self) -> Option<&HostFiles> {
        self.bodies.as_ref()?.with_host_files.as_ref().map(|(files, _)| files)
    }

    /// A pool's. `None` if the host files are not the prepared ones, as for a moment after a rotation.
    pub fn pool_body(&self, host_files: Option<&HostFiles>, asked: Option<Spec>, gzip: bool) -> Option<Sent> {
        let PoolBodies { usual, with_host_files } = self.bodies.as_deref()?;
        let bodies = match host_files {
            None => usual,
            Some(files) => &with_host_files.as_ref().filter(|(prepared, _)| prepared == files)?.1,
        };
        Some(bodies.choose(asked, gzip))
    }
}

/// From what an overlay's text gave.
pub fn overlay_body(rendered: &Rendered, additions: &Additions, asked: Option<Spec>, gzip: bool) -> Sent {
    body_for_one(mcs_config::compose_overlay(rendered, additions), asked, gzip)
}

pub fn body_for_one(config: Result<HostConfig, Vec<Finding>>, asked: Option<Spec>, gzip: bool) -> Sent {
    let config = config.map_err(Findings);
    choose(asked, config.as_ref().map_or(Spec::V3_5, HostConfig::native_spec), |spec| write(&config, spec, gzip, false))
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
            Render::Overlay(overlay) => overlay.check_secrets(&additions.secrets).map(|()| None)?,
            Render::Pool(rendered) => {
                rendered.check_secrets(&additions.secrets)?;
                let with_host_files = match host_files.filter(|_| *target == HostFiles::target()) {
                    Some(files) => Some((files.clone(), Bodies::new(rendered, files.add_to(additions).into())?)),
                    None => None,
                };
                Some(Box::new(PoolBodies { usual: Bodies::new(rendered, additions.clone())?, with_host_files }))
            }
        };
        Ok(Self { candidate, ready: Ready { served, bodies, was_fetched: false.into() }.into() })
    }

    pub fn holds_secrets(&self) -> bool {
        !self.candidate.additions.secrets.is_empty()
    }

    /// Whether a host would get a kubeconfig that it cannot join with any more.
    pub fn has_expired_credential(&self, now: i64) -> bool {
        self.candidate.additions.kubeconfig_expires.is_some_and(|expires| now + JOIN_MARGIN_SECS > expires)
    }
}

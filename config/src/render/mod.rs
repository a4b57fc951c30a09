//! Turns a snapshot into one rendered MachineConfig for each pool and each host's overlay.

mod cache;
mod hosts;
mod merged;
mod name;
mod overlay;
mod plain_host;
mod renderer;
mod selection;
mod shared_findings;
mod size;

use std::collections::BTreeMap;

pub use cache::RenderCache;
use renderer::Renderer;
use selection::Selection;

use crate::finding::{Finding, Severity};
use crate::manifest::{Overlay, Pool, Rendered, Snapshot};
use crate::names::POOL;
use crate::rule::Rule;
use crate::secret::SecretLookup;

/// Decides whether settings that no host could apply, for want of OpenShift's daemon, are errors or warnings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Serve,
    Offline,
    /// As `Offline`, but an account that `useradd` refuses is an error even where OpenShift would serve it.
    Check,
    /// As `Check`, for manifests that add to an OpenShift cluster: it has the daemon, and pools and MachineConfigs of its own.
    AddToOpenShift,
}

/// Each pool and overlay, or the errors that hold it.
#[derive(Clone, Debug, Default)]
pub struct Renders {
    pub pools: BTreeMap<String, Result<Rendered, Vec<Finding>>>,
    /// By host.
    pub overlays: BTreeMap<String, Result<Overlay, Vec<Finding>>>,
    /// Every warning and error once, the snapshot's included, by file and line.
    pub findings: Vec<Finding>,
}

/// A bad MachineConfig fails only the pools that select it. An incomplete snapshot fails them all.
pub fn render(snapshot: &Snapshot, purpose: Purpose) -> Renders {
    Options::new(purpose).render(snapshot, &mut RenderCache::default())
}

/// How a snapshot is to be rendered.
#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    pub purpose: Purpose,
    /// If not, something else renders the pools.
    pub renders_pools: bool,
    /// Given only where a missing secret is to be reported.
    pub secrets: Option<&'a SecretLookup<'a>>,
}

impl Options<'_> {
    pub fn new(purpose: Purpose) -> Self {
        Self { purpose, renders_pools: true, secrets: None }
    }

    fn render(self, snapshot: &Snapshot, cache: &mut RenderCache) -> Renders {
        let has_hosts = snapshot.hosts().next().is_some();
        let for_hosts = (!self.renders_pools).then(|| {
            snapshot.filter(|it| it.overlay_host().is_some() || (has_hosts && (it.is_template() || it.kind == POOL)))
        });
        let snapshot = for_hosts.as_ref().unwrap_or(snapshot);
        let (mut renderer, earlier) = (Renderer::new(snapshot, self.purpose, self.secrets), std::mem::take(cache));
        let selection = Selection::of(snapshot);
        let pools = if self.renders_pools { selection.pools } else { Vec::new() };
        let pools = renderer.pools(pools, earlier.pools, &mut cache.pools);
        renderer.check_unselected(selection.unselected);
        for template in selection.unfilled.iter().filter(|_| !snapshot.is_incomplete()) {
            let cause = "it is not served, as no Host takes it; declare hosts in hosts.csv";
            renderer.findings.push(template.object.finding(Severity::Warning, &[], cause).with_id(Rule::NotServed));
        }
        let overlays = renderer.overlays(selection.hosts, &pools, earlier.overlays, &mut cache.overlays);
        Renders { pools, overlays, findings: snapshot.reportable(renderer.findings) }
    }
}

/// For commands, which take manifests and what was rendered from them alike. In the latter, pools name their renders.
pub fn render_or_read(snapshot: &Snapshot, purpose: Purpose) -> Renders {
    render_or_read_as(snapshot, Options::new(purpose))
}

pub(crate) fn render_or_read_as(snapshot: &Snapshot, options: Options) -> Renders {
    let index = snapshot.index();
    let has_sources =
        index.machine_configs.iter().any(|config| config.host().is_none() && !config.object.is_template());
    let renders_pools = has_sources || index.machine_config_objects.len() <= index.machine_configs.len();
    let mut renders = Options { renders_pools, ..options }.render(snapshot, &mut RenderCache::default());
    if renders_pools {
        return renders;
    }
    let named = |pool: &Pool| {
        let render = snapshot.render_named_by(pool, pool.status_configuration.as_deref());
        (pool.name.clone(), render.map_err(|missing| vec![missing]).flatten())
    };
    renders.pools = snapshot.pools().map(named).collect();
    let finished = index.machine_config_objects.iter().filter(|(_, object)| !object.is_input());
    let all = finished.filter_map(|(name, _)| snapshot.rendered(name)).chain(renders.pools.values().cloned());
    let errors = all.filter_map(Result::err).flatten().chain(index.findings.iter().cloned());
    Renders { findings: snapshot.reportable(errors.chain(renders.findings).collect()), ..renders }
}

/// Merges the MachineConfigs of one role as a pool of that name would. There is no result if there are none.
pub fn render_role(snapshot: &Snapshot, role: &str) -> Option<Result<Rendered, Vec<Finding>>> {
    let all = snapshot.index().machine_configs.iter().map(|config| &**config);
    let members: Vec<_> = all.filter(|config| config.role() == Some(role) && !config.object.is_template()).collect();
    (!members.is_empty()).then(|| Renderer::new(snapshot, Purpose::Offline, None).role(role, members))
}

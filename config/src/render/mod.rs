//! Turns a snapshot into one rendered MachineConfig for each pool and each host's overlay.

mod cache;
mod merged;
mod name;
mod origins;
mod overlay;
mod plain_host;
mod rendered;
mod renderer;
mod selection;
mod size;

use std::collections::BTreeMap;

pub use cache::RenderCache;
pub use origins::Origins;
pub(crate) use plain_host::{kernel_arguments, shown, stated_arguments};
pub use rendered::{Rendered, rendered_pool};
use renderer::Renderer;
use selection::Selection;

use crate::finding::Finding;
use crate::manifest::{Pool, Snapshot};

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

/// One host's own config, which the host merges over its pool's.
#[derive(Clone, Debug)]
pub struct Overlay {
    pub host: String,
    /// From the annotation [`crate::POOL_ANNOTATION`].
    pub pool: Option<String>,
    pub rendered: Rendered,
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
    render_with(snapshot, purpose, &mut RenderCache::default())
}

fn render_with<'a>(snapshot: &'a Snapshot, purpose: Purpose, cache: &mut RenderCache) -> Renders {
    let (mut renderer, mut earlier) = (Renderer::new(snapshot, purpose), std::mem::take(cache));
    let selection = Selection::of(snapshot);
    let mut pools = BTreeMap::new();
    for (pool, members) in selection.pools {
        let render = renderer.awaited(members).and_then(|members| {
            renderer.note_os(pool, &members);
            let key = renderer.pool_key(pool, &members);
            renderer.cached(key, &mut earlier.pools, &mut cache.pools, |renderer| renderer.pool(pool, members))
        });
        pools.insert(pool.name.clone(), render);
    }
    renderer.check_unselected(selection.unselected);

    let mut overlays = BTreeMap::new();
    for (host, members) in selection.overlays {
        let render = renderer.awaited(members).and_then(|members| {
            let key = renderer.overlay_key(&members, &pools);
            let make = |renderer: &mut Renderer<'a>| renderer.overlay(host, members, &pools);
            renderer.cached(key, &mut earlier.overlays, &mut cache.overlays, make)
        });
        overlays.insert(host.to_owned(), render);
    }
    Renders { pools, overlays, findings: snapshot.reportable(renderer.findings) }
}

/// For commands, which take manifests and what was rendered from them alike. In the latter, pools name their renders.
pub fn render_or_read(snapshot: &Snapshot, purpose: Purpose) -> Renders {
    let index = snapshot.index();
    let has_sources = index.machine_configs.iter().any(|config| config.host().is_none());
    if has_sources || index.machine_config_objects.len() <= index.machine_configs.len() {
        return render(snapshot, purpose);
    }
    let mut renders = render(&snapshot.filter(|object| object.overlay_host().is_some()), purpose);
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
    let members: Vec<_> = all.filter(|config| config.role() == Some(role)).collect();
    (!members.is_empty()).then(|| Renderer::new(snapshot, Purpose::Offline).role(role, members))
}

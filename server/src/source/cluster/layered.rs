//! Finds the layered OS image that a pool's new hosts boot into, where OpenShift has built one.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use mcs_config::Pool;

use crate::kubernetes::resources::{MachineOSBuild, MachineOSConfig, Route as OpenShiftRoute};
use crate::kubernetes::{Cluster, Inputs, Watch, Watched};
use crate::platform::health::{Check, Health, Part};
use crate::platform::tasks::Tasks;

const REGISTRY_NAMESPACE: &str = "openshift-image-registry";

type ImagesByPool = BTreeMap<String, String>;

pub struct LayeredImages {
    cluster: Cluster,
    configs: Watch<MachineOSConfig>,
    builds: Watch<MachineOSBuild>,
    /// The images that were last built.
    built: ImagesByPool,
    /// The built images that a new host can pull.
    reachable: ImagesByPool,
    looking_up: Check,
}

impl LayeredImages {
    pub fn watch(cluster: &Cluster, tasks: &Tasks, health: &Health) -> Self {
        Self {
            cluster: cluster.clone(),
            configs: cluster.objects().watch_if_allowed(tasks),
            builds: cluster.objects().watch_if_allowed(tasks),
            built: ImagesByPool::new(),
            reachable: ImagesByPool::new(),
            looking_up: health.check(Part::Jobs, "layered images"),
        }
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.configs.changed() => {}
            () = self.builds.changed() => {}
        }
    }

    pub fn error(&self) -> Option<String> {
        self.configs.error().or_else(|| self.builds.error())
    }

    /// Returns the image for each pool's new hosts, or `None` while a watch is not current.
    ///
    /// A host that has not joined cannot reach the cluster's own registry, so images there are left out. If that cannot
    /// be looked up, hosts get the base image, as upstream.
    pub async fn by_pool(&mut self, inputs: Option<&Inputs>) -> Option<ImagesByPool> {
        // Both are read before any return, as a read also marks a watch's change as seen.
        let configs = self.configs.current();
        let builds = self.builds.current();
        let (Some(inputs), Some(configs), Some(builds)) = (inputs, configs, builds) else { return None };

        let mut built = ImagesByPool::new();
        for pool in inputs.pools.values().filter_map(|pool| pool.pool()) {
            if let Some(image) = built_for(pool, &configs, &builds) {
                built.insert(pool.name.clone(), image);
            }
        }
        if built != self.built {
            let Some(internal) = self.looking_up.report(self.internal_registries().await) else {
                return Some(ImagesByPool::new());
            };
            self.reachable = built.clone();
            self.reachable.retain(|_, image| !internal.iter().any(|registry| image.starts_with(registry)));
            self.built = built;
        }
        Some(self.reachable.clone())
    }

    async fn internal_registries(&self) -> Result<Vec<String>> {
        let services = self.cluster.objects_in::<Service>(REGISTRY_NAMESPACE).list("").await?;
        let routes = self.cluster.objects_in::<OpenShiftRoute>(REGISTRY_NAMESPACE).list("").await?;
        let service_hosts = services.iter().map(|service| format!("{}.{REGISTRY_NAMESPACE}.svc", service.name_any()));
        let route_hosts = routes.into_iter().map(|route| route.spec.host).filter(|host| !host.is_empty());
        Ok(service_hosts.chain(route_hosts).collect())
    }
}

/// Returns the pool's image, once one of its hosts is up to date and a build of its render has succeeded.
fn built_for(pool: &Pool, configs: &Watched<MachineOSConfig>, builds: &Watched<MachineOSBuild>) -> Option<String> {
    let has_updated_host = pool.updated_machine_count > 0;
    if !has_updated_host {
        return None;
    }
    let render = pool.named_render()?;
    let (name, config) = configs.iter().find(|(_, config)| config.spec.machine_config_pool.name == pool.name)?;
    let has_succeeded = builds
        .values()
        .filter(|build| build.spec.machine_os_config.name == *name && build.spec.machine_config.name == render)
        .any(|build| build.status.conditions.iter().any(|condition| condition.is_true("Succeeded")));
    let image = &config.status.current_image_pull_spec;
    if has_succeeded && !image.is_empty() { Some(image.clone()) } else { None }
}

//! What a directory proposes: manifests that we render, or what OpenShift's controller rendered.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use mcs_config::{Additions, Finding, HOST_LABEL, Object, Purpose, Snapshot};
use mcs_store::Target;
use serde_json::Value;

use super::reading::Reading;
use crate::disk;
use crate::publish::{Candidate, Proposal, Publisher};

const RENDERED_FOLDERS: [&str; 3] = ["machine-pools", "machine-configs", "controller-config"];

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Manifests,
    Rendered,
}

pub struct Directory {
    pub layout: Layout,
    /// Absolute, so that it names the same source from any working directory.
    pub path: PathBuf,
    pub kubeconfig: Option<PathBuf>,
    pub registry_certs: BTreeMap<String, PathBuf>,
}

impl Directory {
    pub(super) fn read(&self, previous: &Reading) -> Reading {
        let roots = match self.layout {
            Layout::Manifests => vec![self.path.clone()],
            Layout::Rendered => RENDERED_FOLDERS.iter().map(|folder| self.path.join(folder)).collect(),
        };
        let attachments: Vec<_> = self.kubeconfig.iter().chain(self.registry_certs.values()).cloned().collect();
        Reading::take(&roots, &attachments, previous)
    }

    /// A directory that is gone or empty has not deleted its pools.
    pub(super) fn outage(&self, reading: &Reading) -> Option<Finding> {
        let cause = match std::fs::metadata(&self.path) {
            Err(error) => format!("cannot read it: {error}"),
            Ok(_) if reading.manifests.is_empty() => "it has no .yaml, .yml or .json file".to_owned(),
            Ok(_) => return None,
        };
        Some(Finding::error(&self.path.to_string_lossy(), cause))
    }

    pub(super) fn propose(
        &self,
        snapshot: &Snapshot,
        reading: &Reading,
        inputs: BTreeSet<String>,
        publisher: &Publisher,
    ) {
        let proposal = self.additions(snapshot, reading).map_err(|finding| vec![finding]).and_then(|additions| {
            match self.layout {
                Layout::Manifests => {
                    let renders = mcs_config::render(snapshot, Purpose::Serve);
                    if snapshot.is_incomplete() {
                        return Err(renders.findings);
                    }
                    Ok(Proposal::from_renders(snapshot, renders, &additions, |pool, name| {
                        publisher.stored_render(pool, name)
                    }))
                }
                Layout::Rendered => self.already_rendered(snapshot, &additions),
            }
        });
        let had_controller = publisher.catalog().pools().any(|(_, entry)| entry.daemon);
        match proposal {
            Ok(_) if had_controller && snapshot.controller_config().is_none() => {
                let message = "the ControllerConfig is gone, and hosts would boot without the daemon's files; put it back, \
                               or use a new --state-dir for hosts that run no daemon";
                publisher.hold(vec![Finding::error(&self.path.to_string_lossy(), message)]);
            }
            Ok(proposal) => publisher.publish(Proposal { inputs, ..proposal }),
            Err(findings) => publisher.hold(findings),
        }
    }

    fn already_rendered(&self, snapshot: &Snapshot, additions: &Additions) -> Result<Proposal, Vec<Finding>> {
        if snapshot.is_incomplete() {
            return Err(snapshot.findings());
        }
        if !additions.daemon {
            let folder = self.path.join("controller-config");
            return Err(vec![Finding::error(
                &folder.to_string_lossy(),
                "it has no ControllerConfig, which --server-basedir requires",
            )]);
        }
        let targets = snapshot.pools().map(|pool| {
            let rendered = match &pool.status_configuration {
                Some(name) => snapshot.rendered(name).unwrap_or_else(|| {
                    Err(vec![
                        pool.error(format!("pool {} names {name:?}, which is not in machine-configs/", pool.name)),
                    ])
                }),
                None => Err(vec![pool.error(format!("pool {} has no status.configuration.name", pool.name))]),
            };
            let candidate = |rendered| Candidate { rendered, additions: additions.clone(), pinned: false };
            (Target::Pool(pool.name.clone()), rendered.map(candidate))
        });
        let mut overlays = Snapshot::default();
        for object in snapshot.objects().filter(|object| is_overlay(object)) {
            overlays.add_object(&object.file, object.value.clone());
        }
        let mut proposal =
            Proposal::from_renders(&overlays, mcs_config::render(&overlays, Purpose::Serve), additions, |_, _| None);
        proposal.targets.extend(targets);
        Ok(proposal)
    }

    fn additions(&self, snapshot: &Snapshot, reading: &Reading) -> Result<Additions, Finding> {
        let refuse =
            |flag: &str, path: &Path, cause: &str| Finding::error(&path.to_string_lossy(), format!("{flag}: {cause}"));
        let text = |flag: &str, path: &Path| match reading.attachments.get(path) {
            Some(Ok(bytes)) if !bytes.trim_ascii().is_empty() => {
                String::from_utf8(bytes.to_vec()).map_err(|_| refuse(flag, path, "it is not UTF-8 text"))
            }
            Some(Err(cause)) => Err(refuse(flag, path, cause)),
            _ => Err(refuse(flag, path, "it is empty")),
        };
        let mut additions = Additions::for_controller(snapshot.controller_config());
        if let Some(path) = &self.kubeconfig {
            let kubeconfig = text("--bootstrap-kubeconfig", path)?;
            let documents = mcs_config::parse_documents("", kubeconfig.as_bytes()).unwrap_or_default();
            if documents.first().and_then(|document| document.pointer("/clusters/0")).is_none() {
                return Err(refuse("--bootstrap-kubeconfig", path, "it is not a kubeconfig with a cluster"));
            }
            additions.kubeconfig = Some(kubeconfig);
        }
        for (registry, path) in &self.registry_certs {
            additions.registry_certs.insert(registry.clone(), text("--bootstrap-certs", path)?);
        }
        Ok(additions)
    }
}

pub fn is_overlay(object: &Object) -> bool {
    object.kind == "MachineConfig" && object.value["metadata"]["labels"].get(HOST_LABEL).is_some()
}

/// The APIServer object that the installer may leave in a base directory, for its TLS profile.
pub fn read_api_server(basedir: &Path) -> Result<Option<Value>> {
    let path = basedir.join("api-server/api-server.yaml");
    let Some(bytes) = disk::read_if_present(&path)? else { return Ok(None) };
    match mcs_config::parse_documents(&path.to_string_lossy(), &bytes) {
        Ok(documents) => Ok(documents.into_iter().next()),
        Err(findings) => bail!("{}", findings.first().context("the TLS profile cannot be read")?),
    }
}

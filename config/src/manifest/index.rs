//! A snapshot's objects in order and by name, with what only the whole set shows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::boot_image::BootImage;
use super::host_index::HostIndex;
use super::snapshot::Meaning;
use super::{BootImages, ControllerConfig, Host, MachineConfig, Object, Pool, Sets, Snapshot};
use crate::acceptance::Acceptances;
use crate::finding::{Finding, Severity};
use crate::names::{CONTROLLER_CONFIG, IMAGE_ANNOTATION, is_valid_name};
use crate::rule::Rule;

const CONTROLLER_NAME: &str = "machine-config-controller";

#[derive(Default)]
pub(crate) struct Index {
    pub objects: Vec<Arc<Object>>,
    /// Without the rendered ones.
    pub machine_configs: Vec<Arc<MachineConfig>>,
    /// With the rendered ones.
    pub machine_config_objects: HashMap<String, Arc<Object>>,
    pub pools: BTreeMap<String, Arc<Pool>>,
    pub controller: Option<Arc<ControllerConfig>>,
    pub hosts: HostIndex,
    pub images: Arc<BootImages>,
    pub findings: Vec<Finding>,
    /// The errors that hold every pool.
    pub blocking: Vec<Finding>,
    pub sets: Sets,
    /// By file.
    pub acceptances: HashMap<String, Arc<Acceptances>>,
    clashes: HashMap<(String, String), Finding>,
}

impl Index {
    pub(super) fn new(snapshot: &Snapshot) -> Self {
        let mut ordered: Vec<_> = snapshot.objects.iter().collect();
        ordered.sort_by_key(|(object, _)| (&object.file, object.line(), &object.kind, &object.name));
        let sets = Sets::of(snapshot, ordered.iter().map(|(object, _)| object.as_ref()));
        let acceptances = snapshot.acceptances.iter().cloned().collect();
        let mut index = Self { sets, acceptances, hosts: HostIndex::new(&snapshot.hosts), ..Self::default() };
        index.findings.append(&mut index.hosts.findings);
        index.report(&snapshot.loose_findings, true);
        index.report(&snapshot.unserved_findings, false);
        let mut first_by_name = HashMap::new();
        let (mut controllers, mut images) = (Vec::new(), Vec::new());
        for (object, meaning) in ordered {
            index.objects.push(object.clone());
            match meaning {
                Meaning::Unrelated => continue,
                Meaning::Rendered => {}
                Meaning::MachineConfig(machine_config) => {
                    index.report(&machine_config.findings, !machine_config.has_readable_metadata);
                    index.machine_configs.push(machine_config.clone());
                }
                Meaning::Pool(pool) => {
                    index.report(&pool.findings, pool.name.is_empty());
                    if is_valid_name(&pool.name) {
                        index.pools.entry(pool.name.clone()).or_insert_with(|| pool.clone());
                    }
                }
                Meaning::Image(image) => {
                    index.report(&image.findings, false);
                    images.push((&**object, &**image));
                }
                Meaning::Controller(controller) => {
                    controllers.extend(index.sets.is_in_force(object).then_some(controller))
                }
            }
            if matches!(meaning, Meaning::Rendered | Meaning::MachineConfig(_)) {
                index.machine_config_objects.insert(object.name.clone(), object.clone());
            }
            let first = *first_by_name.entry((&object.kind, &object.name)).or_insert(object);
            let same_render = matches!(meaning, Meaning::Rendered) && first.value["spec"] == object.value["spec"];
            if !std::ptr::eq(first, object) && !object.name.is_empty() && !same_render {
                index.report_clash(first, object);
            }
        }
        index.choose_controller(&controllers);
        index.gather_images(&images);
        index
    }

    /// The error about a name that two objects of one kind have.
    pub fn clash(&self, kind: &str, name: &str) -> Option<&Finding> {
        if self.clashes.is_empty() { None } else { self.clashes.get(&(kind.to_owned(), name.to_owned())) }
    }

    /// Whether no error bears on more than the object that it is in.
    pub fn has_only_local_errors(&self) -> bool {
        self.blocking.is_empty() && self.clashes.is_empty()
    }

    fn report(&mut self, findings: &[Finding], concern_any_pool: bool) {
        self.findings.extend_from_slice(findings);
        self.blocking.extend(findings.iter().filter(|finding| concern_any_pool && finding.is_error()).cloned());
    }

    fn report_clash(&mut self, first: &Object, second: &Object) {
        let line = Some(first.line()).filter(|line| *line > 0).map(|line| format!(":{line}")).unwrap_or_default();
        let cause = match first.is_butane() == second.is_butane() {
            true => format!("the name is used twice; the other is at {}{line}", first.file),
            false => format!(
                "it differs from {}, which has its name; translate the Butane again, or delete what it gave",
                first.file
            ),
        };
        let finding = second.finding(Severity::Error, &["metadata", "name"], &cause).with_id(Rule::DuplicateName);
        self.report(std::slice::from_ref(&finding), second.kind == CONTROLLER_CONFIG);
        self.clashes.insert((second.kind.clone(), second.name.clone()), finding);
    }

    fn gather_images(&mut self, all: &[(&Object, &BootImage)]) {
        let mut images = BootImages::default();
        for (object, image) in all.iter().filter(|(object, _)| is_valid_name(&object.name)) {
            let own = image.findings.iter().find(|finding| finding.is_error());
            let error = own.or(self.clash(&object.kind, &object.name)).cloned().or_else(|| self.sets.wait_for(object));
            let unreadable = || object.finding(Severity::Error, &["spec"], "it cannot be read");
            images
                .by_name
                .insert(object.name.clone(), error.map_or_else(|| image.spec.clone().ok_or_else(unreadable), Err));
        }
        let named =
            |pool: &Arc<Pool>| Some((pool.name.clone(), pool.annotations.get(IMAGE_ANNOTATION)?.trim().to_owned()));
        images.of_pools = self.pools.values().filter_map(named).collect();
        // Only network boot needs an image, so this holds nothing. Each cause is given for its first host.
        let (mut seen, booting) = (HashSet::new(), self.hosts.by_name.values().filter(|_| !images.by_name.is_empty()));
        let warn = |host: &Arc<Host>| {
            let cause = images
                .name_for(host)
                .err()
                .filter(|cause| host.identities().next().is_some() && seen.insert(cause.clone()))?;
            Some(Finding { severity: Severity::Warning, ..host.error(Rule::HostField, &format!("image: {cause}")) })
        };
        self.findings.extend(booting.filter_map(warn));
        self.images = images.into();
    }

    fn choose_controller(&mut self, controllers: &[&Arc<ControllerConfig>]) {
        let usual = controllers.iter().find(|controller| controller.object.name == CONTROLLER_NAME);
        let Some(chosen) = usual.or(controllers.last()) else { return };
        if usual.is_none() && controllers.len() > 1 {
            let cause = format!("there are several ControllerConfigs, and none is named {CONTROLLER_NAME}");
            self.report(&[chosen.object.finding(Severity::Error, &[], &cause)], true);
        }
        self.report(&chosen.findings, true);
        self.controller = Some(Arc::clone(chosen));
    }
}

//! The verdict on a change: renders the cluster with and without it, by the same code as `check` and the leader.

use std::collections::{BTreeMap, HashMap};

use mcs_config::{Finding, ImageSpec, NEEDS_CONTROLLER_ANNOTATION, Object, Purpose, Rule, Severity, Snapshot, Target};
use serde::Serialize;

use super::request::{AdmissionRequest, Reviewed};
use crate::kubernetes::{ClusterHost, Inputs, Manifest};
use crate::operator::pools::describe;
use crate::publish::desired;

const HOSTS_TRIED_A_POOL: usize = 100;

#[derive(Default, Serialize)]
pub(super) struct Verdict {
    pub uid: String,
    pub allowed: bool,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<kube::core::Status>,
}

/// Each is a snapshot of the one object, or of none.
pub(super) struct ObjectChange {
    old: Snapshot,
    new: Snapshot,
    /// The render that the new pool is pinned to, which no pool in the cluster may use yet.
    pin: Option<String>,
    may_precede_what_it_needs: bool,
    may_take_over: bool,
}

/// The errors of each target, or none.
type Outcomes = BTreeMap<Target, Result<(), Vec<Finding>>>;

impl ObjectChange {
    /// `None` for one that changes no render.
    pub fn of(request: AdmissionRequest) -> Option<Self> {
        let parse = |reviewed| match reviewed {
            Some(Reviewed::MachineConfig(config)) => Manifest::new(config).parsed().clone(),
            Some(Reviewed::MachineConfigPool(pool)) => Manifest::new(pool).parsed().clone(),
            Some(Reviewed::BootImage(image)) => Manifest::new(image).parsed().clone(),
            Some(Reviewed::Host(host)) if host.metadata.deletion_timestamp.is_none() => {
                let mut snapshot = Snapshot::default();
                snapshot.add_hosts([ClusterHost::new(host).declared]);
                snapshot
            }
            _ => Snapshot::default(),
        };
        let may_precede_what_it_needs = request.may_precede_what_it_needs();
        let may_take_over = request.may_take_over();
        let (old, new) = (parse(request.old_object).filter(Object::is_input), parse(request.object));
        if !new.unordered_hosts().is_empty() {
            let has_changed = old.unordered_hosts() != new.unordered_hosts();
            return has_changed.then_some(Self { old, new, pin: None, may_precede_what_it_needs, may_take_over });
        }
        let object = new.only_object().filter(|object| object.is_input() && request.sub_resource.is_none())?;
        let is_same = old.only_object().is_some_and(|old| old.input_digest() == object.input_digest());
        let is_deleted = !object.value["metadata"]["deletionTimestamp"].is_null();
        let pin = new.pools().find_map(|pool| pool.pin()).map(str::to_owned);
        (!is_same && !is_deleted).then_some(Self { old, new, pin, may_precede_what_it_needs, may_take_over })
    }

    fn joins_another_set(&self) -> bool {
        if let Some(host) = self.new.unordered_hosts().first() {
            let old_row = self.old.unordered_hosts().first().and_then(|old| old.row_hash());
            return host.row_hash().is_some() && host.row_hash() != old_row;
        }
        let Some(object) = self.new.only_object() else { return false };
        object.set().is_some() && !self.old.only_object().is_some_and(|old| old.is_in_same_set_as(object))
    }

    /// Until its last object has come, a new set renders nothing, and `translate` has checked the whole. An apply may
    /// need two writes for one object, of which the first leaves an extra field and the second removes it.
    pub fn is_judged_alone(&self) -> bool {
        self.joins_another_set()
            || has_extra_field(&self.new)
            || has_extra_field(&self.old)
            || self.new.only_object().is_some_and(Object::is_boot_image)
    }

    pub fn judge_alone(&self) -> Verdict {
        let findings = self.findings_alone();
        Verdict::of(&findings, &findings)
    }

    fn findings_alone(&self) -> Vec<Finding> {
        let mut findings = self.new.findings();
        findings.extend(self.new.only_object().and_then(Object::extra_field_error));
        if self.may_take_over && self.joins_another_set() {
            findings.retain(|finding| finding.id != Rule::ExtraField);
        }
        for finding in findings.iter_mut().filter(|finding| finding.id == Rule::ExtraField) {
            finding.severity = Severity::Warning;
        }
        if self.new.boot_images().by_name.values().flatten().any(ImageSpec::has_local_files) {
            findings.push(Finding::error("BootImage", "in a cluster, each source must be a URL"));
        }
        findings
    }

    pub fn judge(&self, inputs: &Inputs) -> Verdict {
        let (object, old_object) = (self.new.only_object(), self.old.only_object());
        let host = self.new.unordered_hosts().first();
        let file = object.map(|object| &*object.file).or(host.map(|host| &*host.file)).unwrap_or_default();
        // Other hosts cannot bear on it, and there may be thousands. A template is tried on a few of each pool.
        let names = [object, old_object].map(|it| it.and_then(Object::overlay_host));
        let names = [names[0], names[1], host.map(|host| host.name.as_str()), None];
        let mut tried = HashMap::<String, usize>::new();
        let is_wanted = |other: &mcs_config::Host| match host {
            Some(host) => other.name != host.name && other.is_related_to(host),
            None if object.is_some_and(|it| it.is_template() && it.overlay_host().is_none()) => {
                *tried.entry(other.spec.pool.clone()).and_modify(|count| *count += 1).or_default() < HOSTS_TRIED_A_POOL
            }
            None => names.contains(&Some(&other.name)),
        };
        let mut others = inputs
            .snapshot(|config| names.contains(&config.overlay_host()), is_wanted)
            .filter(|other| other.file != file);
        let new_pin = self.pin.as_deref().filter(|pin| !inputs.renders_in_use().contains(pin));
        new_pin
            .and_then(|pin| inputs.configs.get(pin))
            .filter(|pin| pin.object.is_rendered())
            .inspect(|pin| others.extend(pin.parsed()));
        let with = |version: &Snapshot| {
            let mut objects = others.clone();
            objects.extend(version);
            objects
        };
        let ((before, _), objects) = (render(&with(&self.old)), with(&self.new));
        let (after, findings) = render(&objects);

        let (mut errors, mut fixes_one) = (Vec::new(), false);
        for (target, outcome) in &after {
            match (before.get(target), outcome) {
                (Some(Err(_)), Ok(())) => fixes_one = true,
                (Some(Ok(())) | None, Err(findings)) if !is_waiting(&objects, target, findings) => {
                    errors.extend_from_slice(findings)
                }
                _ => {}
            }
        }
        let own = Vec::from_iter(findings.into_iter().filter(|it| it.file == file && it.id != Rule::PartialSet));
        // A pool's findings may be about its MachineConfigs, and were judged above.
        if errors.is_empty() && !fixes_one {
            errors = if self.new.pools().next().is_none() { own.clone() } else { self.new.findings() };
        }
        if self.may_precede_what_it_needs && !self.findings_alone().iter().any(Finding::is_error) {
            return Verdict::of(&[], &mcs_config::distinct(errors.iter().chain(&own)));
        }
        Verdict::of(&errors, &own)
    }
}

impl Verdict {
    /// `own` are the findings on the reviewed object.
    fn of(errors: &[Finding], own: &[Finding]) -> Self {
        let refusal = Some(describe(&mcs_config::distinct(errors))).filter(|text| !text.is_empty());
        let warnings =
            own.iter().filter(|finding| !finding.is_error() || refusal.is_none()).map(Finding::to_string).collect();
        let status = refusal.map(|message| kube::core::Status::failure(&message, "BadRequest").with_code(400));
        Self { warnings, status, ..Self::default() }
    }
}

fn has_extra_field(version: &Snapshot) -> bool {
    version.only_object().is_some_and(Object::has_extra_field)
        || version.unordered_hosts().iter().any(|host| host.has_extra_field())
}

fn render(objects: &Snapshot) -> (Outcomes, Vec<Finding>) {
    let renders = mcs_config::render(objects, Purpose::Serve);
    let pools = desired(objects, &renders, |name| objects.rendered(name)?.ok());
    let pools = pools.into_iter().map(|(pool, render)| (Target::Pool(pool), render.map(drop)));
    let overlays = renders.overlays.into_iter().map(|(host, overlay)| (Target::Host(host), overlay.map(drop)));
    (pools.chain(overlays).collect(), renders.findings)
}

/// A pool that is still waiting for the rest of its folder is not broken.
fn is_waiting(objects: &Snapshot, target: &Target, errors: &[Finding]) -> bool {
    errors.iter().any(|error| matches!(error.id, Rule::PartialSet | Rule::ExtraField))
        || target.pool().and_then(|name| objects.pool(name)).is_some_and(|pool| {
            let lacks_controller =
                pool.annotations.contains_key(NEEDS_CONTROLLER_ANNOTATION) && objects.controller_config().is_none();
            lacks_controller || objects.awaited_by(pool).next().is_some()
        })
}

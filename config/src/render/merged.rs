//! Merges a set of MachineConfigs by OpenShift's rules, and traces what is wrong with the result back to them.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::{Value, json};

use super::name;
use crate::document::Locator;
use crate::finding::{Finding, Severity, listed};
use crate::hazards::{self, Base, Os};
use crate::ignition::{self, Config, Container, mask_special_bits, needs};
use crate::manifest::{ControllerConfig, MachineConfig, Origins, Pool, Rendered, Settings};
use crate::names::{API_GROUP, API_VERSION, GENERATED_BY_ANNOTATION, MACHINE_CONFIG, POOL};
use crate::rule::Rule;
use crate::schema::{At, Problem, Problems, Step, items, items_mut, remove, text_of};
use crate::secret;
use crate::spec::Spec;

pub struct Merged<'a> {
    /// In merge order.
    pub members: Vec<&'a MachineConfig>,
    pub config: Value,
    pub native: Spec,
    pub settings: Settings,
    /// Gives the end of its name.
    pub hash: fn(&Value) -> String,
    origins: Origins,
    controller: Option<&'a ControllerConfig>,
}

impl<'a> Merged<'a> {
    pub fn new(mut members: Vec<&'a MachineConfig>, controller: Option<&'a ControllerConfig>) -> Self {
        members.sort_by_cached_key(|member| member.order());
        let configs = members.iter().filter_map(|member| member.config.as_ref());
        let native = if configs.clone().any(needs_3_6) { Spec::V3_6 } else { Spec::V3_5 };
        let raised: Vec<_> = configs.map(|config| raise(config, native)).collect();
        let layers: Vec<&Value> = raised.iter().map(Cow::as_ref).collect();
        let mut config = ignition::merge(&layers);
        config["ignition"]["version"] = native.as_str().into();
        if members.iter().skip(1).any(|member| member.config.is_some()) {
            keep_only_the_last_compression(&mut config, &members);
        }
        let may_adjust = members.iter().copied().any(may_adjust_files);
        for file in items_mut(&mut config, "/storage/files") {
            let adjusts = may_adjust && file["contents"].get("source").is_none();
            if file.get("overwrite").is_none() && !adjusts {
                file["overwrite"] = true.into();
            }
        }
        secret::set_default_modes(&mut config);
        let (settings, origins) = (merge_settings(&members, controller), Origins::of(&members, native));
        Self { members, config, native, settings, hash: name::hash, origins, controller }
    }

    /// What is sure to fail on a host.
    pub fn host_findings(&self) -> Vec<Finding> {
        let mut problems = Problems::default();
        ignition::check_on_host(&self.config, &mut problems);
        let mut findings = self.trace(problems);
        let devel =
            self.members.iter().find(|member| member.settings.extensions.iter().any(|name| name == "kernel-devel"));
        if let Some(member) = devel.filter(|_| self.settings.has_other_kernel()) {
            let cause =
                format!("spec.extensions: kernel-devel does not go with kernelType {}", self.settings.kernel_type);
            findings.push(member.object.finding(Severity::Error, &["spec", "extensions"], &cause));
        }
        findings
    }

    /// What Ignition's validator accepts, and a host may fail on all the same.
    pub fn hazards(&self, base: Option<&Base>, os: Os) -> Problems {
        let mut problems = Problems::default();
        hazards::check(&self.config, base, os, &mut problems);
        self.check_inherited_hashes(&mut problems);
        problems
    }

    /// One on inline contents is checked against them.
    fn check_inherited_hashes(&self, problems: &mut Problems) {
        let files = At::root(&self.config).get("storage").get("files").items();
        let is_doubtful = |contents: &At| {
            contents.get("verification").get("hash").is_set() && !contents.get("source").text().starts_with("data:")
        };
        let doubtful = Vec::from_iter(files.filter(|file| is_doubtful(&file.get("contents"))));
        let configs = self.members.iter().filter_map(|member| member.config.as_ref()).filter(|_| !doubtful.is_empty());
        let all = configs.flat_map(|config| items(&config.value["storage"]["files"]));
        let hashed: HashMap<_, _> = all
            .filter(|file| file["contents"]["verification"].get("hash").is_some())
            .map(|file| (text_of(&file["path"]), &file["contents"]["source"]))
            .collect();
        for file in doubtful {
            let source = file.get("contents").get("source");
            let cause = "it inherits the verification.hash of the source that it replaces; state its own";
            let is_inherited = hashed.get(file.get("path").text()) != Some(&source.value);
            problems.warn_if(is_inherited, Rule::InheritedHash, source, cause);
        }
    }

    /// Valid configs can merge into an invalid one.
    pub fn validation_errors(&self) -> Vec<Finding> {
        let mut problems = Problems::default();
        // A lone file in the render's own spec was validated by the same rules, and gets no stricter default.
        if let [only] = self.members[..]
            && may_adjust_files(only)
            && only.config.as_ref().is_some_and(|config| config.declared == self.native.version())
        {
            return Vec::new();
        }
        ignition::validate(&self.config, self.native, Container::Render, &mut problems);
        self.trace(problems.only_errors())
    }

    /// Puts each problem in the merged config on the last MachineConfig that set its field, or else its entry.
    pub fn trace(&self, problems: Problems) -> Vec<Finding> {
        let mut locator = Locator::default();
        let locate = |mut problem: Problem| {
            let mut setters = self.origins.positions(&problem.place.entry_id().unwrap_or_default()).to_vec();
            let candidates = if setters.is_empty() { Vec::from_iter(0..self.members.len()) } else { setters.clone() };
            let in_member = |position: &usize| {
                let place = problem.place.in_layer(&self.config, &self.members[*position].config.as_ref()?.value)?;
                Some((*position, place))
            };
            let (position, place) = candidates.iter().rev().find_map(in_member).unzip();
            let position = position.or(setters.last().copied());
            let member = position.map(|position| self.members[position]).or_else(|| self.last_to_touch(&problem))?;
            problem.place = place.unwrap_or(problem.place);
            if let Some(other) = problem.other.as_ref().and_then(|id| self.origins.last_setter(id)) {
                problem.cause += &format!(", which {other} sets");
            }
            let how = if position == setters.last().copied() { "over" } else { "with" };
            setters.retain(|setter| Some(*setter) != position);
            if !setters.is_empty() {
                let names = listed(setters.iter().map(|position| self.origins.known_as(*position)));
                problem.cause += &format!(" (once merged {how} {names})");
            }
            Some(member.object.locate(MachineConfig::CONFIG_FIELD, &problem, &mut locator))
        };
        problems.0.into_iter().filter_map(locate).collect()
    }

    fn last_to_touch(&self, problem: &Problem) -> Option<&'a MachineConfig> {
        let fields =
            problem.place.0.iter().map_while(|step| if let Step::Field(name) = step { Some(name) } else { None });
        let pointer: String = fields.map(|name| format!("/{name}")).collect();
        let touches = |member: &&&MachineConfig| {
            member.config.as_ref().and_then(|config| config.value.pointer(&pointer)).is_some()
        };
        self.members.iter().rfind(touches).or(self.members.last()).copied()
    }

    /// Names it `PREFIX-HASH`.
    pub fn finish(self, prefix: &str, owner: Option<&Pool>) -> Rendered {
        let mut spec = self.settings.to_value();
        spec["config"] = self.config;
        let mut object = json!({"apiVersion": API_VERSION, "kind": MACHINE_CONFIG, "metadata": {
            "name": format!("{prefix}-{}", (self.hash)(&spec)),
            "annotations": annotations(&self.settings, self.controller),
        }});
        if let Some(pool) = owner
            && let Some(uid) = pool.value()["metadata"]["uid"].as_str().filter(|uid| !uid.is_empty())
        {
            object["metadata"]["ownerReferences"] = json!([{
                "apiVersion": API_VERSION, "kind": POOL, "name": pool.name, "uid": uid,
                "blockOwnerDeletion": true, "controller": true,
            }]);
        }
        object["spec"] = spec;
        Rendered::new(object, self.native, self.settings, self.origins)
    }
}

/// As in plain Ignition, it may append to a file or change its mode. Without a source it cannot overwrite.
fn may_adjust_files(config: &MachineConfig) -> bool {
    config.host().or(config.object.folder_file()).is_some()
}

fn needs_3_6(config: &Config) -> bool {
    config.declared == Spec::V3_6.version()
        && needs(&config.value, Spec::V3_6).iter().any(|need| need.spec == Spec::V3_6)
}

fn raise(config: &Config, native: Spec) -> Cow<'_, Value> {
    let mut value = Cow::Borrowed(&config.value);
    if native == Spec::V3_6 && config.declared < native.version() {
        mask_special_bits(value.to_mut());
    }
    value
}

/// In Ignition's own merge, plain contents would inherit the `gzip` of the file that they replace.
fn keep_only_the_last_compression(config: &mut Value, members: &[&MachineConfig]) {
    // OpenShift also clears it for a file that keeps its contents, which breaks them. A folder's file does not.
    let files = members.iter().flat_map(|member| {
        let files = member.config.iter().flat_map(|config| items(&config.value["storage"]["files"]));
        files.filter(|file| member.object.folder_file().is_none() || file["contents"].get("source").is_some())
    });
    let last: HashMap<_, _> =
        files.map(|file| (text_of(&file["path"]), text_of(&file["contents"]["compression"]))).collect();
    for file in items_mut(config, "/storage/files") {
        if last.get(text_of(&file["path"])) == Some(&"")
            && let Some(Value::Object(contents)) = file.get_mut("contents")
        {
            contents.remove("compression");
            if contents.is_empty() {
                remove(file, "contents");
            }
        }
    }
}

fn merge_settings(members: &[&MachineConfig], controller: Option<&ControllerConfig>) -> Settings {
    let mut merged = Settings { kernel_type: "default".into(), ..Settings::default() };
    if let Some(controller) = controller {
        merged.os_image.clone_from(&controller.os_image);
        merged.extensions_image.clone_from(&controller.extensions_image);
    }
    for MachineConfig { settings, generated, .. } in members {
        merged.fips |= settings.fips;
        merged.kernel_arguments.extend_from_slice(&settings.kernel_arguments);
        merged.extensions.extend_from_slice(&settings.extensions);
        if settings.has_other_kernel() {
            merged.kernel_type.clone_from(&settings.kernel_type);
        }
        if !generated && !settings.os_image.is_empty() {
            merged.os_image.clone_from(&settings.os_image);
        }
        if !generated && !settings.extensions_image.is_empty() {
            merged.extensions_image.clone_from(&settings.extensions_image);
        }
    }
    merged
}

/// Ours has no version in it, so that an upgrade of the server does not change what it serves.
fn annotations(settings: &Settings, controller: Option<&ControllerConfig>) -> Value {
    let mut annotations = json!({GENERATED_BY_ANNOTATION: "machine-config-server"});
    if let Some(controller) = controller {
        let release = format!("{API_GROUP}/release-image-version");
        annotations[&release] = text_of(&controller.value()["metadata"]["annotations"][&release]).into();
        if settings.os_image != controller.os_image {
            annotations[format!("{API_GROUP}/os-image-url-overridden")] = "true".into();
        }
    }
    annotations
}

/// The last that any of them states.
pub fn stated_os(members: &[&MachineConfig]) -> Option<Os> {
    members.iter().filter(|member| member.os.is_some()).max_by_key(|member| member.order())?.os
}

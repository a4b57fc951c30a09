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
use crate::schema::{At, Place, Problem, Problems, Step, items, items_mut, remove, text_of};
use crate::secret;
use crate::spec::Spec;

/// The merge of some MachineConfigs, before it is judged and named.
pub struct Merged<'a> {
    /// The members are in merge order.
    pub members: Vec<&'a MachineConfig>,
    pub config: Value,
    pub native: Spec,
    pub settings: Settings,
    /// The function that gives the end of the render's name.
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
        overwrite_by_default(&mut config, &members);
        secret::set_default_modes(&mut config);
        let settings = merge_settings(&members, controller);
        let origins = Origins::of(&members, native);
        Self { members, config, native, settings, hash: name::openshift_hash, origins, controller }
    }

    /// Finds what is sure to fail on a host.
    pub fn host_findings(&self) -> Vec<Finding> {
        let mut problems = Problems::default();
        ignition::check_on_host(&self.config, &mut problems);
        let mut findings = self.trace(problems);
        let has_kernel_devel =
            |member: &MachineConfig| member.settings.extensions.iter().any(|name| name == "kernel-devel");
        if self.settings.has_other_kernel()
            && let Some(member) = self.members.iter().find(|member| has_kernel_devel(member))
        {
            let cause =
                format!("spec.extensions: kernel-devel does not go with kernelType {}", self.settings.kernel_type);
            findings.push(member.object.finding(Severity::Error, &["spec", "extensions"], &cause));
        }
        findings
    }

    /// Finds what Ignition's validator accepts, and a host may fail on all the same.
    pub fn hazards(&self, base: Option<&Base>, os: Os) -> Problems {
        let mut problems = Problems::default();
        hazards::check(&self.config, base, os, &mut problems);
        self.check_inherited_hashes(&mut problems);
        problems
    }

    /// Warns of a file that keeps the hash of a source that it replaces. Inline contents are left out, as their hash is
    /// checked against them.
    fn check_inherited_hashes(&self, problems: &mut Problems) {
        let files = At::root(&self.config).get("storage").get("files").items();
        let is_doubtful = |contents: &At| {
            contents.get("verification").get("hash").is_set() && !contents.get("source").text().starts_with("data:")
        };
        let doubtful = Vec::from_iter(files.filter(|file| is_doubtful(&file.get("contents"))));
        if doubtful.is_empty() {
            return;
        }
        let configs = self.members.iter().filter_map(|member| member.config.as_ref());
        let hashed_sources: HashMap<_, _> = configs
            .flat_map(|config| items(&config.value["storage"]["files"]))
            .filter(|file| file["contents"]["verification"].get("hash").is_some())
            .map(|file| (text_of(&file["path"]), &file["contents"]["source"]))
            .collect();
        for file in doubtful {
            let source = file.get("contents").get("source");
            let cause = "it inherits the verification.hash of the source that it replaces; state its own";
            let is_inherited = hashed_sources.get(file.get("path").text()) != Some(&source.value);
            problems.warn_if(is_inherited, Rule::InheritedHash, source, cause);
        }
    }

    /// Validates the merged config, as valid configs can merge into an invalid one.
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
        problems.0.into_iter().filter_map(|problem| self.trace_one(problem, &mut locator)).collect()
    }

    /// Returns `None` only if the merge has no members.
    fn trace_one(&self, mut problem: Problem, locator: &mut Locator<'a>) -> Option<Finding> {
        let setters = match problem.place.entry_id() {
            Some(entry_id) => self.origins.positions(&entry_id),
            None => &[],
        };
        let last_setter = setters.last().copied();
        let blamed = match self.last_to_set(&problem.place, setters) {
            Some((position, place_in_member)) => {
                problem.place = place_in_member;
                Some(position)
            }
            None => last_setter,
        };
        let member = match blamed {
            Some(position) => self.members[position],
            None => self.last_to_touch(&problem)?,
        };

        if let Some(other) = problem.other.as_ref().and_then(|id| self.origins.last_setter(id)) {
            problem.cause += &format!(", which {other} sets");
        }
        let other_setters = Vec::from_iter(setters.iter().copied().filter(|setter| Some(*setter) != blamed));
        if !other_setters.is_empty() {
            let how = if blamed == last_setter { "over" } else { "with" };
            let names = listed(other_setters.iter().map(|position| self.origins.known_as(*position)));
            problem.cause += &format!(" (once merged {how} {names})");
        }
        Some(member.object.locate(MachineConfig::CONFIG_FIELD, &problem, locator))
    }

    /// Finds the last of the setters that has all of the place, and returns its position and the place in its config.
    /// If no setters are known, every member is searched.
    fn last_to_set(&self, place: &Place, setters: &[usize]) -> Option<(usize, Place)> {
        let in_member = |position: usize| {
            let config = self.members[position].config.as_ref()?;
            Some((position, place.in_layer(&self.config, &config.value)?))
        };
        if setters.is_empty() {
            (0..self.members.len()).rev().find_map(in_member)
        } else {
            setters.iter().copied().rev().find_map(in_member)
        }
    }

    /// Finds the last member that has the problem's place, as far as its first list item, or else the last of all.
    fn last_to_touch(&self, problem: &Problem) -> Option<&'a MachineConfig> {
        let mut pointer = String::new();
        for step in &problem.place.0 {
            let Step::Field(name) = step else { break };
            pointer += &format!("/{name}");
        }
        let has_place = |member: &MachineConfig| {
            member.config.as_ref().is_some_and(|config| config.value.pointer(&pointer).is_some())
        };
        self.members.iter().rfind(|member| has_place(member)).or(self.members.last()).copied()
    }

    /// Turns the merge into a render named `PREFIX-HASH`.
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

/// Makes each file overwrite what is at its path, unless it says otherwise or may be meant only to adjust that.
fn overwrite_by_default(config: &mut Value, members: &[&MachineConfig]) {
    let may_adjust = members.iter().copied().any(may_adjust_files);
    for file in items_mut(config, "/storage/files") {
        let adjusts = may_adjust && file["contents"].get("source").is_none();
        if file.get("overwrite").is_none() && !adjusts {
            file["overwrite"] = true.into();
        }
    }
}

/// Whether the MachineConfig may append to a file or change its mode, as in plain Ignition. Such an entry has no
/// source, and so cannot overwrite.
fn may_adjust_files(config: &MachineConfig) -> bool {
    config.host().is_some() || config.object.folder_file().is_some()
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
    let mut last_compression = HashMap::new();
    for member in members {
        let Some(layer) = &member.config else { continue };
        for file in items(&layer.value["storage"]["files"]) {
            // OpenShift also clears the compression for a file that keeps its contents, which breaks them. A file from
            // a folder does not.
            if member.object.folder_file().is_none() || file["contents"].get("source").is_some() {
                last_compression.insert(text_of(&file["path"]), text_of(&file["contents"]["compression"]));
            }
        }
    }
    for file in items_mut(config, "/storage/files") {
        if last_compression.get(text_of(&file["path"])) == Some(&"")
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

/// Returns a render's annotations. They have no version of ours in them, so that an upgrade of the server does not
/// change what it serves.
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

/// Returns the operating system that the members state. Of several, the last in merge order wins.
pub fn stated_os(members: &[&MachineConfig]) -> Option<Os> {
    members.iter().filter(|member| member.os.is_some()).max_by_key(|member| member.order())?.os
}

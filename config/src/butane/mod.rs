//! Translates Butane to Ignition, in every stable spec of the variants `fcos`, `flatcar` and `openshift`.
//!
//! A config is decoded by Ignition's model, which also knows Butane's sugar. Each kind of sugar is then expanded by a file
//! of its own.

mod boot_device;
mod contents;
mod grub;
mod header;
mod local;
mod model;
mod mounts;
mod openshift;
mod scalars;
mod trees;

use std::collections::{HashMap, HashSet};

use serde_json::Value;

pub(crate) use header::{ButaneSource, is_variant};
pub(crate) use local::inside;
pub use local::{LocalFiles, MAX_TREE_NODES, NoFiles, NodeKind, TreeNode};

use crate::butane_spec::{ButaneSpec, Variant};
use crate::document;
use crate::finding::{Finding, in_reading_order};
use crate::ignition::{self, Container};
use crate::schema::{At, Dialect, Entry, Place, Problems, decode, entries};
use crate::source_map::SourceMap;
use crate::spec::Spec;
use local::LocalReader;

/// What Butane makes of a file.
pub struct Translation {
    /// An Ignition config or, for the `openshift` variant, a MachineConfig. There is none if there are errors.
    pub output: Option<Value>,
    /// The findings, in the order of their lines.
    pub findings: Vec<Finding>,
}

/// Accepts and refuses what Butane does, and like Butane compresses contents where that is shorter.
pub fn translate(file: &str, bytes: &[u8], files: &mut dyn LocalFiles) -> Translation {
    let source = match document::text_of_file(file, bytes).and_then(|text| ButaneSource::parse(file, &text)) {
        Ok(source) => source,
        Err(error) => return Translation { output: None, findings: vec![error] },
    };
    let spec = source.spec;
    let Expanded { output, map, mut findings } = expand(file, source, files, Encoding::Shortest);
    let config = if spec.variant == Variant::OpenShift { &output["spec"]["config"] } else { &output };
    if !config.is_null() {
        let mut problems = Problems::default();
        ignition::validate(config, spec.ignition(), Container::Butane, &mut problems);
        findings.extend(map.findings(file, &problems));
    }
    let output = if findings.iter().any(Finding::is_error) { None } else { Some(output) };
    Translation { output, findings: in_reading_order(findings) }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Shortest,
    /// A rendered name is a hash of the contents, and must not depend on a compression library's version.
    Uncompressed,
}

/// A translation that Ignition's rules have yet to be applied to.
pub(crate) struct Expanded {
    /// If there are errors, the Ignition config is null. A MachineConfig still has its metadata.
    pub output: Value,
    pub map: SourceMap,
    pub findings: Vec<Finding>,
}

struct Expansion<'a> {
    spec: ButaneSpec,
    encoding: Encoding,
    locals: LocalReader<'a>,
    config: Value,
    /// For each entry that the user did not write, this maps its id to the place of the sugar that made it.
    generated: HashMap<String, Place>,
    problems: Problems,
}

pub(crate) fn expand(file: &str, source: ButaneSource, files: &mut dyn LocalFiles, encoding: Encoding) -> Expanded {
    let ButaneSource { spec, mut document, warnings: mut findings } = source;
    findings.extend(scalars::apply_types(file, &mut document, model::ROOT, spec));
    let mut problems = Problems::default();
    let decoded = decode(model::ROOT, At::root(&document.value), Dialect::Butane(spec), &mut problems);
    let map = SourceMap::new(document, Some(spec));
    findings.extend(map.findings(file, &problems));

    let mut expansion = Expansion {
        spec,
        encoding,
        locals: LocalReader::new(files),
        config: decoded.clone(),
        generated: HashMap::new(),
        problems: Problems::default(),
    };
    expansion.run(At::root(&decoded));
    let map = map.with_generated(expansion.generated);
    findings.extend(map.findings(file, &expansion.problems));

    let is_sound = !findings.iter().any(Finding::is_error);
    let config = if is_sound { ignition::write(&expansion.config, spec.ignition()) } else { Value::Null };
    let output = if spec.variant == Variant::OpenShift { openshift::machine_config(&decoded, config) } else { config };
    Expanded { output, map, findings }
}

impl Expansion<'_> {
    fn run(&mut self, written: At) {
        self.expand_contents(written);
        self.expand_trees(written.get("storage").get("trees"));
        // Duplicates are refused now, as the merges below would join them without a word.
        ignition::refuse_duplicates(model::ROOT, At::root(&self.config), &mut self.problems);
        self.expand_mount_units(written.get("storage"));
        self.expand_boot_device(written.get("bootDevice"));
        self.expand_grub_users(written.get("grub").get("users"));
        match self.spec.variant {
            Variant::Fcos => {}
            Variant::Flatcar => refuse_clevis(written, &mut self.problems),
            Variant::OpenShift => self.apply_openshift_rules(written),
        }
    }

    fn may_compress(&self) -> bool {
        self.encoding == Encoding::Shortest && self.spec.ignition() > Spec::V3_0 && !self.spec.is_openshift_in(8..=9)
    }

    /// Each layer is what the sugar at that place stands for. What the user wrote wins over it.
    fn merge_beneath(&mut self, layers: Vec<(Place, Value)>) {
        if layers.is_empty() {
            return;
        }
        let written: HashSet<_> = entries(&self.config).iter().map(Entry::id).collect();
        for (place, layer) in &layers {
            let new = entries(layer).into_iter().map(|entry| entry.id()).filter(|id| !written.contains(id));
            self.generated.extend(new.map(|id| (id, place.clone())));
        }
        self.config = ignition::merge(&Vec::from_iter(layers.iter().map(|(_, layer)| layer).chain([&self.config])));
    }
}

fn refuse_clevis(written: At, problems: &mut Problems) {
    fn says_something(value: &Value) -> bool {
        match value {
            Value::Object(members) => members.values().any(says_something),
            Value::Array(items) => !items.is_empty(),
            scalar => !scalar.is_null(),
        }
    }
    for clevis in written.get("storage").get("luks").items().map(|volume| volume.get("clevis")) {
        problems.error_if(says_something(clevis.value), clevis, "the variant flatcar does not support it");
    }
}

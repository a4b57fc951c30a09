//! One file of a directory: what it is, and the objects and findings that come of it.

use std::collections::HashSet;

use serde_json::Value;

use super::{Folder, foreign, standalone};
use crate::butane::{self, Encoding, Expanded, LocalFiles, Source};
use crate::butane_spec::Variant;
use crate::document::{self, Document, Parsed, Reader};
use crate::finding::{Finding, Severity};
use crate::hazards::Os;
use crate::ignition::{self, Container};
use crate::manifest::{Acceptances, Object, Snapshot, Translated};
use crate::names::{NAME_RULE, ROLE_LABEL, is_valid_name};
use crate::rule::Rule;
use crate::schema::{Problems, text_of};
use crate::source_map::SourceMap;

const BUTANE_EXTENSIONS: [&str; 3] = ["bu", "butane", "fcc"];
/// Those of the files that are read, in any case.
pub const EXTENSIONS: [&str; 7] = ["bu", "butane", "fcc", "ign", "json", "yaml", "yml"];

#[derive(Debug, PartialEq)]
pub(crate) enum FileKind {
    Empty,
    /// Kubernetes objects, or text that may have been meant as such.
    Manifests,
    /// Butane or Ignition that a pool or a host takes.
    InFolder,
    /// Butane of the `openshift` variant.
    OpenShift,
    /// Any other Butane or Ignition.
    Standalone,
    /// Another program's.
    Foreign,
    /// With the files that it takes as patches or data.
    Kustomization(Vec<String>),
    /// One of ours, with `{{ … }}` or `$NAME` still to be filled in.
    Template,
}

pub struct SourceFile {
    /// As findings name it.
    pub(crate) path: String,
    /// From the top of its directory. It is empty for a file that was named alone.
    pub(crate) relative: String,
    pub(crate) kind: FileKind,
    /// As a server takes them.
    pub(crate) objects: Snapshot,
}

/// A file while it is being read.
struct Reading<'a> {
    file: SourceFile,
    bytes: &'a [u8],
    text: &'a str,
    acceptances: Acceptances,
    findings: Vec<Finding>,
}

impl SourceFile {
    /// `relative` is its path from the top of its directory, or empty for a file that stands alone.
    pub fn read(path: &str, relative: &str, bytes: &[u8], locals: &mut dyn LocalFiles) -> Self {
        let file = Self::new(path, relative);
        let text = match document::text_of_file(path, bytes) {
            Ok(text) if text.trim().is_empty() && !(relative.is_empty() && has_extension(path, &["ign"])) => {
                return Self { kind: FileKind::Empty, ..file };
            }
            Ok(text) => text,
            Err(error) => return file.with_error(error),
        };
        let mut findings = Vec::new();
        let acceptances = Acceptances::read(path, &text, &mut findings);
        let mut reading = Reading { file, bytes, text: &text, acceptances, findings };
        reading.read(locals);
        let Reading { mut file, acceptances, findings, .. } = reading;
        file.objects.add_acceptances(path, acceptances);
        file.objects.add_unserved_findings(findings);
        file
    }

    /// It could have held anything, so it holds every pool.
    pub fn unreadable(path: &str, relative: &str, cause: &str) -> Self {
        Self::new(path, relative).with_error(Finding::error(path, cause).with_id(Rule::Unreadable))
    }

    fn new(path: &str, relative: &str) -> Self {
        let (path, relative) = (path.to_owned(), relative.to_owned());
        Self { path, relative, kind: FileKind::Manifests, objects: Snapshot::default() }
    }

    fn with_error(mut self, error: Finding) -> Self {
        self.objects.add_finding(error);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.kind == FileKind::Empty
    }

    /// Whether it holds nothing for us, as a file may also seem to while it is being written.
    pub fn is_foreign(&self) -> bool {
        self.kind == FileKind::Foreign
    }

    /// Whether it is Butane or Ignition that nothing serves.
    pub fn is_standalone(&self) -> bool {
        self.kind == FileKind::Standalone
    }

    pub(crate) fn folder(&self) -> Option<Folder<'_>> {
        Folder::of(&self.relative)
    }
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.').is_some_and(|(_, own)| extensions.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

/// By its name, or by its `variant`.
pub fn is_butane(path: &str, bytes: &[u8]) -> bool {
    let first = || document::parse(path, bytes).ok()?.documents.into_iter().next();
    has_extension(path, &BUTANE_EXTENSIONS) || first().is_some_and(|first| foreign::is_butane(&first.value, false))
}

impl Reading<'_> {
    fn read(&mut self, locals: &mut dyn LocalFiles) {
        if has_extension(&self.file.path, &BUTANE_EXTENSIONS) {
            return self.read_butane(locals);
        }
        if self.file.folder().is_some() && !has_extension(&self.file.path, &EXTENSIONS) {
            self.file.kind = FileKind::Standalone;
            let cause = "it looks like Butane, and is not served, as its name does not end in .bu";
            return self.findings.push(Finding::warning(Rule::NotServed, &self.file.path, cause));
        }
        let parsed = document::parse_text(&self.file.path, self.text, Reader::Kubernetes);
        let documents = parsed.iter().flat_map(|parsed| &parsed.documents).map(|document| &document.value);
        let first = documents.clone().next().unwrap_or(&Value::Null);
        let is_butane = match &parsed {
            Ok(_) => foreign::is_butane(first, self.file.folder().is_some()),
            Err(_) => foreign::stated(self.text, "variant").is_some_and(butane::is_variant),
        };
        let name = self.file.path.rsplit('/').next().unwrap_or_default();
        if has_extension(&self.file.path, &["ign"]) || (!is_butane && foreign::is_ignition(first)) {
            self.read_ignition(parsed);
        } else if is_butane {
            self.read_butane(locals);
        } else if name.to_ascii_lowercase().starts_with("kustomization.") && parsed.is_ok() {
            self.file.kind = FileKind::Kustomization(foreign::partial_files(first));
        } else if foreign::are_foreign(documents) {
            self.pass_over();
        } else {
            match parsed {
                Ok(parsed) if parsed.documents.is_empty() => self.file.kind = FileKind::Foreign,
                Ok(parsed) => self.add_manifests(parsed),
                Err(error) if foreign::is_template(self.text, &error) && !foreign::mentions_ours(self.text) => {
                    self.pass_over()
                }
                Err(error) => self.hold_every_pool(error),
            }
        }
    }

    fn add_manifests(&mut self, parsed: Parsed) {
        self.file.objects.add_parsed(&self.file.path, parsed);
        let faulty: HashSet<_> = self.file.objects.findings_of_objects().filter_map(|finding| finding.line).collect();
        let mut lines = self.text.lines().zip(1..).filter(|(_, number)| faulty.contains(number));
        if !faulty.is_empty() && lines.any(|(line, _)| foreign::has_placeholder(line)) {
            self.file.kind = FileKind::Template;
        }
    }

    fn pass_over(&mut self) {
        self.file.kind = FileKind::Foreign;
        let cause = "it is passed over, as it is not a Kubernetes object, Butane or Ignition";
        self.findings.push(Finding::warning(Rule::PassedOver, &self.file.path, cause));
    }

    fn hold_every_pool(&mut self, error: Finding) {
        if error.id == Rule::Syntax && foreign::is_template(self.text, &error) {
            self.file.kind = FileKind::Template;
        }
        self.file.objects.add_finding(error);
    }

    fn read_butane(&mut self, locals: &mut dyn LocalFiles) {
        let path = self.file.path.clone();
        let source = match Source::parse(&path, self.text) {
            Ok(source) => source,
            Err(error) => return self.refuse_butane(error, locals),
        };
        let variant = source.spec.variant;
        let Expanded { output, map, findings } = butane::expand(&path, source, locals, Encoding::Uncompressed);
        let (findings, os) =
            (self.strictly(findings), if variant == Variant::Flatcar { Os::Flatcar } else { Os::Ostree });
        if variant == Variant::OpenShift {
            self.file.kind = FileKind::OpenShift;
            let metadata = &output["metadata"];
            if text_of(&metadata["name"]).is_empty() || text_of(&metadata["labels"][ROLE_LABEL]).is_empty() {
                return findings.into_iter().for_each(|finding| self.file.objects.add_finding(finding));
            }
            self.add_machine_config(output, map, findings);
        } else if self.file.folder().is_some() {
            self.add_to_folder(output, map, Some(os), findings);
        } else {
            self.add_standalone([findings, standalone::check_butane(&path, &output, &map, os)].concat());
        }
    }

    fn refuse_butane(&mut self, error: Finding, locals: &mut dyn LocalFiles) {
        // What it names must not be taken for manifests while it is broken.
        let named = self.text.lines().filter_map(|line| line.split_once("local:")?.1.split_whitespace().next());
        for path in named.filter_map(|word| butane::inside(word.trim_matches(['"', '\'', ',', '}']))) {
            let _ = locals.tree(&path);
        }
        match foreign::stated(self.text, "variant") {
            Some("openshift") => self.hold_every_pool(error),
            _ if self.file.folder().is_some() => self.refuse_in_folder(error),
            // It may be the start of an `openshift` config.
            variant if variant.is_none_or(|it| "openshift".starts_with(it)) && !self.file.relative.is_empty() => {
                self.hold_every_pool(error);
            }
            _ if foreign::is_template(self.text, &error) && !self.file.relative.is_empty() => {
                self.add_standalone(vec![error]);
                self.file.kind = FileKind::Template;
            }
            _ => self.add_standalone(vec![error]),
        }
    }

    fn read_ignition(&mut self, parsed: Result<Parsed, Finding>) {
        let path = self.file.path.clone();
        if self.file.folder().is_none() {
            let findings =
                parsed.map_or_else(|error| vec![error], |it| standalone::check_ignition(&path, self.bytes, it));
            return self.add_standalone(findings);
        }
        let whole = parsed.and_then(|parsed| standalone::not_json(&path, self.bytes, &parsed).map_or(Ok(parsed), Err));
        let (documents, mut findings) = match whole {
            Ok(parsed) => (parsed.documents, parsed.warnings),
            Err(error) => return self.refuse_in_folder(error),
        };
        let Ok([document]) = <[_; 1]>::try_from(documents) else {
            return self.refuse_in_folder(Finding::error(&path, standalone::NOT_ONE_CONFIG));
        };
        let (raw, mut problems) = (document.value.clone(), Problems::default());
        let (config, map) = (ignition::read(&raw, Container::File, &mut problems), SourceMap::new(document, None));
        problems.0.retain(|problem| problem.rule.drops_input());
        findings.extend(map.findings(&path, &problems));
        let known = config.and_then(|config| {
            Some(ignition::write(&config.value, crate::Spec::of(config.declared).filter(|it| *it > crate::Spec::V2_2)?))
        });
        let config = known.filter(|_| !problems.0.is_empty()).unwrap_or(raw);
        self.add_to_folder(config, map, None, self.strictly(findings));
    }

    /// A key that is dropped may be the one that lets someone log in. `x-` is the custom for one that only holds anchors.
    fn strictly(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        findings
            .retain(|finding| !self.acceptances.cover(finding) && !finding.message.starts_with("the unknown key \"x-"));
        for finding in findings.iter_mut().filter(|finding| finding.id.drops_input()) {
            (finding.severity, finding.message) =
                (Severity::Error, finding.message.replace(" is ignored", " would be ignored"));
        }
        findings
    }

    fn refuse_in_folder(&mut self, error: Finding) {
        self.add_to_folder(Value::Null, SourceMap::new(Document::default(), None), None, vec![error]);
    }

    fn add_to_folder(&mut self, config: Value, map: SourceMap, os: Option<Os>, findings: Vec<Finding>) {
        let Some(folder) = self.file.folder() else { return };
        if !is_valid_name(folder.name()) {
            let cause = format!("it is not served, as its folder's name is not valid: {NAME_RULE}");
            self.file.kind = FileKind::Standalone;
            return self.findings.push(Finding::error(&self.file.path, cause).with_id(Rule::InvalidName));
        }
        let object = folder.machine_config(&self.file.relative, config, os);
        self.file.kind = FileKind::InFolder;
        self.add_machine_config(object, map, findings);
    }

    fn add_machine_config(&mut self, value: Value, map: SourceMap, findings: Vec<Finding>) {
        let path = if self.file.relative.is_empty() { &self.file.path } else { &self.file.relative }.clone();
        self.file
            .objects
            .add_machine_config(Object::translated(&self.file.path, value, Translated { path, map }), findings);
    }

    fn add_standalone(&mut self, findings: Vec<Finding>) {
        self.file.kind = FileKind::Standalone;
        self.findings.extend(findings);
        if !self.file.relative.is_empty() {
            let cause = "it is not served: move it to common/, pools/POOL/ or hosts/NAME/, or name it in a local:";
            self.findings.push(Finding::warning(Rule::NotServed, &self.file.path, cause));
        }
    }
}

//! `*.host.bu`: Butane whose strings are filled in for each Host.
//!
//! The YAML is parsed first, so no value can change its structure. A template travels as a MachineConfig that has its text in
//! an annotation, so a cluster fills it too, and an edit is one write there.

mod budget;
mod costs;
mod guards;
mod jinja;
mod nesting;
mod overruns;
mod program;
mod uses;
mod values;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use values::HostValues;

use crate::acceptance::Acceptances;
use crate::butane::{self, Encoding, Expanded, LocalFiles, Source, TreeNode};
use crate::butane_spec::Variant;
use crate::document::{Lines, Style};
use crate::finding::{Finding, Severity};
use crate::limits::{MAX_EXPANDED_TEMPLATE_BYTES, MAX_TEMPLATE_BYTES, MAX_TEMPLATE_STRINGS, MIB};
use crate::rule::Rule;
use jinja::{Failure, Strings, has_jinja};

pub(crate) const SUFFIX: &str = ".host.bu";

pub(crate) struct Template {
    /// As findings name it.
    pub file: String,
    source: Source,
    strings: Strings,
    /// For each of those.
    starts: Vec<Start>,
}

/// Where a string stands in the file.
#[derive(Clone, Copy)]
struct Start {
    line: u32,
    /// Whether its lines follow, each on one of the file's.
    is_block: bool,
}

impl Template {
    /// There is none if it has an error that no host's values could mend.
    pub fn read(file: &str, text: &str) -> (Option<Self>, Vec<Finding>) {
        let mut source = match parse(file, text) {
            Ok(source) => source,
            Err(error) => return (None, vec![error]),
        };
        let mut findings = butane::expand(file, source.clone(), &mut NoFiles, Encoding::Uncompressed).findings;
        findings
            .retain(|finding| finding.id.drops_input() || matches!(finding.id, Rule::LocalFile | Rule::RepeatedKey));
        let mut findings = Acceptances::read(file, text, &mut Vec::new()).strictly(findings);

        let (mut strings, mut starts, file_lines) = (Strings::default(), Vec::new(), Vec::from_iter(text.lines()));
        each_with_jinja(&mut source.document.value, &mut source.document.lines, &mut |string, lines| {
            let next_line = file_lines.get(lines.line as usize).map(|line| line.trim());
            let start = *starts
                .push_mut(Start { line: lines.line, is_block: next_line == string.lines().next().map(str::trim) });
            findings.extend(strings.add(string).err().map(|failure| start.locate(file, failure)));
            // So that "{{ size }}" can be a number or a boolean where the field is one.
            lines.style = Style::Plain;
        });
        let is_sound = !findings.iter().any(Finding::is_error);
        (is_sound.then(|| Self { file: file.to_owned(), source, strings, starts }), findings)
    }

    pub fn variant(&self) -> Variant {
        self.source.spec.variant
    }

    pub fn fill(&self, host: &Arc<dyn HostValues>) -> Result<Expanded, Vec<Finding>> {
        let (mut filled, mut errors) = (Vec::new(), Vec::new());
        for (result, start) in self.strings.fill(host).into_iter().zip(&self.starts) {
            match result {
                Ok(text) => filled.push(text),
                Err(failure) => errors.push(start.locate(&self.file, failure)),
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        let (mut source, mut filled) = (self.source.clone(), filled.into_iter());
        each_with_jinja(&mut source.document.value, &mut source.document.lines, &mut |string, _| {
            *string = filled.next().unwrap_or_default();
        });
        let mut expanded = butane::expand(&self.file, source, &mut NoFiles, Encoding::Uncompressed);
        // Those that are left were accepted when it was read.
        expanded.findings.retain(|finding| !finding.id.drops_input());
        Ok(expanded)
    }
}

impl Start {
    fn locate(self, file: &str, Failure { line, cause }: Failure) -> Finding {
        let line = self.line + if self.is_block { line as u32 } else { 0 };
        Finding::new(Severity::Error, file, Some(line), cause).with_id(Rule::Template)
    }
}

/// For a file in a folder that is no template, but reads like one.
pub(crate) fn unfilled(file: &str, text: &str) -> Option<Finding> {
    let has_ours = |line: &str| {
        let mut inner = line.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0.trim()));
        !line.trim_start().starts_with('#') && inner.any(|word| ["name", "pool", "mac"].contains(&word))
    };
    let (_, line) = text.lines().zip(1..).find(|(line, _)| has_ours(line))?;
    let cause = format!("hosts get these braces as they are; to have them filled in, end the file's name in {SUFFIX}");
    Some(Finding::new(Severity::Warning, file, Some(line), cause).with_id(Rule::Template))
}

fn parse(file: &str, text: &str) -> Result<Source, Finding> {
    let refuse = |line, cause: &str| Finding::new(Severity::Error, file, line, cause).with_id(Rule::Template);
    if text.len() > MAX_TEMPLATE_BYTES {
        let cause = format!("it is larger than the limit of {} KiB for a template", MAX_TEMPLATE_BYTES >> 10);
        return Err(refuse(None, &(cause + "; move what is the same for every host to a plain .bu file")));
    }
    match Source::parse(file, text) {
        Ok(source) if source.spec.variant == Variant::OpenShift => {
            Err(refuse(None, "a template is part of an overlay, so its variant must be fcos or flatcar"))
        }
        Ok(source) => match Extent::of(&source.document.value).excess() {
            Some(cause) => Err(refuse(None, &cause)),
            None => Ok(source),
        },
        Err(error) if error.id == Rule::Syntax => {
            let near = error.line.unwrap_or(1);
            let mut lines =
                text.lines().zip(1..).filter(|(_, number)| (near.saturating_sub(1)..=near).contains(number));
            Err(lines.find_map(|(line, number)| Some(refuse(Some(number), unquoted(line)?))).unwrap_or(error))
        }
        Err(error) => Err(error),
    }
}

/// The size of a parsed template, which YAML's aliases can make far larger than its file.
#[derive(Default)]
struct Extent {
    bytes: u64,
    strings_with_jinja: usize,
}

impl Extent {
    /// What a value counts for, apart from its text.
    const VALUE_BYTES: u64 = 8;

    fn of(document: &Value) -> Self {
        let mut extent = Self::default();
        extent.add(document);
        extent
    }

    fn add(&mut self, value: &Value) {
        self.bytes += Self::VALUE_BYTES;
        match value {
            Value::String(text) => {
                self.bytes += text.len() as u64;
                self.strings_with_jinja += usize::from(has_jinja(text));
            }
            Value::Array(items) => {
                for item in items {
                    self.add(item);
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    self.bytes += key.len() as u64;
                    self.add(member);
                }
            }
            _ => {}
        }
    }

    fn excess(&self) -> Option<String> {
        if self.bytes > MAX_EXPANDED_TEMPLATE_BYTES {
            let limit = MAX_EXPANDED_TEMPLATE_BYTES / MIB;
            Some(format!("with its aliases written out, the template passes its limit of {limit} MiB"))
        } else if self.strings_with_jinja > MAX_TEMPLATE_STRINGS {
            Some(format!("the template passes its limit of {MAX_TEMPLATE_STRINGS} strings with Jinja"))
        } else {
            None
        }
    }
}

/// What to do, if the line has Jinja where YAML takes a brace for the start of a mapping.
fn unquoted(line: &str) -> Option<&'static str> {
    let (before, after) = line.split_at(["{{", "{%"].iter().filter_map(|mark| line.find(mark)).min()?);
    let is_in_quotes = ['"', '\''].iter().any(|quote| before.matches(*quote).count() % 2 == 1);
    if before.trim().is_empty() && after.starts_with("{%") {
        Some("a statement must lie within one string, as each is filled after the YAML is parsed")
    } else if !is_in_quotes && (before.trim_end().ends_with([':', '-']) || before.contains(['[', '{'])) {
        Some(
            "quote the whole value, as in \"{{ name }}\"; without quotes YAML takes a brace for the start of a mapping",
        )
    } else {
        None
    }
}

/// Keys are never filled.
fn each_with_jinja(value: &mut Value, lines: &mut Lines, visit: &mut impl FnMut(&mut String, &mut Lines)) {
    match value {
        Value::String(text) if has_jinja(text) => visit(text, lines),
        Value::Array(items) => {
            items.iter_mut().zip(&mut lines.children).for_each(|(item, lines)| each_with_jinja(item, lines, visit));
        }
        Value::Object(members) => {
            members.values_mut().zip(&mut lines.children).for_each(|(item, lines)| each_with_jinja(item, lines, visit));
        }
        _ => {}
    }
}

struct NoFiles;

impl LocalFiles for NoFiles {
    fn read(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err("a template cannot read files; move this entry to a plain .bu file".to_owned())
    }

    fn tree(&mut self, path: &str) -> Result<Vec<TreeNode>, String> {
        self.read(path).map(|_| Vec::new())
    }
}

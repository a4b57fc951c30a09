//! Reads `*.host.bu` files: Butane whose strings are filled in for each Host.
//!
//! The YAML is parsed first, so no value can change its structure. A template travels as a MachineConfig that has its text in
//! an annotation, so a cluster fills it too, and an edit is one write there.

mod budget;
mod costs;
mod failure;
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
use crate::butane::{self, ButaneSource, Encoding, Expanded, LocalFiles, TreeNode};
use crate::butane_spec::Variant;
use crate::document::{Lines, Style};
use crate::finding::{Finding, Severity};
use crate::limits::{MAX_EXPANDED_TEMPLATE_BYTES, MAX_TEMPLATE_BYTES, MAX_TEMPLATE_STRINGS, MIB};
use crate::rule::Rule;
use failure::StringFailure;
use jinja::{JinjaStrings, has_jinja};

pub(crate) const SUFFIX: &str = ".host.bu";

pub(crate) struct Template {
    /// The file's path, as findings name it.
    pub file: String,
    source: ButaneSource,
    strings: JinjaStrings,
    /// Where each of `strings` starts, in the same order.
    starts: Vec<StringStart>,
}

/// Where a string stands in the file.
#[derive(Clone, Copy)]
struct StringStart {
    line: u32,
    /// Whether it is a block scalar, whose lines follow one by one in the file.
    is_block: bool,
}

impl Template {
    /// Returns no template if the file has an error that no host's values could mend.
    pub fn read(file: &str, text: &str) -> (Option<Self>, Vec<Finding>) {
        let mut source = match parse(file, text) {
            Ok(source) => source,
            Err(error) => return (None, vec![error]),
        };
        let mut findings = butane::expand(file, source.clone(), &mut RefusedFiles, Encoding::Uncompressed).findings;
        findings
            .retain(|finding| finding.id.drops_input() || matches!(finding.id, Rule::LocalFile | Rule::RepeatedKey));
        let mut findings = Acceptances::read(file, text, &mut Vec::new()).strictly(findings);

        let file_lines: Vec<&str> = text.lines().collect();
        let mut strings = JinjaStrings::default();
        let mut starts = Vec::new();
        each_with_jinja(&mut source.document.value, &mut source.document.lines, &mut |string, lines| {
            let next_line = file_lines.get(lines.line as usize).map(|line| line.trim());
            let is_block = next_line == string.lines().next().map(str::trim);
            let start = StringStart { line: lines.line, is_block };
            starts.push(start);
            if let Err(failure) = strings.add(string) {
                findings.push(start.locate(file, failure));
            }
            // This lets "{{ size }}" be a number or a boolean where the field is one.
            lines.style = Style::Plain;
        });
        if findings.iter().any(Finding::is_error) {
            return (None, findings);
        }
        (Some(Self { file: file.to_owned(), source, strings, starts }), findings)
    }

    pub fn variant(&self) -> Variant {
        self.source.spec.variant
    }

    pub fn fill(&self, host: &Arc<dyn HostValues>) -> Result<Expanded, Vec<Finding>> {
        let mut filled = Vec::new();
        let mut errors = Vec::new();
        for (result, start) in self.strings.fill(host).into_iter().zip(&self.starts) {
            match result {
                Ok(text) => filled.push(text),
                Err(failure) => errors.push(start.locate(&self.file, failure)),
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        let mut source = self.source.clone();
        // With no errors, there is a text for each string that `read` visited, in the same order.
        let mut filled = filled.into_iter();
        each_with_jinja(&mut source.document.value, &mut source.document.lines, &mut |string, _| {
            *string = filled.next().unwrap_or_default();
        });
        let mut expanded = butane::expand(&self.file, source, &mut RefusedFiles, Encoding::Uncompressed);
        // Any finding about dropped input was accepted when the template was read, or there would be no template.
        expanded.findings.retain(|finding| !finding.id.drops_input());
        Ok(expanded)
    }
}

impl StringStart {
    fn locate(self, file: &str, StringFailure { line, cause }: StringFailure) -> Finding {
        let line = if self.is_block { self.line + line as u32 } else { self.line };
        Finding::new(Severity::Error, file, Some(line), cause).with_id(Rule::Template)
    }
}

/// Returns a warning for a file in a folder that is not a template, but reads like one.
pub(crate) fn unfilled(file: &str, text: &str) -> Option<Finding> {
    let has_host_variable = |line: &str| {
        let is_comment = line.trim_start().starts_with('#');
        let mut in_braces = line.split("{{").skip(1).filter_map(|rest| rest.split_once("}}"));
        !is_comment && in_braces.any(|(expression, _)| ["name", "pool", "mac"].contains(&expression.trim()))
    };
    let (_, line) = text.lines().zip(1..).find(|(line, _)| has_host_variable(line))?;
    let cause = format!("hosts get these braces as they are; to have them filled in, end the file's name in {SUFFIX}");
    Some(Finding::new(Severity::Warning, file, Some(line), cause).with_id(Rule::Template))
}

fn parse(file: &str, text: &str) -> Result<ButaneSource, Finding> {
    let refuse = |cause: &str| Finding::error(file, cause).with_id(Rule::Template);
    if text.len() > MAX_TEMPLATE_BYTES {
        let cause = format!("it is larger than the limit of {} KiB for a template", MAX_TEMPLATE_BYTES >> 10);
        return Err(refuse(&(cause + "; move what is the same for every host to a plain .bu file")));
    }
    let source = ButaneSource::parse(file, text).map_err(|error| blame_unquoted_jinja(file, text, error))?;
    if source.spec.variant == Variant::OpenShift {
        return Err(refuse("a template is part of an overlay, so its variant must be fcos or flatcar"));
    }
    if let Some(cause) = Extent::of(&source.document.value).excess() {
        return Err(refuse(&cause));
    }
    Ok(source)
}

/// Replaces an error of YAML syntax with advice, if its line or the one above has Jinja outside quotes.
fn blame_unquoted_jinja(file: &str, text: &str, error: Finding) -> Finding {
    if error.id != Rule::Syntax {
        return error;
    }
    let error_line = error.line.unwrap_or(1);
    let nearby = error_line.saturating_sub(1)..=error_line;
    for (line, number) in text.lines().zip(1..) {
        if nearby.contains(&number)
            && let Some(advice) = advice_on_unquoted(line)
        {
            return Finding::new(Severity::Error, file, Some(number), advice).with_id(Rule::Template);
        }
    }
    error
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

/// Says what to do, if the line has Jinja where YAML takes a brace for the start of a mapping.
fn advice_on_unquoted(line: &str) -> Option<&'static str> {
    let first_brace = ["{{", "{%"].iter().filter_map(|mark| line.find(mark)).min()?;
    let (before, after) = line.split_at(first_brace);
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

/// Visits each string that holds Jinja. Keys are never filled, so they are passed over.
fn each_with_jinja(value: &mut Value, lines: &mut Lines, visit: &mut impl FnMut(&mut String, &mut Lines)) {
    match value {
        Value::String(text) if has_jinja(text) => visit(text, lines),
        Value::Array(items) => {
            for (item, lines) in items.iter_mut().zip(&mut lines.children) {
                each_with_jinja(item, lines, visit);
            }
        }
        Value::Object(members) => {
            for (member, lines) in members.values_mut().zip(&mut lines.children) {
                each_with_jinja(member, lines, visit);
            }
        }
        _ => {}
    }
}

/// Refuses each `local:` of a template.
struct RefusedFiles;

impl RefusedFiles {
    const CAUSE: &str = "a template cannot read files; move this entry to a plain .bu file";
}

impl LocalFiles for RefusedFiles {
    fn read(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err(Self::CAUSE.to_owned())
    }

    fn tree(&mut self, _: &str) -> Result<Vec<TreeNode>, String> {
        Err(Self::CAUSE.to_owned())
    }
}

//! Builds values from a parser's events, within the limits on depth, size and aliases.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::{Document, Lines, Style, YamlRules};
use crate::finding::quoted_word;
use crate::limits::{MAX_ALIAS_BYTES, MAX_FILE_VALUES, MAX_NESTING, MAX_PROBLEMS, MIB};

/// Roughly what a value costs in memory beyond its text.
const VALUE_OVERHEAD_BYTES: u64 = 128;
pub const NO_ANCHOR: usize = 0;

/// What is wrong on a line of the text. The caller knows the file, and whether this is an error or a warning.
pub struct TextFault {
    pub line: u32,
    pub cause: String,
}

impl TextFault {
    pub fn new(line: impl TryInto<u32>, cause: impl Into<String>) -> Self {
        Self { line: line.try_into().unwrap_or(u32::MAX), cause: cause.into() }
    }

    pub fn too_deep(line: impl TryInto<u32>) -> Self {
        Self::new(line, format!("it nests deeper than the limit of {MAX_NESTING} levels"))
    }
}

/// A finished value, with the size and the height that a copy of it would add.
#[derive(Clone)]
struct Node {
    value: Value,
    lines: Lines,
    bytes: u64,
    height: usize,
}

/// A mapping's key and its line, while its value is being read.
enum PendingKey {
    Named(String, u32),
    Merge(u32),
}

struct Member {
    value: Value,
    lines: Lines,
    /// Whether the member came from a `<<`.
    inherited: bool,
}

enum Children {
    Items(Vec<Value>, Vec<Lines>),
    Members(BTreeMap<String, Member>, Option<PendingKey>),
}

/// A list or a mapping that has not ended yet.
struct OpenCollection {
    children: Children,
    line: u32,
    anchor: usize,
    bytes: u64,
    height: usize,
}

#[derive(Default)]
pub struct Builder {
    pub reader: YamlRules,
    pub documents: Vec<Document>,
    pub warnings: Vec<TextFault>,
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, Node>,
    copied_bytes: u64,
    values: usize,
}

impl Builder {
    pub fn new(reader: YamlRules) -> Self {
        Self { reader, ..Self::default() }
    }

    pub fn open_list(&mut self, line: u32, anchor: usize) -> Result<(), TextFault> {
        self.open(Children::Items(Vec::new(), Vec::new()), line, anchor)
    }

    pub fn open_mapping(&mut self, line: u32, anchor: usize) -> Result<(), TextFault> {
        self.open(Children::Members(BTreeMap::new(), None), line, anchor)
    }

    fn open(&mut self, children: Children, line: u32, anchor: usize) -> Result<(), TextFault> {
        if self.open.len() == MAX_NESTING {
            return Err(TextFault::too_deep(line));
        }
        self.open.push(OpenCollection { children, line, anchor, bytes: VALUE_OVERHEAD_BYTES, height: 1 });
        Ok(())
    }

    pub fn close(&mut self) -> Result<(), TextFault> {
        let Some(OpenCollection { children, line, anchor, bytes, height }) = self.open.pop() else { return Ok(()) };
        let (value, lines) = match children {
            Children::Items(values, lines) => (Value::Array(values), Lines::of_list(line, lines)),
            Children::Members(members, _) => {
                let (values, lines): (_, Vec<_>) =
                    members.into_iter().map(|(key, member)| ((key, member.value), member.lines)).unzip();
                (Value::Object(values), Lines::of_list(line, lines))
            }
        };
        self.add(Node { value, lines, bytes, height }, anchor)
    }

    pub fn scalar(&mut self, value: Value, style: Style, line: u32, anchor: usize) -> Result<(), TextFault> {
        let bytes = VALUE_OVERHEAD_BYTES + value.as_str().map_or(0, str::len) as u64;
        self.add(Node { value, lines: Lines { style, ..Lines::at(line) }, bytes, height: 0 }, anchor)
    }

    /// Takes an unquoted `<<`, which merges where it is a key and is text elsewhere.
    pub fn merge_marker(&mut self, line: u32) -> Result<(), TextFault> {
        if let Some(OpenCollection { children: Children::Members(_, key @ None), .. }) = self.open.last_mut() {
            *key = Some(PendingKey::Merge(line));
            return Ok(());
        }
        self.scalar("<<".into(), Style::Text, line, NO_ANCHOR)
    }

    pub fn alias(&mut self, anchor: usize, line: u32) -> Result<(), TextFault> {
        let Some(node) = self.anchors.get(&anchor) else {
            return Err(TextFault::new(line, "an alias lies inside its own anchor"));
        };
        if self.open.len() + node.height > MAX_NESTING {
            return Err(TextFault::too_deep(line));
        }
        let copy = charged_copy(node, &mut self.copied_bytes, line)?;
        self.add(copy, NO_ANCHOR)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), TextFault> {
        let line = node.lines.line;
        self.values += 1;
        if self.values > MAX_FILE_VALUES {
            return Err(TextFault::new(line, format!("it has more than the limit of {MAX_FILE_VALUES} values a file")));
        }
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, charged_copy(&node, &mut self.copied_bytes, line)?);
        }
        self.warnings.truncate(MAX_PROBLEMS);
        let Node { value, mut lines, bytes, height } = node;
        let Some(parent) = self.open.last_mut() else {
            // Butane reads only the first document, even if that is empty.
            let is_butanes_first = self.reader == YamlRules::Butane && self.documents.is_empty();
            if !value.is_null() || is_butanes_first {
                self.documents.push(Document { value, lines });
            }
            return Ok(());
        };
        parent.bytes += bytes;
        parent.height = parent.height.max(height + 1);
        match &mut parent.children {
            Children::Items(..) if value.is_null() && self.reader == YamlRules::Butane => {}
            Children::Items(values, item_lines) => {
                values.push(value);
                item_lines.push(lines);
            }
            Children::Members(members, pending) => match pending.take() {
                None => *pending = Some(PendingKey::Named(key_text(value, line)?, line)),
                Some(PendingKey::Merge(line)) if self.reader == YamlRules::Butane => {
                    for (key, value, lines) in merged_members(value, lines, line)? {
                        members.entry(key).or_insert(Member { value, lines, inherited: true });
                    }
                }
                Some(PendingKey::Merge(line)) => {
                    inherit(members, merged_members(value, lines, line)?, line, &mut self.warnings);
                }
                Some(PendingKey::Named(key, line)) => {
                    if let Some(earlier) = members.get(&key).filter(|member| !member.inherited) {
                        let key = quoted_word(&key);
                        let earlier_line = earlier.lines.line;
                        let cause = format!("the key {key} is repeated; the value on line {earlier_line} is ignored");
                        self.warnings.push(TextFault::new(line, cause));
                        lines.is_repeated = true;
                    }
                    lines.line = line;
                    members.insert(key, Member { value, lines, inherited: false });
                }
            },
        }
        Ok(())
    }
}

/// Copies a node for an anchor or an alias, and counts the copy against the limit.
fn charged_copy(node: &Node, copied_bytes: &mut u64, line: u32) -> Result<Node, TextFault> {
    *copied_bytes += node.bytes;
    if *copied_bytes > MAX_ALIAS_BYTES {
        let cause = format!("its anchors and aliases expand past the limit of {} MiB", MAX_ALIAS_BYTES / MIB);
        return Err(TextFault::new(line, cause));
    }
    Ok(node.clone())
}

fn key_text(key: Value, line: u32) -> Result<String, TextFault> {
    match key {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        Value::Null => Err(TextFault::new(line, "a key is empty")),
        _ => Err(TextFault::new(line, "a key is a list or a mapping; is a {{ template }} still to be filled in?")),
    }
}

/// Returns the members of the mapping or mappings that follow `<<`. The first with a key has precedence.
fn merged_members(value: Value, lines: Lines, line: u32) -> Result<Vec<(String, Value, Lines)>, TextFault> {
    let sources = match value {
        Value::Array(sources) => sources.into_iter().zip(lines.children).collect(),
        source => vec![(source, lines)],
    };
    let mut members = Vec::new();
    for (source, lines) in sources {
        let Value::Object(source) = source else {
            return Err(TextFault::new(line, "<< takes a mapping or a list of mappings"));
        };
        members.extend(source.into_iter().zip(lines.children).map(|((key, value), lines)| (key, value, lines)));
    }
    Ok(members)
}

/// Kubernetes applies `<<` where it stands, so unlike in most YAML readers it replaces the keys above it.
fn inherit(
    members: &mut BTreeMap<String, Member>,
    merged: Vec<(String, Value, Lines)>,
    line: u32,
    warnings: &mut Vec<TextFault>,
) {
    for (key, value, lines) in merged.into_iter().rev() {
        if members.get(&key).is_some_and(|member| !member.inherited && member.value != value) {
            let cause = format!("<< replaces the key {} above it; put << first", quoted_word(&key));
            warnings.push(TextFault::new(line, cause));
        }
        members.insert(key, Member { value, lines: Lines { line, ..lines }, inherited: true });
    }
}

//! Writes YAML byte for byte as go-yaml v2 does, because a rendered name is a hash of those bytes.

use std::io::{BufWriter, Write};

use serde_json::Value;

use super::scalar;

const NEXT_LINE: char = '\u{85}';
const INDENT: usize = 2;
const FOLD_AFTER_COLUMN: usize = 80;
const LONGEST_SIMPLE_KEY_BYTES: usize = 128;

/// Writes one YAML document with sorted keys, laid out as `kubectl` would, that YAML 1.1 and 1.2 readers read alike.
pub fn to_yaml(value: &Value) -> String {
    match String::from_utf8(Emitter::document(value, true, Vec::new())) {
        Ok(yaml) => yaml,
        // The emitter writes only whole characters, so nothing is ever replaced.
        Err(error) => String::from_utf8_lossy(error.as_bytes()).into_owned(),
    }
}

/// Hashes go-yaml's own output, also where that would not read back the same as [`to_yaml`]'s. The text is never held.
pub(crate) fn hash_go_yaml(value: &Value, hasher: &mut impl Write) {
    Emitter::document(value, false, BufWriter::new(hasher));
}

#[derive(Clone, Copy, PartialEq)]
enum ScalarStyle {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    Literal,
}

/// What precedes a value on its line.
#[derive(Clone, Copy, PartialEq)]
enum After {
    Nothing,
    Key,
    Indicator,
}

struct Emitter<W> {
    /// This is a buffer or a hasher, so no write can fail.
    out: W,
    has_begun: bool,
    column: usize,
    /// Whether to depart from go-yaml where its output would not read back the same.
    is_portable: bool,
}

impl<W: Write> Emitter<W> {
    fn document(value: &Value, is_portable: bool, out: W) -> W {
        let mut emitter = Self { out, has_begun: false, column: 0, is_portable };
        emitter.value(value, 0, After::Nothing);
        emitter.start_line(0);
        emitter.out
    }

    fn value(&mut self, value: &Value, indent: usize, after: After) {
        let inline = after == After::Indicator;
        match value {
            Value::Object(members) if !members.is_empty() => {
                for (index, (key, member)) in members.iter().enumerate() {
                    self.start_entry(indent, inline && index == 0);
                    self.member(key, member, indent);
                }
            }
            Value::Array(items) if !items.is_empty() => {
                let indent = if after == After::Key { indent - INDENT } else { indent };
                for (index, item) in items.iter().enumerate() {
                    self.start_entry(indent, inline && index == 0);
                    self.push('-');
                    self.value(item, indent + INDENT, After::Indicator);
                }
            }
            _ => {
                if after != After::Nothing {
                    self.push(' ');
                }
                match value {
                    Value::String(text) => self.string(text, Some(indent.max(INDENT))),
                    _ => self.push_str(&value.to_string()),
                }
            }
        }
    }

    fn member(&mut self, key: &str, value: &Value, indent: usize) {
        let simple = key.len() <= LONGEST_SIMPLE_KEY_BYTES && !key.contains(is_break);
        if simple {
            self.string(key, None);
        } else {
            self.push_str("? ");
            self.string(key, Some(indent + INDENT));
            self.start_line(indent);
        }
        self.push(':');
        self.value(value, indent + INDENT, if simple { After::Key } else { After::Indicator });
    }

    /// With no indent, the string stays on one line.
    fn string(&mut self, text: &str, indent: Option<usize>) {
        if !self.is_portable && !text.is_ascii() && text.contains(NEXT_LINE) {
            return self.string(&with_next_lines_folded(text), indent);
        }
        let would_be_misread = self.is_portable && (text == "<<" || text.contains(['\u{2028}', '\u{2029}']));
        let style = if would_be_misread { ScalarStyle::DoubleQuoted } else { style_of(text) };
        match style {
            ScalarStyle::Plain => self.folded(text, indent, false),
            ScalarStyle::SingleQuoted => {
                self.push('\'');
                self.folded(text, indent, true);
                self.push('\'');
            }
            ScalarStyle::DoubleQuoted => self.double_quoted(text, indent),
            ScalarStyle::Literal => self.literal(text, indent.unwrap_or(INDENT)),
        }
    }

    fn folded(&mut self, text: &str, indent: Option<usize>, quoted: bool) {
        if !text.contains(' ') && !text.contains('\'') && text.is_ascii() {
            return self.push_str(text);
        }
        for (at, character) in text.char_indices() {
            if let Some(indent) = self.fold_at(text, at, indent)
                && !text[at + 1..].starts_with(' ')
            {
                self.start_line(indent);
            } else if quoted && character == '\'' {
                self.push_str("''");
            } else {
                self.push_indented(character, indent.unwrap_or(0));
            }
        }
    }

    /// Returns the indent to continue at, if a line may end at this byte.
    fn fold_at(&self, text: &str, at: usize, indent: Option<usize>) -> Option<usize> {
        let bytes = text.as_bytes();
        let is_inside = at > 0 && at + 1 < text.len();
        let is_first_space = is_inside && bytes[at] == b' ' && bytes[at - 1] != b' ';
        if self.column > FOLD_AFTER_COLUMN && is_first_space { indent } else { None }
    }

    fn double_quoted(&mut self, text: &str, indent: Option<usize>) {
        // go-yaml looks for a byte-order mark at the start of the string, whichever character it is testing.
        let escape_all = text.starts_with('\u{feff}');
        self.push('"');
        for (at, character) in text.char_indices() {
            if escape_all || !is_printable(character) || is_break(character) || matches!(character, '"' | '\\') {
                self.push_str(&escaped(character));
            } else if let Some(indent) = self.fold_at(text, at, indent) {
                self.start_line(indent);
                if text[at + 1..].starts_with(' ') {
                    self.push('\\');
                }
            } else {
                self.push(character);
            }
        }
        self.push('"');
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.push('|');
        if text.starts_with(|first| first == ' ' || is_break(first)) {
            self.push_str(&INDENT.to_string());
        }
        match text.strip_suffix(is_break) {
            None => self.push('-'),
            Some(rest) if rest.is_empty() || rest.ends_with(is_break) => self.push('+'),
            Some(_) => {}
        }
        self.start_line(0);
        for character in text.chars() {
            self.push_indented(character, indent);
        }
    }

    fn push_indented(&mut self, character: char, indent: usize) {
        if is_break(character) {
            self.push(character);
            self.column = 0;
            return;
        }
        if self.column == 0 && self.has_begun {
            self.start_line(indent);
        }
        self.push(character);
    }

    fn start_entry(&mut self, indent: usize, on_this_line: bool) {
        if on_this_line {
            self.push(' ');
        } else {
            self.start_line(indent);
        }
    }

    fn start_line(&mut self, indent: usize) {
        if self.column > 0 {
            self.push('\n');
        }
        for _ in 0..indent {
            self.push(' ');
        }
        self.column = indent;
    }

    fn push(&mut self, character: char) {
        self.write(character.encode_utf8(&mut [0; 4]), 1);
    }

    fn push_str(&mut self, ascii: &str) {
        self.write(ascii, ascii.len());
    }

    fn write(&mut self, text: &str, columns: usize) {
        let _ = self.out.write_all(text.as_bytes());
        self.has_begun |= columns > 0;
        self.column += columns;
    }
}

/// OpenShift hands go-yaml JSON to read first, and there [`NEXT_LINE`] folds as a line break in quotes does.
fn with_next_lines_folded(mut text: &str) -> String {
    let mut folded = String::new();
    while let Some((before, after)) = text.split_once(NEXT_LINE) {
        text = after.trim_start_matches([' ', NEXT_LINE]);
        let further = after[..after.len() - text.len()].matches(NEXT_LINE).count();
        folded += before.trim_end_matches(' ');
        if further == 0 {
            folded.push(' ');
        } else {
            folded += &"\n".repeat(further);
        }
    }
    folded + text
}

fn style_of(text: &str) -> ScalarStyle {
    // Most of a config is data URLs, which have none of what the loop looks for.
    let is_one_word = text.bytes().fold(true, |is_graphic, byte| is_graphic & byte.is_ascii_graphic());
    let to_examine = if is_one_word { "" } else { text };
    let mut has_break = false;
    let mut space_after_break = false;
    let mut previous = 'x';
    for character in to_examine.chars() {
        if !is_printable(character) || (previous == ' ' && is_break(character)) {
            return ScalarStyle::DoubleQuoted;
        }
        has_break |= is_break(character);
        space_after_break |= character == ' ' && is_break(previous);
        previous = character;
    }
    if has_break && text.contains('\n') {
        if text.ends_with(' ') { ScalarStyle::DoubleQuoted } else { ScalarStyle::Literal }
    } else if space_after_break || scalar::is_ambiguous(text) {
        ScalarStyle::DoubleQuoted
    } else if has_break || text.starts_with(' ') || text.ends_with(' ') || looks_like_syntax(text) {
        ScalarStyle::SingleQuoted
    } else {
        ScalarStyle::Plain
    }
}

fn looks_like_syntax(text: &str) -> bool {
    text.starts_with(|first| "#,[]{}&*!|>'\"%@`".contains(first))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with(':')
        || (text.contains(' ') && (text.contains(": ") || text.contains(" #")))
}

fn is_printable(character: char) -> bool {
    matches!(character, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && character != '\u{feff}'
}

fn is_break(character: char) -> bool {
    matches!(character, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn escaped(character: char) -> String {
    let letter = match character {
        '\0' => '0',
        '\x07' => 'a',
        '\x08' => 'b',
        '\t' => 't',
        '\n' => 'n',
        '\x0b' => 'v',
        '\x0c' => 'f',
        '\r' => 'r',
        '\x1b' => 'e',
        '\u{85}' => 'N',
        '\u{a0}' => '_',
        '\u{2028}' => 'L',
        '\u{2029}' => 'P',
        '"' | '\\' => character,
        '\x01'..='\u{ff}' => return format!("\\x{:02X}", u32::from(character)),
        '\u{100}'..='\u{ffff}' => return format!("\\u{:04X}", u32::from(character)),
        _ => return format!("\\U{:08X}", u32::from(character)),
    };
    format!("\\{letter}")
}

//! Writes YAML byte for byte as go-yaml v2 does, because a rendered name is a hash of those bytes.

use std::io::{BufWriter, Write};

use serde_json::Value;

use super::scalar;

const NEXT_LINE: char = '\u{85}';
const INDENT: usize = 2;
const FOLD_AFTER_COLUMN: usize = 80;
const LONGEST_SIMPLE_KEY_BYTES: usize = 128;

/// One YAML document with sorted keys, laid out as `kubectl` would, that YAML 1.1 and 1.2 readers read alike.
pub fn to_yaml(value: &Value) -> String {
    String::from_utf8(Emitter::document(value, true, Vec::new())).unwrap_or_default()
}

/// As [`to_yaml`], but also where go-yaml's own output would not read back the same. The text is never held.
pub(crate) fn hash_go_yaml(value: &Value, hasher: &mut impl Write) {
    Emitter::document(value, false, BufWriter::new(hasher));
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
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
    /// It takes every write.
    out: W,
    has_begun: bool,
    column: usize,
    portable: bool,
}

impl<W: Write> Emitter<W> {
    fn document(value: &Value, portable: bool, out: W) -> W {
        let mut emitter = Self { out, has_begun: false, column: 0, portable };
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
                    other => self.push_str(&other.to_string()),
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
        if !self.portable && !text.is_ascii() && text.contains(NEXT_LINE) {
            return self.string(&with_next_lines_folded(text), indent);
        }
        let misread = self.portable && (text == "<<" || text.contains(['\u{2028}', '\u{2029}']));
        match if misread { Style::DoubleQuoted } else { style_of(text) } {
            Style::Plain => self.folded(text, indent, false),
            Style::SingleQuoted => {
                self.push('\'');
                self.folded(text, indent, true);
                self.push('\'');
            }
            Style::DoubleQuoted => self.double_quoted(text, indent),
            Style::Literal => self.literal(text, indent.unwrap_or(INDENT)),
        }
    }

    fn folded(&mut self, text: &str, indent: Option<usize>, quoted: bool) {
        if !text.contains(' ') && !text.contains('\'') && text.is_ascii() {
            return self.push_str(text);
        }
        for (at, character) in text.char_indices() {
            match self.fold_at(text, at, indent).filter(|_| !text[at + 1..].starts_with(' ')) {
                Some(indent) => self.start_line(indent),
                None if quoted && character == '\'' => self.push_str("''"),
                None => self.push_indented(character, indent.unwrap_or(0)),
            }
        }
    }

    /// The indent to continue at, if a line may end at this byte.
    fn fold_at(&self, text: &str, at: usize, indent: Option<usize>) -> Option<usize> {
        let inside = at > 0 && at + 1 < text.len();
        let bytes = text.as_bytes();
        indent.filter(|_| self.column > FOLD_AFTER_COLUMN && inside && bytes[at] == b' ' && bytes[at - 1] != b' ')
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
        text.chars().for_each(|character| self.push_indented(character, indent));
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
        if on_this_line { self.push(' ') } else { self.start_line(indent) }
    }

    fn start_line(&mut self, indent: usize) {
        if self.column > 0 {
            self.push('\n');
        }
        (0..indent).for_each(|_| self.push(' '));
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

/// OpenShift hands go-yaml JSON to read first, and there this character folds as a line break in quotes does.
fn with_next_lines_folded(mut text: &str) -> String {
    let mut folded = String::new();
    while let Some((before, after)) = text.split_once(NEXT_LINE) {
        text = after.trim_start_matches([' ', NEXT_LINE]);
        let further = after[..after.len() - text.len()].matches(NEXT_LINE).count();
        folded += before.trim_end_matches(' ');
        folded += &if further == 0 { " ".to_owned() } else { "\n".repeat(further) };
    }
    folded + text
}

fn style_of(text: &str) -> Style {
    let (mut has_break, mut space_after_break, mut previous) = (false, false, 'x');
    // Most of a config is data URLs, which have none of what the loop looks for.
    let is_one_word = text.bytes().fold(true, |all, byte| all & byte.is_ascii_graphic());
    for character in if is_one_word { "" } else { text }.chars() {
        if !is_printable(character) || (previous == ' ' && is_break(character)) {
            return Style::DoubleQuoted;
        }
        has_break |= is_break(character);
        space_after_break |= character == ' ' && is_break(previous);
        previous = character;
    }
    if has_break && text.contains('\n') {
        if text.ends_with(' ') { Style::DoubleQuoted } else { Style::Literal }
    } else if space_after_break || scalar::is_ambiguous(text) {
        Style::DoubleQuoted
    } else if has_break || text.starts_with(' ') || text.ends_with(' ') || looks_like_syntax(text) {
        Style::SingleQuoted
    } else {
        Style::Plain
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

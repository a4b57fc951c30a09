//! Feeds YAML to the builder. Only the grammar is the parser's: what a scalar means follows the reader.

use std::borrow::Cow;

use granit_parser::{BorrowedInput, ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};
use serde_json::Value;

use super::tree::{Builder, TextFault};
use super::{Style, YamlRules, json, lenient, scalar};

/// Files joined with `cat` keep a byte-order mark at the start of each.
const JOINED_MARK: &str = "\n\u{feff}";

pub fn read(text: &str, builder: &mut Builder) -> Result<(), TextFault> {
    let text = if text.contains(JOINED_MARK) { Cow::from(text.replace(JOINED_MARK, "\n")) } else { text.into() };
    // The parser would take it for the end of the input, and a file cut short by a crash can be padded with it.
    if let Some(line) = text.lines().position(|line| line.contains('\0')) {
        return Err(TextFault::new(line + 1, "it holds a NUL byte; save it as UTF-8 text"));
    }
    let mut stopped_by = feed(Parser::new_from_str(&text), &text, builder)?;
    if stopped_by.as_ref().is_some_and(lenient::may_accept) {
        *builder = Builder::new(builder.reader);
        stopped_by = match lenient::unescape_apostrophes(&text) {
            Ok(rewritten) => feed(lenient::parser(&rewritten), &rewritten, builder)?,
            Err(error) => Some(error),
        };
    }
    match stopped_by {
        Some(error) => Err(explain(&error, &text)),
        None => Ok(()),
    }
}

/// Passes the parser's events to the builder. Returns the error in the grammar that stopped the parser, if one did.
fn feed<'a>(
    parser: Parser<'a, impl BorrowedInput<'a>>,
    text: &str,
    builder: &mut Builder,
) -> Result<Option<ScanError>, TextFault> {
    for event in parser {
        let (event, span) = match event {
            Ok(parsed) => parsed,
            Err(error) => return Ok(Some(error)),
        };
        let line = u32::try_from(span.start.line()).unwrap_or(u32::MAX);
        match event {
            Event::Scalar { mut value, style, anchor_id, tag, .. } => {
                // The parser ends a block with a line break even where the file ends without one. go-yaml does not.
                let is_block = matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. });
                let is_last_block = is_block && span.byte_range().is_some_and(|range| range.end == text.len());
                if is_last_block && !text.trim_end_matches(' ').ends_with(['\n', '\r']) && value.ends_with('\n') {
                    value.to_mut().pop();
                }
                let plain = matches!(style, ScalarStyle::Plain { .. });
                if plain && tag.is_none() && value == "<<" {
                    builder.merge_marker(line)?;
                } else {
                    let style = style_of(plain, tag.as_deref());
                    builder.scalar(meaning(value, style, builder.reader, line)?, style, line, anchor_id)?;
                }
            }
            Event::SequenceStart { anchor_id, .. } => builder.open_list(line, anchor_id)?,
            Event::MappingStart { anchor_id, .. } => builder.open_mapping(line, anchor_id)?,
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => builder.close()?,
            Event::Alias { anchor_id, .. } => builder.alias(anchor_id, line)?,
            _ => {}
        }
    }
    Ok(None)
}

fn style_of(plain: bool, tag: Option<&Tag>) -> Style {
    let Some(tag) = tag else {
        return if plain { Style::Plain } else { Style::Text };
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("int" | "float" | "bool" | "null") => Style::Plain,
        Some("binary") => Style::Binary,
        _ => Style::Text,
    }
}

fn meaning(text: Cow<str>, style: Style, reader: YamlRules, line: u32) -> Result<Value, TextFault> {
    let typed = match (style, reader) {
        (Style::Plain, YamlRules::Kubernetes) => scalar::typed(&text),
        (Style::Plain, YamlRules::Butane) => scalar::typed(&text).filter(Value::is_null),
        (Style::Binary, YamlRules::Kubernetes) => {
            let decoded = scalar::binary(&text).and_then(|bytes| String::from_utf8(bytes).ok());
            let Some(decoded) = decoded else {
                return Err(TextFault::new(line, "!!binary is not base64 of UTF-8 text"));
            };
            Some(decoded.into())
        }
        _ => None,
    };
    Ok(typed.unwrap_or_else(|| text.into()))
}

/// In text that starts as JSON does, YAML's grammar fails some way past the mistake, and for another reason.
fn meant_as_json(text: &str) -> Option<TextFault> {
    let start = text.trim_start();
    let opens_an_object = start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '/']));
    let starts_as_json = opens_an_object || start.starts_with("//") || start.starts_with("/*");
    // More documents may follow one that is JSON, and the mistake may be in those.
    if !starts_as_json || text.contains("\n---") {
        return None;
    }
    json::mistake(text.as_bytes())
}

/// Puts the parser's error in terms of what the writer probably did.
fn explain(error: &ScanError, text: &str) -> TextFault {
    let line = error.marker().line();
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return TextFault::too_deep(line);
    }
    let nearby_lines = || text.lines().skip(line.saturating_sub(2)).take(2);
    if nearby_lines().any(|line| line.starts_with("```")) {
        return invalid(line, "remove the Markdown fence");
    }
    if nearby_lines().any(|line| line.contains('\u{a0}')) {
        return invalid(line, "this line or the one above has a no-break space");
    }
    if let Some(mistake) = meant_as_json(text) {
        return invalid(mistake.line, &mistake.cause);
    }
    match error.kind() {
        ErrorKind::UnexpectedCharacter { .. } => {
            invalid(line, "a value cannot start with this character; put it in quotes")
        }
        ErrorKind::UnknownQuotedScalarEscape => {
            invalid(line, "a backslash in double quotes starts no escape; double it")
        }
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar
        | ErrorKind::TabAtBlockScalarStart => {
            // The parser may name the start of the value that the tab follows.
            let is_tabbed = |line: &str| line.trim_start_matches(' ').starts_with('\t');
            let later = text.lines().skip(line.saturating_sub(1)).position(is_tabbed).unwrap_or(0);
            invalid(line + later, "a tab is used to indent; use spaces")
        }
        _ => invalid(line, &error.info()),
    }
}

fn invalid(line: impl TryInto<u32>, cause: &str) -> TextFault {
    TextFault::new(line, format!("it is not valid YAML or JSON: {cause}"))
}

//! Feeds YAML to the builder. Only the grammar is the parser's: what a scalar means follows the reader.

use std::borrow::Cow;

use granit_parser::{BorrowedInput, ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};
use serde_json::Value;

use super::tree::{Builder, Refusal};
use super::{Reader, Style, json, lenient, scalar};

/// Files joined with `cat` keep a byte-order mark at the start of each.
const JOINED_MARK: &str = "\n\u{feff}";

pub fn read(text: &str, builder: &mut Builder) -> Result<(), Refusal> {
    let text = if text.contains(JOINED_MARK) { Cow::from(text.replace(JOINED_MARK, "\n")) } else { text.into() };
    // The parser would take it for the end of the input, and a file cut short by a crash can be padded with it.
    if let Some(line) = text.lines().position(|line| line.contains('\0')) {
        return Err(Refusal::new(line + 1, "it holds a NUL byte; save it as UTF-8 text"));
    }
    let mut stopped_by = feed(Parser::new_from_str(&text), &text, builder)?;
    if stopped_by.as_ref().is_some_and(lenient::may_accept) {
        *builder = Builder::new(builder.reader);
        stopped_by = match lenient::unescape_apostrophes(&text) {
            Ok(rewritten) => feed(lenient::parser(&rewritten), &rewritten, builder)?,
            Err(error) => Some(error),
        };
    }
    stopped_by.map_or(Ok(()), |error| Err(refusal(&error, &text)))
}

/// Gives the error in the grammar that stopped it, if one did.
fn feed<'a>(
    parser: Parser<'a, impl BorrowedInput<'a>>,
    text: &str,
    builder: &mut Builder,
) -> Result<Option<ScanError>, Refusal> {
    for event in parser {
        let (event, span) = match event {
            Ok(parsed) => parsed,
            Err(error) => return Ok(Some(error)),
        };
        let line = u32::try_from(span.start.line()).unwrap_or(u32::MAX);
        match event {
            Event::Scalar { mut value, style, anchor_id, tag, .. } => {
                // The parser ends a block with a line break even where the file ends without one. go-yaml does not.
                if matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. })
                    && span.byte_range().is_some_and(|range| range.end == text.len())
                    && !text.trim_end_matches(' ').ends_with(['\n', '\r'])
                    && value.ends_with('\n')
                {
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
    match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")).as_ref().map(Option::as_deref) {
        None if plain => Style::Plain,
        Some(Some("int" | "float" | "bool" | "null")) => Style::Plain,
        Some(Some("binary")) => Style::Binary,
        _ => Style::Text,
    }
}

fn meaning(text: Cow<str>, style: Style, reader: Reader, line: u32) -> Result<Value, Refusal> {
    let typed = match (style, reader) {
        (Style::Plain, Reader::Kubernetes) => scalar::typed(&text),
        (Style::Plain, Reader::Butane) => scalar::typed(&text).filter(Value::is_null),
        (Style::Binary, Reader::Kubernetes) => {
            let decoded = scalar::binary(&text).and_then(|bytes| String::from_utf8(bytes).ok());
            Some(decoded.ok_or_else(|| Refusal::new(line, "!!binary is not base64 of UTF-8 text"))?.into())
        }
        _ => None,
    };
    Ok(typed.unwrap_or_else(|| text.into()))
}

/// In text that starts as JSON does, YAML's grammar fails some way past the mistake, and for another reason.
fn meant_as_json(text: &str) -> Option<Refusal> {
    let start = text.trim_start();
    let opens_an_object = start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '/']));
    // More documents may follow one that is JSON, and the mistake may be in those.
    let is_json = (opens_an_object || start.starts_with("//") || start.starts_with("/*")) && !text.contains("\n---");
    is_json.then(|| json::mistake(text.as_bytes())).flatten()
}

fn refusal(error: &ScanError, text: &str) -> Refusal {
    let line = error.marker().line();
    let mut nearby = text.lines().skip(line.saturating_sub(2)).take(2);
    let cause = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return Refusal::too_deep(line),
        _ if nearby.clone().any(|line| line.starts_with("```")) => "remove the Markdown fence".into(),
        _ if nearby.any(|line| line.contains('\u{a0}')) => "this line or the one above has a no-break space".into(),
        _ if let Some(Refusal { line, cause }) = meant_as_json(text) => {
            return Refusal::new(line, format!("it is not valid YAML or JSON: {cause}"));
        }
        ErrorKind::UnexpectedCharacter { .. } => "a value cannot start with this character; put it in quotes".into(),
        ErrorKind::UnknownQuotedScalarEscape => "a backslash in double quotes starts no escape; double it".into(),
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar
        | ErrorKind::TabAtBlockScalarStart => {
            // The parser may name the start of the value that the tab follows.
            let is_tabbed = |line: &str| line.trim_start_matches(' ').starts_with('\t');
            let later = text.lines().skip(line.saturating_sub(1)).position(is_tabbed).unwrap_or(0);
            return Refusal::new(line + later, "it is not valid YAML or JSON: a tab is used to indent; use spaces");
        }
        _ => error.info(),
    };
    Refusal::new(line, format!("it is not valid YAML or JSON: {cause}"))
}

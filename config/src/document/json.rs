//! Feeds JSON to the builder with its lines. serde_json checks the grammar and reads each scalar.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::Style;
use super::tree::{Builder, NO_ANCHOR, TextFault};

/// Whether the text is one or more JSON objects. Anything else is read as YAML.
pub fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
        && Deserializer::from_str(text).into_iter::<IgnoredAny>().all(|next| next.is_ok())
}

/// Says where and why text stops being JSON. serde_json's own words would not name what people usually did.
pub fn mistake(text: &[u8]) -> Option<TextFault> {
    let error = Deserializer::from_slice(text).into_iter::<IgnoredAny>().find_map(Result::err)?;
    let lines_before = text.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
    let offset = lines_before.map(<[u8]>::len).sum::<usize>() + error.column().saturating_sub(1);
    let (before, rest) = text.split_at_checked(offset)?;
    let cause = match rest {
        _ if error.is_eof() => "it is cut short",
        [b'/', b'/' | b'*', ..] | [b'#', ..] => "JSON has no comments",
        [b'}' | b']', ..] if before.trim_ascii_end().ends_with(b",") => "remove the comma before the closing bracket",
        _ => "look for a missing comma or bracket, or text that is not in double quotes",
    };
    Some(TextFault::new(error.line(), cause))
}

pub fn read(text: &str, builder: &mut Builder) -> Result<(), TextFault> {
    let mut rest = text.as_bytes();
    let mut line = 1;
    while let Some(byte) = rest.first() {
        let mut length = 1;
        match byte {
            b'\n' => line += 1,
            b' ' | b'\t' | b'\r' | b',' | b':' => {}
            b'{' => builder.open_mapping(line, NO_ANCHOR)?,
            b'[' => builder.open_list(line, NO_ANCHOR)?,
            b'}' | b']' => builder.close()?,
            _ => {
                let mut scalars = Deserializer::from_slice(rest).into_iter::<Value>();
                let Some(Ok(scalar)) = scalars.next() else {
                    let cause = "a number is out of range, or a \\u escape is half of a character";
                    return Err(TextFault::new(line, cause));
                };
                length = scalars.byte_offset();
                builder.scalar(scalar, Style::Text, line, NO_ANCHOR)?;
            }
        }
        rest = rest.get(length..).unwrap_or_default();
    }
    Ok(())
}

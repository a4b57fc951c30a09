//! Gives each scalar the type of its field, as go-yaml v3 does: `010` is eight as a mode, and `010` as a name.

use serde_json::Value;

use super::contents::data_url_of;
use crate::butane_spec::ButaneSpec;
use crate::document::{Document, Lines, Style, scalar};
use crate::finding::{Finding, Severity, quoted_word};
use crate::limits::MAX_PROBLEMS;
use crate::rule::Rule;
use crate::schema::{Kind, Shape};

/// `inline` becomes a data URL, since it alone may hold bytes that are not text. Wrong types are left for decoding.
pub fn apply_types(file: &str, document: &mut Document, shape: Shape, spec: ButaneSpec) -> Vec<Finding> {
    let mut typer = Typer { file, spec, errors: Vec::new() };
    typer.value(Kind::Object(shape), "", &mut document.value, &document.lines);
    typer.errors
}

struct Typer<'a> {
    file: &'a str,
    spec: ButaneSpec,
    errors: Vec<Finding>,
}

impl Typer<'_> {
    fn value(&mut self, kind: Kind, key: &str, value: &mut Value, lines: &Lines) {
        match (kind, &mut *value) {
            (Kind::Object(_) | Kind::Labels, Value::Object(members)) => {
                for ((key, member), lines) in members.iter_mut().zip(&lines.children) {
                    if lines.is_repeated {
                        let cause = format!("the key {} is repeated; join the two", quoted_word(key));
                        self.refuse(Rule::RepeatedKey, lines, cause);
                    }
                    if let Kind::Object(shape) = kind
                        && let Some(field) =
                            shape.iter().find(|field| field.is_butane_key(key) && field.is_in(self.spec))
                    {
                        self.value(field.kind, key, member, lines);
                    }
                }
            }
            (Kind::Texts(_) | Kind::Objects(..), Value::Array(items)) => {
                let kind = if let Kind::Objects(shape, _) = kind { Kind::Object(shape) } else { Kind::Text };
                for (item, lines) in items.iter_mut().zip(&lines.children) {
                    self.value(kind, key, item, lines);
                }
            }
            (Kind::Text, Value::String(text)) if lines.style == Style::Binary => {
                if let Some(decoded) = decode_binary(key, text) {
                    *text = decoded;
                } else {
                    self.refuse(Rule::WrongType, lines, "!!binary is not base64 of what this field takes".into());
                }
            }
            (Kind::Text, Value::String(text)) if key == "inline" => *text = data_url_of(text.as_bytes()),
            (Kind::Integer | Kind::Flag, Value::String(text)) => {
                if let Some(typed) = typed(kind, text, lines.style) {
                    *value = typed;
                }
            }
            _ => {}
        }
    }

    fn refuse(&mut self, rule: Rule, lines: &Lines, cause: String) {
        if self.errors.len() < MAX_PROBLEMS {
            self.errors.push(Finding::new(Severity::Error, self.file, Some(lines.line), cause).with_id(rule));
        }
    }
}

/// Decodes a `!!binary` scalar to a data URL for `inline`, and to UTF-8 text for any other key.
fn decode_binary(key: &str, base64: &str) -> Option<String> {
    let bytes = scalar::binary(base64)?;
    if key == "inline" { Some(data_url_of(&bytes)) } else { String::from_utf8(bytes).ok() }
}

fn typed(kind: Kind, text: &str, style: Style) -> Option<Value> {
    let is_true_or_false = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
    match (kind, scalar::typed(text)?) {
        // Only YAML 1.1's words, such as `yes`, are still booleans in quotes.
        (Kind::Flag, flag @ Value::Bool(_)) if !is_true_or_false => Some(flag),
        _ if style != Style::Plain => None,
        (Kind::Integer, number) if number.is_f64() => {
            let float = number.as_f64()?;
            Some(if float.abs() < i64::MAX as f64 { (float as i64).into() } else { number })
        }
        (_, typed) => Some(typed),
    }
}

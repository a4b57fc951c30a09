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
                items.iter_mut().zip(&lines.children).for_each(|(item, lines)| self.value(kind, key, item, lines));
            }
            (Kind::Text, Value::String(text)) if lines.style == Style::Binary => {
                let bytes = scalar::binary(text);
                match bytes
                    .and_then(|bytes| if key == "inline" { Some(data_url_of(&bytes)) } else { bytes.try_into().ok() })
                {
                    Some(decoded) => *text = decoded,
                    None => {
                        self.refuse(Rule::WrongType, lines, "!!binary is not base64 of what this field takes".into())
                    }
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

fn typed(kind: Kind, text: &str, style: Style) -> Option<Value> {
    match (kind, scalar::typed(text)?) {
        // Only YAML 1.1's words, such as `yes`, are still booleans in quotes.
        (Kind::Flag, flag @ Value::Bool(_)) if !["true", "false"].iter().any(|it| text.eq_ignore_ascii_case(it)) => {
            Some(flag)
        }
        _ if style != Style::Plain => None,
        (Kind::Integer, number) if let Some(float) = number.as_f64().filter(|_| number.is_f64()) => {
            Some(if float.abs() < i64::MAX as f64 { (float as i64).into() } else { number })
        }
        (_, typed) => Some(typed),
    }
}

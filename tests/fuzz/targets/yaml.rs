//! Whatever can be read, and any string, reads back the same from `to_yaml`.
#![no_main]

use mcs_config::{parse_documents, to_yaml};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Bytes that are not YAML are still tried below, as a string.
    let documents = parse_documents("a.yaml", bytes).unwrap_or_else(|_| Vec::new());
    let text = String::from_utf8_lossy(bytes);
    // This first document sends the rest down the lenient path, which must not change it. JSON has its own reader.
    if !documents.is_empty() && text.as_bytes() == bytes && !text.trim_start().starts_with(['{', '\u{feff}']) {
        let lenient = parse_documents("a.yaml", format!("\"\\'\"#\n...\n{text}").as_bytes());
        assert_eq!(lenient, Ok([&[json!("'")], &documents[..]].concat()));
    }
    for value in documents.into_iter().chain([json!(text), json!({&*text: [text]})]) {
        let written = to_yaml(&value);
        assert_eq!(parse_documents("b.yaml", written.as_bytes()), Ok(vec![without_points(value)]), "{written:?}");
    }
});

/// JSON can say `2.0`, but YAML as Kubernetes reads it has only `2`.
fn without_points(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_points).collect(),
        Value::Object(members) => members.into_iter().map(|(key, member)| (key, without_points(member))).collect(),
        _ => match value.as_f64().filter(|number| value.is_f64() && number.abs() <= 2f64.powi(53)) {
            Some(number) if number.fract() == 0.0 => (number as i64).into(),
            _ => value,
        },
    }
}

//! YAML and JSON text to values and back, read as Kubernetes reads it.

mod emit;
mod json;
mod lenient;
mod lines;
mod scalar;
mod tree;
mod yaml;

use serde_json::Value;

pub(crate) use emit::to_go_yaml;
pub use emit::to_yaml;
pub(crate) use json::mistake as json_mistake;
pub(crate) use lines::{Lines, Locator};
use tree::{Builder, Refusal};

use crate::finding::{Finding, Severity};
use crate::limits::{MAX_FILE_BYTES, MIB};

pub(crate) struct Document {
    pub value: Value,
    pub lines: Lines,
}

pub(crate) struct Parsed {
    /// Without the empty ones.
    pub documents: Vec<Document>,
    pub warnings: Vec<Finding>,
    pub is_json: bool,
}

/// Every document of a YAML or JSON file that is not empty. A repeated key takes its last value.
pub fn parse_documents(file: &str, bytes: &[u8]) -> Result<Vec<Value>, Vec<Finding>> {
    let parsed = parse(file, bytes).map_err(|finding| vec![finding])?;
    Ok(parsed.documents.into_iter().map(|document| document.value).collect())
}

pub(crate) fn parse(file: &str, bytes: &[u8]) -> Result<Parsed, Finding> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Finding::error(
            file,
            format!("it is larger than the limit of {} MiB a file", MAX_FILE_BYTES / MIB),
        ));
    }
    let located = |severity, Refusal { line, cause }| Finding::new(severity, file, Some(line), cause);
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0);
        return Err(located(Severity::Error, Refusal::new(line + 1, "it is not UTF-8 text; save it as UTF-8")));
    }
    let is_json = json::is_json(&text);
    let mut builder = Builder::default();
    let read = if is_json { json::read } else { yaml::read };
    read(&text, &mut builder).map_err(|refusal| located(Severity::Error, refusal))?;
    let warnings = builder.warnings.into_iter().map(|warning| located(Severity::Warning, warning)).collect();
    Ok(Parsed { documents: builder.documents, warnings, is_json })
}

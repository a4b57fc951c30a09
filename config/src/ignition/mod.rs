//! Reads Ignition configs of any spec into one model, and validates, merges and translates them.

mod contents;
mod data_url;
mod floor;
mod legacy;
mod merge;
mod mode;
pub mod model;
pub mod path;
pub mod unit_file;
pub mod url;
mod validate;

use serde_json::Value;

pub use contents::{Budget, GZIP_MAGIC, check_nothing_beneath_files, check_on_host, decoded, head};
pub use data_url::{DataUrlError, check_data_url, data_url, decode_data_url, escape};
pub use floor::needs;
pub use merge::{merge, state_compression};
pub use mode::{has_special_bits, mask_special_bits};
pub use path::{PathTree, nodes};
pub use validate::{UNIT_FOLDER, hard_link_target, link_target, refuse_duplicates, resources, validate};

use crate::document;
use crate::schema::{At, Dialect, Problems, decode, known_fields};
use crate::spec::{Spec, Version};

/// Where a config was found. OpenShift has its own rules for modes, and its own translation of spec 2.
#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    MachineConfig,
    /// A MachineConfig that is already rendered.
    Render,
    /// The output of a Butane file. A server may get it, so unlike in an Ignition file a source may be a secret.
    Butane,
    File,
}

pub struct Config {
    /// The config in the one model, whichever spec it was written in.
    pub value: Value,
    pub declared: Version,
}

/// Decodes and validates a config. It is returned even if it has errors, unless they are too many or in its version.
pub fn read(raw: &Value, container: Container, problems: &mut Problems) -> Option<Config> {
    let declared = declared_version(At::root(raw), problems)?;
    let (value, rules) = match Spec::of(declared).filter(|spec| *spec >= Spec::V3_0) {
        Some(spec) => (decode(model::CONFIG, At::root(raw), Dialect::Ignition(declared), problems), spec),
        None => (legacy::raise(raw, declared, container, problems)?, Spec::V3_0),
    };
    validate(&value, rules, container, problems);
    if problems.is_settled() {
        return None;
    }
    Some(Config { value, declared })
}

/// Works as [`read`] does, for a config that [`write`] gave in a spec 3 and that needs no decoding.
pub fn read_own(value: Value, container: Container, problems: &mut Problems) -> Option<Config> {
    let declared = declared_version(At::root(&value), problems)?;
    validate(&value, Spec::of(declared)?, container, problems);
    if problems.is_settled() {
        return None;
    }
    Some(Config { value, declared })
}

/// Parses the JSON of a config that another one merges or is replaced by.
pub fn parse_nested(bytes: &[u8]) -> Result<Value, String> {
    if let Ok(parsed) = document::parse("", bytes)
        && parsed.is_json
        && let Ok([only]) = <[_; 1]>::try_from(parsed.documents)
        && encoding_rs::Encoding::for_bom(bytes).is_none()
    {
        return Ok(only.value);
    }
    Err("it is not one JSON object in UTF-8, which is all that Ignition reads; translate Butane first".into())
}

/// Writes a config in another spec. Whatever that spec lacks is left out, so ask [`needs`] first.
pub fn write(config: &Value, spec: Spec) -> Value {
    let mut written = match spec {
        Spec::V2_2 => legacy::lower(config),
        _ => known_fields(model::CONFIG, At::root(config), Dialect::Ignition(spec.version())),
    };
    written["ignition"]["version"] = spec.as_str().into();
    written
}

fn declared_version(root: At, problems: &mut Problems) -> Option<Version> {
    fn in_any_case<'a>(at: At<'a>, name: &'a str) -> At<'a> {
        let mut keys = at.value.as_object().into_iter().flat_map(|members| members.keys());
        at.get(keys.rfind(|key| key.eq_ignore_ascii_case(name)).map_or(name, String::as_str))
    }
    let at = in_any_case(in_any_case(root, "ignition"), "version");
    let cause = match (at.value, Version::parse(at.text())) {
        (_, Some((version @ (Version(2, ..=2) | Version(3, ..=6)), true))) => return Some(version),
        (Value::Null, _) => "it is missing; state one, such as 3.2.0",
        (_, None) => "it must have three parts, such as 3.2.0",
        _ => "it is not a supported spec; those are 2.0.0 to 2.2.0 and 3.0.0 to 3.6.0",
    };
    problems.error(at, cause);
    None
}

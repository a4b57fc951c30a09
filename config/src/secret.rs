//! Handles `secret://NAME/KEY`, a source whose value is put in only as the bytes for a host are made.
//!
//! No message here says anything about a value, as the messages of the usual checks would.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hazards::{self, Os};
use crate::ignition::{self, data_url, resources};
use crate::rule::Rule;
use crate::schema::{At, Place, Problems, Step, items, items_mut, text_of};
use crate::secret_name::SecretName;

pub(crate) const NOT_FOR_THE_DAEMON: &str =
    "with a ControllerConfig only a host's overlay may use a secret, as OpenShift's daemon would see the reference";
const DEFAULT_MODE: u32 = 0o600;

/// A secret's value, as a data URL. It has neither `Debug` nor `Display`, so that it cannot be printed by mistake.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretValue(Arc<str>);

pub type SecretValues = BTreeMap<SecretName, SecretValue>;
/// Gives a value, or a clause that says why there is none.
pub type SecretLookup<'a> = dyn Fn(&SecretName) -> Result<SecretValue, String> + Sync + 'a;

impl SecretValue {
    /// An empty value is refused: a shell's redirect empties its file first, and may then fail.
    pub fn new(bytes: &[u8]) -> Result<Self, String> {
        // One line break is what `echo` writes for a variable that is not set.
        if matches!(bytes, b"" | b"\n" | b"\r\n") {
            return Err("it is empty".to_owned());
        }
        Ok(Self(data_url(bytes).into()))
    }

    /// Returns the value as it stands in a host's config.
    pub fn as_source(&self) -> &str {
        &self.0
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let Ok(bytes) = ignition::decode_data_url(&self.0) else {
            // `new` made the URL, so it always decodes.
            return Vec::new();
        };
        bytes
    }
}

/// Returns each resource that comes from a secret, with the secret's name.
pub(crate) fn references(config: &Value) -> impl Iterator<Item = (At<'_>, SecretName)> {
    resources(config).filter_map(|resource| {
        let name = SecretName::parse(text_of(&resource.value["source"]))?.ok()?;
        Some((resource, name))
    })
}

/// Whether Ignition looks into the resource's contents, so that some value could fail the boot.
pub(crate) fn is_interpreted(resource: At) -> bool {
    resource.get("compression").is_given()
        || resource.get("verification").is_set()
        || list_in_ignition(&resource.place()).is_some()
}

/// Returns the field of the `ignition` section that the place lies under: `config` or `security`.
fn list_in_ignition(place: &Place) -> Option<&str> {
    match &place.0[..] {
        [Step::Field(section), Step::Field(list), ..] if section == "ignition" => Some(list),
        _ => None,
    }
}

/// Makes each file that holds a secret private to its owner, unless it has a mode.
pub(crate) fn set_default_modes(config: &mut Value) {
    let is_secret = |resource: &Value| SecretName::parse(text_of(&resource["source"])).is_some();
    for file in items_mut(config, "/storage/files") {
        let holds_secret = items(&file["append"]).iter().any(is_secret) || is_secret(&file["contents"]);
        if holds_secret && file.get("mode").is_none() {
            file["mode"] = DEFAULT_MODE.into();
        }
    }
}

/// Puts each secret's value in place of its reference. Fails with the name of a secret that has no value.
pub(crate) fn fill(config: &mut Value, values: &SecretValues) -> Result<(), SecretName> {
    set_default_modes(config);
    let places: Vec<_> = references(config).map(|(resource, name)| (resource.place(), name)).collect();
    for (place, name) in places {
        let Some(value) = values.get(&name) else { return Err(name) };
        let Some(resource) = place.find_mut(config) else { return Err(name) };
        resource["source"] = value.as_source().into();
    }
    Ok(())
}

/// Reports each secret that is missing, or whose value would fail the boot.
pub(crate) fn check(config: &Value, lookup: &SecretLookup, problems: &mut Problems) {
    let mut listed_values = HashSet::new();
    for (resource, name) in references(config) {
        let verdict = lookup(&name).and_then(|value| check_use(resource, &value, &mut listed_values));
        if let Err(cause) = verdict {
            problems.refuse(Rule::Secret, resource.get("source"), format!("{name} cannot be used: {cause}"));
        }
    }
}

/// `listed_values` remembers the values so far in each list of the `ignition` section, where none may repeat.
fn check_use(resource: At, value: &SecretValue, listed_values: &mut HashSet<(String, Arc<str>)>) -> Result<(), String> {
    let place = resource.place();
    let list = list_in_ignition(&place);
    if let Some(list) = list
        && !listed_values.insert((list.to_owned(), value.0.clone()))
    {
        return Err("its value is the same as that of another in this list".to_owned());
    }
    if is_interpreted(resource) {
        check_value(resource.value, list, value)?;
    }
    Ok(())
}

/// Runs the usual checks on a small config that holds the value, and keeps only their verdict.
fn check_value(resource: &Value, list: Option<&str>, value: &SecretValue) -> Result<(), &'static str> {
    let mut problems = Problems::default();
    let mut resource = resource.clone();
    resource["source"] = value.as_source().into();
    ignition::check_on_host(&json!({"storage": {"luks": [{"keyFile": resource}]}}), &mut problems);
    if problems.has_errors() {
        return Err("its value does not fit the compression or the verification.hash beside it");
    }
    let (section, cause) = match list {
        Some("config") => {
            (json!({"config": {"merge": [resource]}}), "its value is not a valid Ignition config; `check` it")
        }
        Some(_) => (
            json!({"security": {"tls": {"certificateAuthorities": [resource]}}}),
            "its value is not PEM that ends with its last certificate",
        ),
        None => return Ok(()),
    };
    hazards::check(&json!({"ignition": section}), None, Os::Other, &mut problems);
    if problems.has_errors() || problems.0.iter().any(|problem| problem.rule == Rule::CaBundle) {
        return Err(cause);
    }
    Ok(())
}

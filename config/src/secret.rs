//! `secret://NAME/KEY`: a source whose value is put in only as the bytes for a host are made.
//!
//! No message here says anything of a value, as those of the usual checks would.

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

/// It has no `Debug`, and no `Display`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretValue(Arc<str>);

pub type SecretValues = BTreeMap<SecretName, SecretValue>;
/// Gives a value, or a clause that says why there is none.
pub type SecretLookup<'a> = dyn Fn(&SecretName) -> Result<SecretValue, String> + Sync + 'a;

impl SecretValue {
    /// An empty one is refused: a redirect empties its file first, and may then fail.
    pub fn new(bytes: &[u8]) -> Result<Self, String> {
        // One line break is what `echo` writes for a variable that is not set.
        if matches!(bytes, b"" | b"\n" | b"\r\n") {
            Err("it is empty".to_owned())
        } else {
            Ok(Self(data_url(bytes).into()))
        }
    }

    /// As it stands in a host's config.
    pub fn as_source(&self) -> &str {
        &self.0
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        ignition::decode_data_url(&self.0).unwrap_or_default()
    }
}

/// Each resource that comes from a secret.
pub(crate) fn references(config: &Value) -> impl Iterator<Item = (At<'_>, SecretName)> {
    resources(config)
        .filter_map(|resource| Some((resource, SecretName::parse(text_of(&resource.value["source"]))?.ok()?)))
}

/// Whether a host could fail on some value of it.
pub(crate) fn is_interpreted(resource: At) -> bool {
    resource.get("compression").is_given()
        || resource.get("verification").is_set()
        || list_in_ignition(&resource.place()).is_some()
}

fn list_in_ignition(place: &Place) -> Option<&str> {
    match &place.0[..] {
        [Step::Field(section), Step::Field(list), ..] if section == "ignition" => Some(list),
        _ => None,
    }
}

pub(crate) fn set_default_modes(config: &mut Value) {
    for file in items_mut(config, "/storage/files") {
        let is_secret = |part: &Value| SecretName::parse(text_of(&part["source"])).is_some();
        if items(&file["append"]).iter().chain([&file["contents"]]).any(is_secret) && file.get("mode").is_none() {
            file["mode"] = DEFAULT_MODE.into();
        }
    }
}

/// Fails with one that has no value.
pub(crate) fn fill(config: &mut Value, values: &SecretValues) -> Result<(), SecretName> {
    set_default_modes(config);
    for (place, name) in Vec::from_iter(references(config).map(|(resource, name)| (resource.place(), name))) {
        let (value, resource) = values.get(&name).zip(place.find_mut(config)).ok_or(name)?;
        resource["source"] = value.as_source().into();
    }
    Ok(())
}

/// Reports each that is missing, or whose value would fail the boot.
pub(crate) fn check(config: &Value, lookup: &SecretLookup, problems: &mut Problems) {
    let mut listed = HashSet::new();
    for (resource, name) in references(config) {
        let fault = lookup(&name).and_then(|value| {
            let place = resource.place();
            let list = list_in_ignition(&place);
            match list.is_some_and(|list| !listed.insert((list.to_owned(), value.0.clone()))) {
                true => Err("its value is the same as that of another in this list".to_owned()),
                false if is_interpreted(resource) => check_value(resource.value, list, &value).map_err(str::to_owned),
                false => Ok(()),
            }
        });
        if let Err(cause) = fault {
            problems.refuse(Rule::Secret, resource.get("source"), format!("{name} cannot be used: {cause}"));
        }
    }
}

fn check_value(resource: &Value, list: Option<&str>, value: &SecretValue) -> Result<(), &'static str> {
    let (mut resource, mut problems) = (resource.clone(), Problems::default());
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
        Err(cause)
    } else {
        Ok(())
    }
}

//! A Host: one machine, its pool, and the values that templates are filled with.
//!
//! A fleet has thousands, so a Host keeps its fields and not the document that it came from.

use std::collections::HashSet;
use std::sync::Arc;

use litemap::LiteMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::hardware::{AS_AN_ERROR, parse_mac, parse_serial, parse_uuid};
use super::object::opaque;
use super::{Labels, Listing, Object};
use crate::document::table::is_failed_formula;
use crate::document::{Document, Lines};
use crate::finding::{Finding, Severity, quoted_word, shortened};
use crate::names::{HOST, HOST_API_VERSION, LAST_APPLIED, NAME_RULE, is_valid_name};
use crate::rule::Rule;
use crate::schema::{At, Dialect, Problems, Shape, closest, decode, flag, object, text, text_of, texts};
use crate::template::HostValues;

const SPEC: Shape = &[
    flag("checkIn"),
    text("disk"),
    text("image"),
    texts("macs"),
    text("pool"),
    text("serial"),
    text("uuid"),
    opaque("vars"),
];
const ROOT: Shape = &[opaque("apiVersion"), opaque("kind"), opaque("metadata"), object("spec", SPEC), opaque("status")];
/// What a template sees besides the variables.
const BUILT_IN: [&str; 8] = ["name", "pool", "mac", "macs", "uuid", "serial", "disk", "image"];

/// What is not given is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostSpec {
    pub pool: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub macs: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uuid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serial: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub disk: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// Only `false` is kept, as the default is `true`.
    #[serde(rename = "checkIn", skip_serializing_if = "Option::is_none")]
    pub check_in: Option<bool>,
    /// A tree would take more memory than all the rest.
    #[serde(skip_serializing_if = "LiteMap::is_empty")]
    pub vars: LiteMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    /// Only from an API server. It tells this Host from an earlier one of its name.
    pub uid: Option<String>,
    pub spec: HostSpec,
    pub file: Arc<str>,
    pub(crate) line: Option<u32>,
    pub(crate) listing: Listing,
    labels: Labels,
    annotations: Labels,
    pub(crate) findings: Vec<Finding>,
}

/// A field of the spec, or the name, and what is wrong with it.
type Mistake = (&'static str, Rule, String);

impl Host {
    /// One row of a table.
    pub(crate) fn of_row(file: &Arc<str>, line: u32, name: String, mut spec: HostSpec) -> Self {
        let mistakes = normalise(&name, &mut spec);
        let mut host = Self {
            name,
            uid: None,
            spec,
            file: file.clone(),
            line: Some(line),
            listing: Listing::Independent,
            labels: Labels::new(),
            annotations: Labels::new(),
            findings: Vec::new(),
        };
        for (field, rule, cause) in mistakes {
            let column = if field == "macs" { "mac" } else { field };
            host.findings.push(host.error(rule, &if field == "vars" { cause } else { format!("{column}: {cause}") }));
        }
        host
    }

    /// One from an API server. `metadata` has its name, and may have its uid, labels and annotations.
    pub fn of_cluster(metadata: Value, spec: Value) -> Self {
        let file = format!("host/{}", text_of(&metadata["name"]));
        let uid = metadata["uid"].as_str().map(str::to_owned);
        let mut value = json!({"apiVersion": HOST_API_VERSION, "kind": HOST});
        value["metadata"] = metadata;
        value["spec"] = spec;
        let host = Self::read(&Object::new(&file, Document { value, lines: Lines::default() }));
        // Nothing reads these later, and a fleet's would take much memory.
        Self { uid, labels: Labels::new(), annotations: Labels::new(), ..host }
    }

    pub(super) fn read(object: &Object) -> Self {
        let (root, mut problems) = (At::root(&object.value), Problems::default());
        let mut metadata = object.metadata(&mut problems);
        let decoded = decode(ROOT, root, Dialect::Kubernetes, &mut problems);
        let mut spec = HostSpec::deserialize(&decoded["spec"]).unwrap_or_default();
        spec.vars = read_variables(root.get("spec").get("vars"), &mut problems);
        for (field, rule, cause) in normalise(&object.name, &mut spec) {
            problems.refuse(rule, root.get(if field == "name" { "metadata" } else { "spec" }).get(field), cause);
        }
        // A mistyped `macs` or `disk` would change how the machine boots.
        for problem in problems.0.iter_mut().filter(|problem| problem.rule == Rule::UnknownKey) {
            (problem.severity, problem.cause) =
                (Severity::Error, problem.cause.replace(" is ignored", " would be ignored"));
        }
        metadata.annotations.remove(LAST_APPLIED);
        if metadata.annotations.is_empty() {
            // An emptied map keeps its memory.
            metadata.annotations = Labels::new();
        }
        let mut findings = object.findings(&[], problems);
        findings.extend(object.extra_field_error());
        Self {
            name: object.name.clone(),
            uid: None,
            spec,
            file: object.file.as_str().into(),
            line: Some(object.line()).filter(|line| *line > 0),
            listing: Listing::of(&object.value),
            labels: metadata.labels,
            annotations: metadata.annotations,
            findings,
        }
    }

    /// An error at its row or document.
    pub(crate) fn error(&self, rule: Rule, cause: &str) -> Finding {
        let name = if self.name.is_empty() { String::new() } else { format!(" {}", shortened(&self.name)) };
        Finding::new(Severity::Error, &self.file, self.line, format!("{HOST}{name}: {cause}")).with_id(rule)
    }

    /// The hash that its pool lists, if `translate` printed it.
    pub fn row_hash(&self) -> Option<&str> {
        match &self.listing {
            Listing::Row(hash) => Some(hash),
            Listing::Independent | Listing::WithoutRow => None,
        }
    }

    /// Whether it has more than `translate` printed.
    pub fn has_extra_field(&self) -> bool {
        self.findings.iter().any(|finding| finding.id == Rule::ExtraField)
    }

    /// `FILE:LINE`
    pub fn place(&self) -> String {
        self.line.map_or_else(|| self.file.to_string(), |line| format!("{}:{line}", self.file))
    }

    /// As a cluster takes it.
    pub fn to_manifest(&self) -> Value {
        let mut metadata = json!({"name": self.name});
        for (field, map) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            if !map.is_empty() {
                metadata[field] = json!(map);
            }
        }
        json!({"apiVersion": HOST_API_VERSION, "kind": HOST, "metadata": metadata, "spec": self.spec})
    }

    /// What no other Host may have too, each with its noun.
    pub fn identities(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let macs = self.spec.macs.iter().map(|mac| ("MAC", mac.as_str()));
        macs.chain([("UUID", &*self.spec.uuid), ("serial", &*self.spec.serial)]).filter(|(_, value)| !value.is_empty())
    }

    /// Whether the two could clash.
    pub fn is_related_to(&self, other: &Self) -> bool {
        let is_shared =
            |(noun, own): (&str, &str)| other.identities().any(|it| it.0 == noun && it.1.eq_ignore_ascii_case(own));
        self.name == other.name || self.identities().any(is_shared)
    }
}

impl HostValues for Host {
    fn name(&self) -> &str {
        &self.name
    }

    fn macs(&self) -> &[String] {
        &self.spec.macs
    }

    fn variable_count(&self) -> usize {
        self.spec.vars.len()
    }

    fn value_of(&self, name: &str) -> Option<&str> {
        let spec = &self.spec;
        let value = match &*name.to_ascii_lowercase() {
            "name" => &self.name,
            "pool" => &spec.pool,
            "mac" => spec.macs.first()?,
            "uuid" => &spec.uuid,
            "serial" => &spec.serial,
            "disk" => &spec.disk,
            "image" => &spec.image,
            lowered => (spec.vars.get(name))
                .or_else(|| spec.vars.iter().find(|(own, _)| variable_name(own) == lowered).map(|(_, value)| value))?,
        };
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    fn variable_like(&self, name: &str) -> Option<String> {
        let own = Vec::from_iter(self.spec.vars.keys().map(|own| variable_name(own)));
        let is_longer = |own: &&str| own.split('_').any(|word| word == name);
        closest(name, own.iter().map(String::as_str).filter(|_| name.len() > 3))
            .or_else(|| own.iter().map(String::as_str).find(is_longer))
            .map(str::to_owned)
    }
}

/// How a template writes a column or a variable: `IP address` is `ip_address`.
pub(crate) fn variable_name(written: &str) -> String {
    let words =
        written.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty());
    Vec::from_iter(words).join("_").to_lowercase()
}

fn read_variables(vars: At, problems: &mut Problems) -> LiteMap<String, String> {
    problems.error_if(vars.is_set() && !vars.value.is_object(), vars, "it must be a mapping");
    let (mut read, mut spellings) =
        (LiteMap::with_capacity(vars.value.as_object().map_or(0, Map::len)), HashSet::new());
    for (name, value) in vars.value.as_object().into_iter().flatten() {
        let text = match value {
            Value::Null => continue,
            Value::String(text) => text.clone(),
            Value::Bool(_) => value.to_string(),
            Value::Number(number) if !number.is_f64() => value.to_string(),
            _ => {
                let remedy = if value.is_number() {
                    "put it in quotes"
                } else {
                    "write \"a,b\", and in the template | split(',')"
                };
                problems.refuse(Rule::WrongType, vars.get(name), format!("it must be a string; {remedy}"));
                continue;
            }
        };
        let spelling = variable_name(name);
        let is_taken = BUILT_IN.contains(&&*spelling) || !spellings.insert(spelling);
        problems.error_if(is_taken, vars.get(name), "templates know another value by this name; rename it");
        read.insert(name.clone(), text);
    }
    read
}

/// Gives each identity its one spelling, and drops those that have none.
fn normalise(name: &str, spec: &mut HostSpec) -> Vec<Mistake> {
    let mut mistakes = Vec::new();
    for (field, text, is_needed) in [("name", name, true), ("pool", &spec.pool, true), ("image", &spec.image, false)] {
        let rule = if field == "pool" { Rule::UnknownPool } else { Rule::InvalidName };
        let lowered = text.to_lowercase();
        match text {
            "" => mistakes.extend(is_needed.then(|| (field, rule, "it is missing".to_owned()))),
            _ if is_valid_name(text) && (field != "name" || text.split('.').all(|label| label.len() < 64)) => {}
            _ if is_valid_name(text) => {
                mistakes.push((field, rule, "a part of a DNS name has at most 63 letters".into()))
            }
            _ if is_failed_formula(text) => mistakes.push((field, rule, AS_AN_ERROR.to_owned())),
            _ if is_valid_name(&lowered) => mistakes.push((field, rule, format!("write it in lower case: {lowered}"))),
            _ => mistakes.push((field, rule, format!("it is not a DNS name: {NAME_RULE}"))),
        }
    }
    let mut parsed = |field, text: &str, parse: fn(&str) -> Result<String, &'static str>| {
        let refuse = |cause| mistakes.push((field, Rule::HostField, String::from(cause)));
        (!text.is_empty()).then(|| parse(text.trim()).map_err(refuse).ok()).flatten()
    };
    spec.check_in.take_if(|checks_in| *checks_in);
    let written = std::mem::take(&mut spec.macs);
    let mut seen = HashSet::new();
    spec.macs = written
        .iter()
        .filter_map(|mac| parsed("macs", mac, parse_mac))
        .filter(|mac| seen.insert(mac.clone()))
        .collect();
    spec.macs.shrink_to_fit();
    spec.uuid = parsed("uuid", &spec.uuid, parse_uuid).unwrap_or_default();
    spec.serial = parsed("serial", &spec.serial, parse_serial).unwrap_or_default();
    spec.disk = parsed("disk", &spec.disk, parse_disk).unwrap_or_default();
    let variable = |name: &str| spec.vars.get(name).map(String::as_str).filter(|value| !value.is_empty());
    mistakes.extend(super::static_address(name, variable).err().map(|cause| ("vars", Rule::HostField, cause)));
    let is_binary = |letter: char| letter.is_control() && !"\n\r\t".contains(letter);
    for (variable, _) in spec.vars.iter().filter(|(_, value)| value.contains(is_binary)) {
        mistakes.push(("vars", Rule::HostField, format!("{} holds a control character", quoted_word(variable))));
    }
    mistakes
}

fn parse_disk(text: &str) -> Result<String, &'static str> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/_-.:+=@#".contains(letter);
    let is_device = text.strip_prefix("/dev/").is_some_and(|rest| !rest.is_empty() && rest.chars().all(is_plain));
    is_device.then(|| text.to_owned()).ok_or("it is not a device's path, such as /dev/sda")
}

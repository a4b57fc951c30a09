//! Validates whatever a host fetches: sources, compression, hashes, headers and proxies.

use serde_json::Value;

use super::needs_spec;
use crate::ignition::{Container, check_data_url, url};
use crate::rule::Rule;
use crate::schema::{At, Problems, items};
use crate::secret_name::SecretName;
use crate::spec::Spec;

/// Yields everything in a config that can have a source.
pub fn resources(config: &Value) -> impl Iterator<Item = At<'_>> {
    let ignition = At::root(config).get("ignition");
    let storage = At::root(config).get("storage");
    // Nested iterator adaptors would each hold an `At`, and copying those costs more than this list.
    let mut resources = Vec::with_capacity(items(storage.get("files").value).len());
    resources.extend(merges(ignition));
    let replace = ignition.get("config").get("replace");
    if replace.is_set() {
        resources.push(replace);
    }
    resources.extend(authorities(ignition));
    for file in storage.get("files").items() {
        resources.push(file.get("contents"));
        resources.extend(file.get("append").items());
    }
    resources.extend(storage.get("luks").items().map(|volume| volume.get("keyFile")));
    resources.into_iter().filter(At::is_set)
}

fn merges(ignition: At<'_>) -> impl Iterator<Item = At<'_>> {
    ignition.get("config").get("merge").items()
}

fn authorities(ignition: At<'_>) -> impl Iterator<Item = At<'_>> {
    ignition.get("security").get("tls").get("certificateAuthorities").items()
}

pub fn first_spec_of_scheme(scheme: &str) -> Option<Spec> {
    match scheme {
        "data" | "http" | "https" | "s3" | "tftp" => Some(Spec::V2_2),
        "gs" => Some(Spec::V3_2),
        "arn" => Some(Spec::V3_4),
        _ => None,
    }
}

pub fn validate(config: &Value, spec: Spec, container: Container, problems: &mut Problems) {
    let ignition = At::root(config).get("ignition");
    if spec > Spec::V3_0 {
        for reference in merges(ignition) {
            require_source(reference, problems);
        }
    }
    for authority in authorities(ignition) {
        require_source(authority, problems);
    }
    for resource in resources(config) {
        validate_resource(resource, spec, container, problems);
    }
    for name in ["httpProxy", "httpsProxy"] {
        let proxy = ignition.get("proxy").get(name);
        if proxy.is_set() {
            let scheme = problems.check(proxy, web_scheme(proxy.text()));
            let lacks_tls = name == "httpsProxy" && scheme == Some("http");
            problems.warn_if(lacks_tls, Rule::PlainProxy, proxy, "it is reached without TLS");
        }
    }
}

fn require_source(reference: At, problems: &mut Problems) {
    problems.error_if(!reference.get("source").is_given(), reference, "it needs a source");
}

pub fn web_scheme(text: &str) -> Result<&'static str, &'static str> {
    let scheme = url::parse(text)?.scheme;
    ["http", "https"].into_iter().find(|known| *known == scheme).ok_or("it must be an http or https URL")
}

fn validate_resource(resource: At, spec: Spec, container: Container, problems: &mut Problems) {
    let source = resource.get("source");
    let compression = resource.get("compression");
    problems.error_if(!matches!(compression.text(), "" | "gzip"), compression, "it must be gzip, or empty");
    if let Some(name) = SecretName::parse(source.text()) {
        if let Err(cause) = name {
            problems.refuse(Rule::Secret, source, cause);
        } else if container == Container::File {
            let cause =
                "Ignition cannot fetch a secret; a server puts one in only for a file in a folder, or a MachineConfig";
            problems.refuse(Rule::Secret, source, cause);
        }
    } else if source.is_given() {
        problems.check(source, check_source(source.text(), spec));
    } else {
        let cause = "it is empty; if no contents are meant, write \"data:,\"";
        problems.warn_if(source.is_set(), Rule::EmptySource, source, cause);
    }

    let hash = resource.get("verification").get("hash");
    if hash.is_set() {
        problems.check(hash, check_hash(hash.text(), spec));
        let exempt = spec == Spec::V3_0 && hash.place().starts_with(&["ignition", "config"]);
        problems.error_if(!source.is_set() && !exempt, hash, "it needs a source");
    }

    let headers = resource.get("httpHeaders");
    if headers.is_given() {
        problems.error_if(web_scheme(source.text()).is_err(), headers, "they need an http or https source");
    }
    for header in headers.items() {
        problems.error_if(!header.get("name").is_given(), header, "it needs a name");
        problems.error_if(header.get("value").value == "", header.get("value"), "it cannot be empty");
    }
}

fn check_source(source: &str, spec: Spec) -> Result<(), String> {
    let url = url::parse(source)?;
    let first = first_spec_of_scheme(&url.scheme)
        .ok_or("it must be a data, http, https, tftp, s3, gs or arn URL; inline text follows \"data:,\"")?;
    needs_spec(&format!("the scheme {}", url.scheme), first, spec)?;
    match url.scheme.as_str() {
        "data" => check_data_url(source).map_err(|error| error.to_string()),
        "arn" if !names_an_s3_object(url.body) => Err("it is not the ARN of an S3 object".into()),
        "s3" | "arn" if version_id(url.query) == Some("") => Err("its versionId is empty".into()),
        _ => Ok(()),
    }
}

fn version_id(query: &str) -> Option<&str> {
    let mut parameters = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let (_, id) = parameters.find(|(name, _)| *name == "versionId")?;
    Some(id)
}

fn names_an_s3_object(arn: &str) -> bool {
    let [_partition, "s3", _region, _account, resource] = arn.splitn(5, ':').collect::<Vec<_>>()[..] else {
        return false;
    };
    let fewest_slashes = if resource.starts_with("accesspoint/") { 2 } else { 1 };
    !arn.starts_with('/') && arn.matches('/').count() >= fewest_slashes
}

fn check_hash(hash: &str, spec: Spec) -> Result<(), String> {
    let (sum, digits) = match hash.split_once('-') {
        Some(("sha512", sum)) => (sum, 128),
        Some(("sha256", sum)) => {
            needs_spec("sha256", Spec::V3_1, spec)?;
            (sum, 64)
        }
        _ => return Err("it must start with sha512- or sha256-".into()),
    };
    if sum.len() == digits { Ok(()) } else { Err(format!("it must have {digits} hex digits")) }
}

//! Expands `inline`, `local`, `contents_local` and `ssh_authorized_keys_local`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::Expansion;
use crate::ignition::{self, Container, data_url, decode_data_url, escape, resources};
use crate::rule::Rule;
use crate::schema::{At, Problems, text_of};
use crate::spec::{Spec, Version};

/// The shorter of the two encodings.
pub fn data_url_of(bytes: &[u8]) -> String {
    let escaped = ["data:,", &escape(bytes)].concat();
    if "data:;base64,".len() + bytes.len().div_ceil(3) * 4 < escaped.len() { data_url(bytes) } else { escaped }
}

impl Expansion<'_> {
    /// `written` is the config before any expansion, so each of its places is also one in the config.
    pub(super) fn expand_contents(&mut self, written: At) {
        resources(written.value).for_each(|resource| self.expand_resource(resource));
        for unit in written.get("systemd").get("units").items() {
            unit.get("dropins").items().chain([unit]).for_each(|unit| self.expand_unit(unit));
        }
        written.get("passwd").get("users").items().for_each(|user| self.expand_keys(user));
    }

    fn expand_resource(&mut self, resource: At) {
        let (inline, local) = (resource.get("inline"), resource.get("local"));
        let source = match [resource.get("source"), inline, local].map(|at| at.is_set()) {
            [_, false, false] => return,
            [false, true, false] => Ok(inline.text().to_owned()),
            [false, false, true] => self
                .locals
                .read(local.text())
                .map(|bytes| data_url_of(&bytes))
                .map_err(|cause| (Rule::LocalFile, local, cause)),
            _ => Err((Rule::Invalid, resource, "it can have only one of inline, local and source".to_owned())),
        };
        let Ok(source) = source.map_err(|(rule, at, cause)| self.problems.refuse(rule, at, cause)) else { return };
        let place = resource.place();
        if inline.is_set() && place.starts_with(&["ignition", "config"]) {
            check_inline_config(inline, self.spec.ignition(), &mut self.problems);
        }
        let may_compress = self.may_compress();
        if let Some(resource) = place.find_mut(&mut self.config) {
            set_source(resource, source, may_compress);
        }
    }

    fn expand_unit(&mut self, unit: At) {
        let local = unit.get("contentsLocal");
        if local.is_set() && unit.get("contents").is_set() {
            self.problems.error(local, "it cannot be combined with contents");
        } else if let Some(text) = self.local_text(local).filter(|_| local.is_given())
            && let Some(unit) = unit.place().find_mut(&mut self.config)
        {
            unit["contents"] = text.into();
        }
    }

    fn expand_keys(&mut self, user: At) {
        let mut keys = Vec::from_iter(user.get("sshAuthorizedKeys").items().map(|key| key.value.clone()));
        for file in user.get("sshAuthorizedKeysLocal").items() {
            self.problems.error_if(!file.is_given(), file, "it is empty");
            let text = self.local_text(file).unwrap_or_default();
            keys.extend(text.lines().filter(|line| !line.is_empty()).map(Value::from));
        }
        if let Some(user) = user.place().find_mut(&mut self.config).filter(|_| !keys.is_empty()) {
            user["sshAuthorizedKeys"] = keys.into();
        }
    }

    fn local_text(&mut self, path: At) -> Option<String> {
        let text = path.is_given().then(|| self.locals.read_text(path.text()))?;
        text.map_err(|cause| self.problems.refuse(Rule::LocalFile, path, cause)).ok()
    }
}

/// Contents that state a compression are already compressed. Others say that they are not, lest they inherit one.
pub(super) fn set_source(resource: &mut Value, source: String, may_compress: bool) {
    let is_plain = text_of(&resource["compression"]).is_empty();
    let packed = (is_plain && may_compress).then(|| gzipped(&source)).flatten();
    if is_plain {
        resource["compression"] = if packed.is_some() { "gzip" } else { "" }.into();
    }
    resource["source"] = packed.unwrap_or(source).into();
}

/// If that is shorter.
fn gzipped(source: &str) -> Option<String> {
    const SHORTEST_WORTH_TRYING_BYTES: usize = 64;
    let bytes = decode_data_url(source).ok().filter(|bytes| bytes.len() >= SHORTEST_WORTH_TRYING_BYTES)?;
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&bytes).ok()?;
    Some(data_url(&encoder.finish().ok()?)).filter(|packed| packed.len() + "gzip".len() < source.len())
}

/// Butane validates one only if it is in the same spec. `check` goes further, after the merge.
fn check_inline_config(inline: At, spec: Spec, problems: &mut Problems) {
    let config = ignition::parse_nested(&decode_data_url(inline.text()).unwrap_or_default());
    let error = config.and_then(|config| {
        let mut inner = Problems::default();
        if Version::parse(text_of(&config["ignition"]["version"])).is_none_or(|it| it == (spec.version(), true)) {
            ignition::read(&config, Container::File, &mut inner);
        }
        inner.only_errors().0.first().map_or(Ok(()), |first| Err(format!("in the config that it holds, {first}")))
    });
    if let Err(cause) = error {
        problems.refuse(Rule::NestedConfig, inline, cause);
    }
}

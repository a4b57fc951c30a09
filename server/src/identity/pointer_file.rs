//! Reading a pointer, and giving one a new token and the current CA.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcs_config::Target;
use serde_json::Value;
use url::Url;

use super::pointer::{authority, authorization};
use crate::pki::{self, Certificate, Keys};
use crate::platform::files;
use crate::protocol::Route;

const MAX_CA_BYTES: u64 = 16 << 20;
const AUTHORITIES: &str = "/ignition/security/tls/certificateAuthorities";

/// A pointer that something else wrote, or that we did.
pub struct PointerFile {
    json: Value,
    text: Vec<u8>,
}

/// One config that a pointer fetches.
pub struct Reference {
    pub url: Url,
    pub headers: Vec<(String, String)>,
    pub gzip: bool,
    /// Its `verification.hash`.
    pub hash: Option<String>,
}

impl Reference {
    pub fn to(url: Url) -> Self {
        Self { url, headers: Vec::new(), gzip: false, hash: None }
    }

    pub fn token(&self) -> Option<String> {
        let header = self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let bearer = header.and_then(|(_, value)| Some(value.strip_prefix("Bearer ")?.to_owned()));
        bearer.or_else(|| self.url.query_pairs().find(|(name, _)| name == "token").map(|(_, token)| token.into_owned()))
    }

    /// Without the query, which may hold the token.
    pub fn shown(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }
}

impl PointerFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = files::read_input(path).map_err(|cause| anyhow!("{}: {cause}", path.display()))?;
        Self::parse(path, bytes)
    }

    pub fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let documents = mcs_config::parse_documents(&path.to_string_lossy(), &bytes);
        match documents.as_deref() {
            Ok([pointer]) if pointer.pointer("/ignition/version").is_some_and(Value::is_string) => {
                Ok(Self { json: pointer.clone(), text: bytes })
            }
            Err(findings) if !findings.is_empty() => bail!("{}", findings[0]),
            _ => bail!("{} is not an Ignition config: it has no ignition.version", path.display()),
        }
    }

    /// As it was read.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn version(&self) -> &str {
        self.json["ignition"]["version"].as_str().unwrap_or_default()
    }

    /// Whether the host drops all of it for the config that it names.
    pub fn is_replaced(&self) -> bool {
        self.json["ignition"]["config"]["replace"]["source"].is_string()
    }

    /// Spec 2 says `append` for `merge`.
    fn list_key(&self) -> &'static str {
        if self.version().starts_with("2.") { "append" } else { "merge" }
    }

    /// The JSON path of each entry that fetches over HTTP, with what it says.
    fn entries(&self) -> Vec<(String, Reference)> {
        let config = &self.json["ignition"]["config"];
        let listed = 0..config[self.list_key()].as_array().map_or(0, Vec::len);
        let places = listed.map(|index| format!("/ignition/config/{}/{index}", self.list_key()));
        let describe = |place: String| {
            let entry = self.json.pointer(&place)?;
            let url =
                Url::parse(entry["source"].as_str()?).ok().filter(|url| matches!(url.scheme(), "https" | "http"))?;
            let header =
                |header: &Value| Some((header["name"].as_str()?.to_owned(), header["value"].as_str()?.to_owned()));
            let headers = entry["httpHeaders"].as_array().into_iter().flatten().filter_map(header).collect();
            let hash = entry["verification"]["hash"].as_str().map(str::to_owned);
            Some((place, Reference { url, headers, gzip: entry["compression"] == "gzip", hash }))
        };
        places.chain(["/ignition/config/replace".to_owned()]).filter_map(describe).collect()
    }

    pub fn references(&self) -> Vec<Reference> {
        self.entries().into_iter().map(|(_, reference)| reference).collect()
    }

    fn authority_entries(&self) -> &[Value] {
        self.json.pointer(AUTHORITIES).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// The PEM of each entry of `certificateAuthorities`.
    pub fn authorities(&self) -> Result<Vec<Vec<u8>>> {
        self.authority_entries().iter().map(decode_authority).collect()
    }

    /// Makes a pointer that names CAs trust those of `keys`, and none of ours that has been retired.
    pub fn update_authorities(&mut self, keys: &Keys) -> Result<()> {
        let (Some(pem), current) = (keys.trust()?, keys.trusted()?) else { return Ok(()) };
        let (mut entries, mut kept) = (Vec::new(), Vec::new());
        for entry in self.authority_entries() {
            let ders = decode_authority(entry).and_then(|pem| pki::parse_certificates(&pem)).unwrap_or_default();
            let is_retired = |ca: Certificate| pki::is_our_ca(&ca) && !current.contains(&ca);
            let live = Vec::from_iter(ders.iter().filter(|der| !Certificate::parse(der).is_ok_and(is_retired)));
            kept.extend(live.iter().filter_map(|der| Certificate::parse(der).ok()));
            match live.len() {
                all if all == ders.len() => entries.push(entry.clone()),
                0 => {}
                _ => entries.push(authority(&pki::to_pem(live))),
            }
        }
        if !current.iter().all(|ca| kept.contains(ca)) {
            entries.push(authority(&pem));
        }
        if let Some(list) = self.json.pointer_mut(AUTHORITIES) {
            *list = entries.into();
        }
        Ok(())
    }

    /// Gives the token to the entries that fetch `pool` or `first`, which all fetch `first` from then on, and puts the
    /// overlay's after the last of them.
    pub fn with_token(mut self, pool: &Target, first: &Route, overlay: Option<&Target>, token: &str) -> Result<String> {
        let fetches =
            |reference: &Reference, target: &Target| Target::from_path(reference.url.path()).as_ref() == Some(target);
        let is_first =
            |entry: &Reference| fetches(entry, pool) || Route::parse(entry.url.path()).as_ref() == Some(first);
        let (ours, others): (Vec<_>, Vec<_>) = self
            .entries()
            .into_iter()
            .partition(|(_, entry)| is_first(entry) || overlay.is_some_and(|host| fetches(entry, host)));
        let Some((last_place, last)) = ours.iter().rfind(|(_, entry)| is_first(entry)) else {
            let found: Vec<_> = others.iter().map(|(_, entry)| entry.shown()).collect();
            bail!("the pointer does not fetch {}; it fetches [{}]", pool.path(), found.join(", "));
        };
        for (place, reference) in &ours {
            let mut url = reference.url.clone();
            if is_first(reference) && matches!(first, Route::PoolOf(_)) {
                url.set_path(&first.path());
            }
            self.give_token(place, url, token)?;
        }
        if let Some(overlay) = overlay.filter(|host| !ours.iter().any(|(_, entry)| fetches(entry, host))) {
            let (list, _) = last_place.rsplit_once('/').unwrap_or_default();
            let mut entry = self.json.pointer(last_place).cloned().unwrap_or_default();
            entry.as_object_mut().and_then(|entry| entry.remove("verification"));
            let entries = self.json.pointer_mut(list).and_then(Value::as_array_mut);
            let entries =
                entries.context("the pointer replaces its config, so an overlay cannot be merged after it")?;
            entries.push(entry);
            let (place, mut url) = (format!("{list}/{}", entries.len() - 1), last.url.clone());
            url.set_path(&overlay.path());
            self.give_token(&place, url, token)?;
        }
        Ok(self.json.to_string())
    }

    fn give_token(&mut self, place: &str, mut url: Url, token: &str) -> Result<()> {
        let has_headers = !["2.", "3.0."].iter().any(|old| self.version().starts_with(old));
        let entry = self.json.pointer_mut(place).context("the pointer is malformed")?;
        let kept: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "token").collect();
        if !has_headers
            || kept.len() < url.query_pairs().count()
            || Url::parse(entry["source"].as_str().unwrap_or_default()).as_ref() != Ok(&url)
        {
            url.query_pairs_mut().clear().extend_pairs(kept).extend_pairs((!has_headers).then_some(("token", token)));
            entry["source"] = url.as_str().trim_end_matches('?').into();
        }
        if has_headers {
            ensure!(
                entry["httpHeaders"].is_array() || entry["httpHeaders"].is_null(),
                "the pointer's httpHeaders is not a list"
            );
            let other = |header: &&Value| {
                !header["name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case("authorization"))
            };
            let headers = entry["httpHeaders"].as_array().into_iter().flatten().filter(other).cloned();
            entry["httpHeaders"] = headers.chain([authorization(token)]).collect();
        }
        Ok(())
    }
}

fn decode_authority(entry: &Value) -> Result<Vec<u8>> {
    let Ok(mut pem) = mcs_config::decode_data_url(entry["source"].as_str().unwrap_or_default()) else {
        bail!("the pointer's CA is not a data URL, the only kind that is read here")
    };
    if entry["compression"] == "gzip" {
        flate2::read::GzDecoder::new(std::mem::take(&mut pem).as_slice()).take(MAX_CA_BYTES).read_to_end(&mut pem)?;
    }
    Ok(pem)
}

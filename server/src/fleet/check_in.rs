//! The unit that a declared Host reports its first boot with, and what it reports.

use std::collections::HashMap;

use anyhow::Result;
use mcs_config::{AddedFile, AddedUnit, Additions};

use crate::identity::Claims;
use crate::pki::{Address, Keys};
use crate::platform::files::{PUBLIC, SECRET};
use crate::protocol::Route;
use crate::record::EventKind;

const DIR: &str = "/etc/machine-config-server-check-in";
const UNIT_NAME: &str = "machine-config-server-check-in.service";
const MOST_UNITS: usize = 20;
const LONGEST_WORD_CHARS: usize = 128;

/// `claims` are those that the host fetches with, and `address` is where it found us.
pub fn add_to(additions: &Additions, keys: &Keys, address: &Address, claims: &Claims) -> Result<Additions> {
    let mut additions = additions.clone();
    let route = Route::CheckIn(claims.host.clone().unwrap_or_default());
    additions.files.extend(curl_files(DIR, keys, &format!("https://{address}{}", route.path()), claims)?);
    additions.files.push(added_file(DIR, "report", include_str!("check-in.sh"), PUBLIC));
    additions.units.push(AddedUnit { name: UNIT_NAME.into(), contents: include_str!("check-in.service").into() });
    Ok(additions)
}

pub fn added_file(dir: &str, name: &str, contents: &str, mode: u32) -> AddedFile {
    AddedFile { path: format!("{dir}/{name}"), contents: contents.into(), mode, owner: None }
}

/// Returns `DIR/curlrc` and the CA, for a report to that URL. In a file, the token is not in the list of processes.
fn curl_files(dir: &str, keys: &Keys, url: &str, claims: &Claims) -> Result<Vec<AddedFile>> {
    let token = keys.token_keys()?.sign(&claims.for_check_in())?;
    let ca = keys.trust()?;
    let mut options = format!("url = \"{url}\"\nheader = \"Authorization: Bearer {token}\"\ngloboff\n");
    let mut files = Vec::new();
    if let Some(pem) = ca {
        options.push_str(&format!("cacert = \"{dir}/ca.crt\"\n"));
        files.push(added_file(dir, "ca.crt", &pem, PUBLIC));
    }
    files.push(added_file(dir, "curlrc", &options, SECRET));
    Ok(files)
}

/// Reads a check-in from its form, and cuts each part to size. The logs are as the host sent them.
pub fn report_in(form: &[u8]) -> (EventKind, String) {
    let fields: HashMap<_, _> = url::form_urlencoded::parse(form).collect();
    let field = |name: &str| fields.get(name).map_or("", |value| value);
    let word = |text: &str| mcs_config::printable(text).chars().take(LONGEST_WORD_CHARS).collect::<String>();
    let units = |name: &str| field(name).split_whitespace().take(MOST_UNITS).map(word).collect();
    let kind = EventKind::CheckedIn {
        os: word(field("os")),
        version: word(field("version")),
        failed_units: units("failed"),
        restarting_units: units("restarting"),
    };
    (kind, field("logs").to_owned())
}

//! The unit that a declared Host reports its first boot with, and what it reports.

use anyhow::Result;
use mcs_config::{AddedFile, AddedUnit, Additions};

use super::What;
use crate::identity::Claims;
use crate::pki::{Address, Keys};
use crate::platform::files::{PUBLIC, SECRET};
use crate::protocol::Route;

const DIR: &str = "/etc/machine-config-server-check-in";
const UNIT_NAME: &str = "machine-config-server-check-in.service";
const MOST_UNITS: usize = 20;
const LONGEST_WORD_CHARS: usize = 128;

/// `claims` are those that the host fetches with, and `address` is where it found us.
pub fn add_to(additions: &Additions, keys: &Keys, address: &Address, claims: &Claims) -> Result<Additions> {
    let (mut additions, token) = (additions.clone(), keys.token_keys()?.sign(&claims.for_check_in())?);
    let mut add = |name: &str, contents: &str, mode| {
        additions.files.push(AddedFile { path: format!("{DIR}/{name}"), contents: contents.into(), mode, owner: None });
    };
    // In a file, so that the token is not in the list of processes.
    let path = Route::CheckIn(claims.host.clone().unwrap_or_default()).path();
    let mut options =
        format!("url = \"https://{address}{path}\"\nheader = \"Authorization: Bearer {token}\"\ngloboff\n");
    if let Some(pem) = keys.trust()? {
        options += &format!("cacert = \"{DIR}/ca.crt\"\n");
        add("ca.crt", &pem, PUBLIC);
    }
    add("curlrc", &options, SECRET);
    add("report", include_str!("check-in.sh"), PUBLIC);
    additions.units.push(AddedUnit { name: UNIT_NAME.into(), contents: include_str!("check-in.service").into() });
    Ok(additions)
}

/// From the query of the request, cut to size.
pub fn report_in(query: &str, claims: &Claims) -> What {
    let word = |text: &str| mcs_config::printable(text).chars().take(LONGEST_WORD_CHARS).collect::<String>();
    let field = |name: &str| {
        url::form_urlencoded::parse(query.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
            .unwrap_or_default()
    };
    What::CheckedIn {
        os: word(&field("os")),
        version: word(&field("version")),
        failed_units: field("failed").split_whitespace().take(MOST_UNITS).map(word).collect(),
        ends_token: claims.once.then(|| claims.id.clone()),
    }
}

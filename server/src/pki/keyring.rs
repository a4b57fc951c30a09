//! A set of named key files. A `pki/` directory and the cluster's Secret both hold one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};

use super::Address;
use crate::disk;
use crate::flags::SECURE_PORT;

/// Every CA that pointers embed: two during a rotation.
pub const CA_CERT: &str = "ca.crt";
pub const CA_KEY: &str = "ca.key";
pub const NEXT_CA_KEY: &str = "ca-next.key";
/// The new CA signed by the old one, which keeps older pointers working until the old CA is retired.
pub const CROSS_CERT: &str = "ca-cross.crt";
pub const TLS_CERT: &str = "tls.crt";
pub const TLS_KEY: &str = "tls.key";
pub const TOKEN_KEY: &str = "token.key";
/// A line for each earlier key: when it stops being valid, in Unix seconds, and the key in hex.
pub const PREVIOUS_TOKEN_KEYS: &str = "token-previous.key";
/// The advertised names, one a line.
pub const ADVERTISE: &str = "advertise";
/// Revoked token ids, one a line.
pub const REVOKED: &str = "revoked";
/// `HOST:PORT` for pointers, as the server last ran.
pub const ADDRESS: &str = "address";
/// What pointers embed when the server last ran with `--cert`. Empty for a CA that hosts already trust.
pub const GIVEN_CA: &str = "given-ca.crt";
/// The `--pki-dir` that the server last ran with.
pub const PROVIDER: &str = "provider";
/// Present when control-plane hosts receive keys in their config.
pub const HOST_FILES: &str = "host-files";
/// Present in a replica's cache, where a command's change would be lost.
pub const REPLICA: &str = "replica";

/// What replicas have in common.
pub const SHARED: [&str; 7] = [NEXT_CA_KEY, CROSS_CERT, CA_KEY, CA_CERT, PREVIOUS_TOKEN_KEYS, TOKEN_KEY, ADVERTISE];
pub const CA_KEYS: [&str; 2] = [CA_KEY, NEXT_CA_KEY];
pub const TLS_PAIR: [&str; 2] = [TLS_KEY, TLS_CERT];

/// In the order of writing, so that a crash between two files leaves a keyring that works.
const ALL: [&str; 15] = [
    NEXT_CA_KEY,
    CROSS_CERT,
    CA_KEY,
    CA_CERT,
    PREVIOUS_TOKEN_KEYS,
    TOKEN_KEY,
    ADVERTISE,
    TLS_KEY,
    TLS_CERT,
    REVOKED,
    ADDRESS,
    GIVEN_CA,
    PROVIDER,
    HOST_FILES,
    REPLICA,
];

/// Not `Debug`, so that it cannot end up in a log.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Keyring(BTreeMap<&'static str, Vec<u8>>);

impl Keyring {
    /// Files of other names are left out.
    pub fn from_files<N: AsRef<str>>(files: impl IntoIterator<Item = (N, Vec<u8>)>) -> Self {
        let known = |name: &str| ALL.into_iter().find(|known| *known == name);
        Self(files.into_iter().filter_map(|(name, bytes)| Some((known(name.as_ref())?, bytes))).collect())
    }

    pub fn files(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        self.0.iter().map(|(name, bytes)| (*name, bytes.as_slice()))
    }

    pub fn read(dir: &Path) -> Result<Self> {
        let mut keyring = Self::default();
        for name in ALL {
            keyring.put(name, disk::read_if_present(&dir.join(name))?);
        }
        Ok(keyring)
    }

    /// Turns a directory that holds `old` into one that holds this.
    pub fn save(&self, dir: &Path, old: &Self) -> Result<()> {
        for name in ALL {
            if let Some(bytes) = self.get(name).filter(|bytes| old.get(name) != Some(bytes)) {
                disk::write(&dir.join(name), bytes, mode_of(name))?;
            }
        }
        old.0.keys().filter(|name| !self.has(name)).try_for_each(|name| disk::remove(&dir.join(name)))
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    pub fn require(&self, name: &str) -> Result<&[u8]> {
        self.get(name).with_context(|| format!("there is no {name}"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn set(&mut self, name: &'static str, contents: impl Into<Vec<u8>>) {
        self.0.insert(name, contents.into());
    }

    pub fn put(&mut self, name: &'static str, contents: Option<Vec<u8>>) {
        match contents {
            Some(contents) => self.0.insert(name, contents),
            None => self.0.remove(name),
        };
    }

    /// Makes the named files as they are in `other`: the same, or absent.
    pub fn mirror(&mut self, other: &Self, names: &[&'static str]) {
        for name in names {
            self.put(name, other.get(name).map(<[u8]>::to_vec));
        }
    }

    pub fn only(&self, names: &[&'static str]) -> Self {
        let mut part = Self::default();
        part.mirror(self, names);
        part
    }

    pub(super) fn lines(&self, name: &str) -> Vec<String> {
        let text = String::from_utf8_lossy(self.get(name).unwrap_or_default());
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
    }

    pub(super) fn set_lines(&mut self, name: &'static str, lines: impl IntoIterator<Item = impl ToString>) {
        let text: String = lines.into_iter().map(|line| line.to_string() + "\n").collect();
        self.put(name, (!text.is_empty()).then(|| text.into_bytes()));
    }

    pub fn advertised(&self) -> Result<Vec<Address>> {
        self.addresses(ADVERTISE)
    }

    pub fn set_advertised(&mut self, names: &[Address]) {
        self.set_lines(ADVERTISE, names);
    }

    /// Puts these names first. Earlier ones stay in the certificate, as pointers may name them.
    pub fn advertise_first(&mut self, names: &[Address]) -> Result<()> {
        let earlier = self.advertised()?.into_iter().filter(|old| names.iter().all(|name| name.host != old.host));
        self.set_lines(ADVERTISE, names.iter().cloned().chain(earlier));
        Ok(())
    }

    /// Where pointers send hosts, if a name was ever advertised.
    pub fn pointer_address(&self) -> Result<Option<Address>> {
        let mut candidates = self.addresses(ADDRESS)?.into_iter().chain(self.advertised()?);
        Ok(candidates.next().map(|address| address.or_port(SECURE_PORT)))
    }

    fn addresses(&self, name: &str) -> Result<Vec<Address>> {
        self.lines(name).iter().map(|line| line.parse().map_err(|why| anyhow::anyhow!("{name}: {why}"))).collect()
    }

    pub fn revoked(&self) -> BTreeSet<String> {
        self.lines(REVOKED).into_iter().collect()
    }

    pub fn set_revoked(&mut self, ids: &BTreeSet<String>) {
        self.set_lines(REVOKED, ids);
    }
}

pub fn mode_of(name: &str) -> u32 {
    if name.ends_with(".crt") { disk::PUBLIC } else { disk::SECRET }
}

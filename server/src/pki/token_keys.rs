//! The key that signs tokens, and the earlier ones that still verify them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::hmac;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::platform::clock;

pub(super) const TOKEN_KEY: &str = "token.key";
pub(super) const PREVIOUS_TOKEN_KEYS: &str = "token-previous.key";
const MIN_KEY_BYTES: usize = 32;

#[derive(Clone, PartialEq)]
pub struct TokenKeys {
    /// The key is kept as in its file, with any white space around it.
    current: Vec<u8>,
    previous: Vec<PreviousKey>,
}

#[derive(Clone, PartialEq)]
struct PreviousKey {
    key: Vec<u8>,
    /// The end of its overlap, in Unix seconds.
    until: i64,
}

impl PreviousKey {
    fn parse(line: &str) -> Option<Self> {
        let (until, key) = line.split_once(' ')?;
        let key = hex::decode(key).ok()?;
        if key.len() < MIN_KEY_BYTES {
            return None;
        }
        Some(Self { key, until: until.parse().ok()? })
    }
}

impl TokenKeys {
    pub fn generate() -> Result<Self> {
        let current = hex::encode(super::random_bytes::<MIN_KEY_BYTES>()?) + "\n";
        Ok(Self { current: current.into(), previous: Vec::new() })
    }

    pub(super) fn parse(current: &[u8], previous_lines: &[String]) -> Result<Self> {
        ensure!(
            current.trim_ascii().len() >= MIN_KEY_BYTES,
            "{TOKEN_KEY} has under {MIN_KEY_BYTES} bytes; `openssl rand -hex 32` makes one"
        );
        let previous = previous_lines.iter().map(|line| PreviousKey::parse(line)).collect::<Option<_>>();
        let malformed = || format!("each line of {PREVIOUS_TOKEN_KEYS} must be Unix seconds, a space and a key in hex");
        Ok(Self { current: current.to_vec(), previous: previous.with_context(malformed)? })
    }

    pub(super) fn current_file(&self) -> &[u8] {
        &self.current
    }

    pub(super) fn previous_lines(&self) -> impl Iterator<Item = String> {
        self.previous.iter().map(|old| format!("{} {}", old.until, hex::encode(&old.key)))
    }

    /// Signs with a new key from now on. The present one verifies for `overlap`, and each earlier one for as long as
    /// was promised. An overlap of zero is for a leak, and ends them all.
    pub fn rotate(&mut self, overlap: Duration, now: i64) -> Result<()> {
        let until = clock::after(clock::plausible(now), overlap);
        self.previous.push(PreviousKey { key: self.current.trim_ascii().to_vec(), until });
        self.previous.retain(|old| old.until > now && !overlap.is_zero());
        self.current = Self::generate()?.current;
        Ok(())
    }

    /// Returns when each earlier key that still verifies stops, the oldest key first.
    pub fn overlaps(&self, now: i64) -> impl DoubleEndedIterator<Item = i64> {
        self.live(now).filter_map(|(_, until)| until)
    }

    /// Tells whether the key that `earlier` signs with verifies nothing here.
    pub fn has_ended(&self, earlier: &Self, now: i64) -> bool {
        self.live(now).all(|(key, _)| key != earlier.current.trim_ascii())
    }

    /// Lists the keys that verify, each with the end of its overlap. The current key is first, and has no end.
    fn live(&self, now: i64) -> impl DoubleEndedIterator<Item = (&[u8], Option<i64>)> {
        let previous = self.previous.iter().filter(move |old| clock::plausible(now) < old.until);
        [(self.current.trim_ascii(), None)].into_iter().chain(previous.map(|old| (old.key.as_slice(), Some(old.until))))
    }

    pub fn sign(&self, claims: &impl Serialize) -> Result<String> {
        let key = EncodingKey::from_secret(self.current.trim_ascii())?;
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &key).context("cannot sign a token")
    }

    /// Returns the claims of a token that one of the keys signed, and when that key stops verifying.
    pub fn verify<T: DeserializeOwned>(&self, token: &str, now: i64) -> Option<(T, Option<i64>)> {
        static ONLY_THE_SIGNATURE: std::sync::LazyLock<Validation> = std::sync::LazyLock::new(|| {
            let mut validation = Validation::new(Algorithm::HS256);
            validation.validate_exp = false;
            validation.required_spec_claims.clear();
            validation
        });
        self.live(now).find_map(|(key, until)| {
            let decoded = jsonwebtoken::decode(token, &DecodingKey::from_secret(key).ok()?, &ONLY_THE_SIGNATURE);
            Some((decoded.ok()?.claims, until))
        })
    }

    /// Returns a secret for another use, which every holder of the current key has alike. It is never a token's
    /// signature.
    pub fn derive_secret(&self, purpose: &str) -> String {
        hex::encode(hmac::sign(&hmac_key(self.current.trim_ascii()), purpose.as_bytes()))
    }

    /// Names the current key, and tells nothing of it.
    pub fn current_id(&self) -> String {
        id_of(self.current.trim_ascii())
    }

    /// Returns `None` if the key of that id has ended, and otherwise the end of its overlap if it has one.
    pub fn life_of(&self, id: &str, now: i64) -> Option<Option<i64>> {
        self.live(now).find(|(key, _)| id_of(key) == id).map(|(_, until)| until)
    }

    /// Checks a secret in constant time. A secret from an earlier key is good while that key still verifies.
    pub fn is_derived_secret(&self, purpose: &str, secret: &str, now: i64) -> bool {
        let Ok(secret) = hex::decode(secret) else { return false };
        self.live(now).any(|(key, _)| hmac::verify(&hmac_key(key), purpose.as_bytes(), &secret).is_ok())
    }
}

fn id_of(key: &[u8]) -> String {
    hex::encode(&hmac::sign(&hmac_key(key), b"key id").as_ref()[..4])
}

fn hmac_key(key: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, key)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: i64 = clock::EARLIEST_PLAUSIBLE;

    /// Signs a token before each rotation, and gives the ends of those that verify `later`.
    fn ends(overlaps: &[u64], later: i64) -> Vec<Option<i64>> {
        let mut keys = TokenKeys::generate().unwrap();
        let mut tokens = Vec::new();
        for overlap in overlaps {
            tokens.push(keys.sign(&json!({})).unwrap());
            keys.rotate(Duration::from_secs(*overlap), NOW).unwrap();
        }
        let keys = TokenKeys::parse(keys.current_file(), &Vec::from_iter(keys.previous_lines())).unwrap();
        tokens.iter().map(|token| Some(keys.verify::<Value>(token, NOW + later)?.1.unwrap() - NOW)).collect()
    }

    #[test]
    fn each_key_lasts_for_its_own_overlap() {
        assert_eq!(ends(&[100, 10, 50], 9), [Some(100), Some(10), Some(50)]);
        assert_eq!(ends(&[100, 10, 50], 10), [Some(100), None, Some(50)]);
        assert_eq!(ends(&[100, 10, 50], 100), [None; 3]);
    }

    #[test]
    fn no_overlap_ends_every_earlier_key() {
        assert_eq!(ends(&[100, 10, 0, 5], 0), [None, None, None, Some(5)]);
    }

    #[test]
    fn a_derived_secret_is_for_one_purpose_and_ends_with_its_key() {
        let mut keys = TokenKeys::generate().unwrap();
        let secret = keys.derive_secret("a");
        keys.rotate(Duration::from_secs(1), NOW).unwrap();
        let verdicts = [("a", NOW), ("b", NOW), ("a", NOW + 1)];
        assert_eq!(verdicts.map(|(purpose, now)| keys.is_derived_secret(purpose, &secret, now)), [true, false, false]);
    }
}

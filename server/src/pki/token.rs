//! Tokens: signed statements of what a host may fetch, which any holder of the key can check.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::Keyring;
use super::keyring::{PREVIOUS_TOKEN_KEYS, TOKEN_KEY};
use crate::clock;

const MIN_KEY_BYTES: usize = 32;
const ID_BYTES: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    #[serde(rename = "jti")]
    pub id: String,
    pub pool: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(rename = "exp", default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<i64>,
}

impl Claims {
    pub fn new(pool: &str, host: Option<&str>, life: Option<Duration>) -> Result<Self> {
        Ok(Self {
            id: random_id()?,
            pool: pool.to_owned(),
            host: host.map(str::to_owned),
            expires: life.map(|life| clock::after(clock::now(), life)),
        })
    }

    /// What a token says, whoever signed it. For showing to its holder, never for deciding access.
    pub fn unverified(token: &str) -> Option<Self> {
        jsonwebtoken::dangerous::insecure_decode_claims(token).ok()
    }
}

pub fn random_id() -> Result<String> {
    Ok(hex::encode(random::<ID_BYTES>()?))
}

pub fn is_token_id(text: &str) -> bool {
    text.len() == 2 * ID_BYTES && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Why a token that we signed is no good.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Expired,
    Revoked,
    /// It may have expired, and our clock cannot tell.
    ClockWrong,
}

pub struct Verifier {
    /// Each key with the end of its overlap, the current one first.
    keys: Vec<(DecodingKey, i64)>,
    revoked: std::collections::BTreeSet<String>,
    validation: Validation,
}

impl Verifier {
    /// The claims of a token that we signed, with its fault if it has one.
    pub fn verify(&self, token: &str, now: i64) -> Option<(Claims, Option<Fault>)> {
        let live = self.keys.iter().filter(|(_, until)| clock::plausible(now) < *until);
        let claims: Claims =
            live.filter_map(|(key, _)| jsonwebtoken::decode(token, key, &self.validation).ok()).next()?.claims;
        let fault = match claims.expires {
            _ if self.revoked.contains(&claims.id) => Some(Fault::Revoked),
            Some(_) if now < clock::EARLIEST_PLAUSIBLE => Some(Fault::ClockWrong),
            Some(expires) if now >= expires => Some(Fault::Expired),
            _ => None,
        };
        Some((claims, fault))
    }
}

impl Keyring {
    pub fn ensure_token_key(&mut self) -> Result<()> {
        if !self.has(TOKEN_KEY) {
            self.set(TOKEN_KEY, new_key()?);
        }
        Ok(())
    }

    /// Tokens of the present key stay valid for `overlap`. Returns when that ends.
    pub fn rotate_token_key(&mut self, overlap: Duration, now: i64) -> Result<i64> {
        let until = clock::after(now, overlap);
        let mut previous = self.previous_token_keys()?;
        previous.push((self.token_key()?.to_vec(), until));
        // An overlap is a promise about every older key: `--overlap 0s` after a leak must end them all.
        let lines = previous.iter().map(|(key, end)| (key, until.min(*end))).filter(|(_, end)| *end > now);
        self.set_lines(PREVIOUS_TOKEN_KEYS, lines.map(|(key, end)| format!("{end} {}", hex::encode(key))));
        self.set(TOKEN_KEY, new_key()?);
        Ok(until)
    }

    pub fn sign(&self, claims: &Claims) -> Result<String> {
        let key = EncodingKey::from_secret(self.token_key()?)?;
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &key).context("cannot sign a token")
    }

    /// The claims of a token that the current key signed and that is neither revoked nor expired.
    pub fn still_issues(&self, token: &str) -> Option<Claims> {
        let (claims, fault) = self.verifier().ok()?.verify(token, clock::now())?;
        (fault.is_none() && self.sign(&claims).ok()? == token).then_some(claims)
    }

    pub fn verifier(&self) -> Result<Verifier> {
        let keys = [(self.token_key()?.to_vec(), i64::MAX)].into_iter().chain(self.previous_token_keys()?);
        let mut validation = Validation::new(Algorithm::HS256);
        // Expiry is checked by us, to tell a token that ran out from a forged one.
        validation.validate_exp = false;
        validation.required_spec_claims.clear();
        let keys = keys.map(|(key, until)| Ok((DecodingKey::from_secret(&key)?, until))).collect::<Result<_>>()?;
        Ok(Verifier { keys, revoked: self.revoked(), validation })
    }

    fn token_key(&self) -> Result<&[u8]> {
        let key = self.require(TOKEN_KEY)?.trim_ascii();
        ensure!(
            key.len() >= MIN_KEY_BYTES,
            "{TOKEN_KEY} has under {MIN_KEY_BYTES} bytes; `openssl rand -hex 32` makes one"
        );
        Ok(key)
    }

    fn previous_token_keys(&self) -> Result<Vec<(Vec<u8>, i64)>> {
        let parse = |line: &String| {
            let (until, key) = line.split_once(' ')?;
            Some((hex::decode(key).ok().filter(|key| key.len() >= MIN_KEY_BYTES)?, until.parse().ok()?))
        };
        let keys: Option<_> = self.lines(PREVIOUS_TOKEN_KEYS).iter().map(parse).collect();
        keys.with_context(|| {
            format!("each line of {PREVIOUS_TOKEN_KEYS} must be Unix seconds, a space and a key in hex")
        })
    }
}

fn new_key() -> Result<String> {
    Ok(hex::encode(random::<MIN_KEY_BYTES>()?) + "\n")
}

pub(super) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let source = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    source.fill(&mut bytes).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = clock::EARLIEST_PLAUSIBLE + 1000;

    fn signed(expires: Option<i64>) -> (Keyring, String) {
        let mut keyring = Keyring::default();
        keyring.ensure_token_key().unwrap();
        let token = keyring.sign(&Claims { expires, ..Claims::new("worker", None, None).unwrap() }).unwrap();
        (keyring, token)
    }

    #[test]
    fn expiry_is_judged_only_by_a_plausible_clock() {
        let (keyring, token) = signed(Some(NOW));
        let fault = |now| keyring.verifier().unwrap().verify(&token, now).unwrap().1;
        assert_eq!([fault(NOW - 1), fault(NOW), fault(0)], [None, Some(Fault::Expired), Some(Fault::ClockWrong)]);
    }

    #[test]
    fn an_old_key_lasts_for_the_shortest_overlap_given_since() {
        let (mut keyring, token) = signed(None);
        keyring.rotate_token_key(Duration::from_secs(100), NOW).unwrap();
        assert!(keyring.verifier().unwrap().verify(&token, NOW + 99).is_some());
        assert!(keyring.verifier().unwrap().verify(&token, NOW + 100).is_none());
        keyring.rotate_token_key(Duration::ZERO, NOW).unwrap();
        assert!(keyring.verifier().unwrap().verify(&token, NOW).is_none());
    }
}

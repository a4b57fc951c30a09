//! Ends all of a host's tokens at once, with entries in the list of revoked ids.
//!
//! A token states the generation that its host had when it was made, and an entry ends all generations before the one
//! that it names. So no list of tokens is needed, and the entry is saved, backed up and handed off as any revocation is.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

/// The generation that a Host's deletion from a cluster begins. It is above all that 0.3.0 counted, and below any time.
const AFTER_DELETION: u64 = 1 << 32;

#[derive(Clone, Copy)]
pub struct HostTokens<'a> {
    pub name: &'a str,
    /// Tokens that were made for a Host in a cluster have its uid. A later Host of that name has another.
    pub uid: Option<&'a str>,
}

impl HostTokens<'_> {
    fn id(self, event: &str) -> String {
        let uid = self.uid.unwrap_or_default();
        let digest = Sha256::digest(format!("{} {uid} {event}", self.name));
        hex::encode(&digest[..8])
    }

    fn deletion_id(self) -> Option<String> {
        if self.uid.is_some() { Some(self.id("deleted")) } else { None }
    }

    fn id_before(self, generation: u64) -> String {
        format!("{}.{generation}", self.id("before"))
    }

    /// Returns the generation for a new token, which is the first that has not been ended.
    pub fn generation(self, revoked: &BTreeSet<String>) -> u64 {
        let prefix = format!("{}.", self.id("before"));
        let suffixes = revoked.range(prefix.clone()..).map_while(|id| id.strip_prefix(&prefix));
        let named = suffixes.filter_map(|generation| generation.parse().ok()).max();
        let was_deleted = self.deletion_id().is_some_and(|id| revoked.contains(&id));
        let deleted = if was_deleted { Some(AFTER_DELETION) } else { None };
        // 0.3.0 counted from zero, with an id for each generation that it ended.
        let counted = (0..AFTER_DELETION).find(|generation| !revoked.contains(&self.id(&generation.to_string())));
        named.max(deleted).max(counted).unwrap_or(AFTER_DELETION)
    }

    /// Returns the id that ends all tokens made so far. The next generation is the time, and not a count, so that it is
    /// also above the generations that a restore has forgotten.
    pub fn id_of_all(self, revoked: &BTreeSet<String>) -> String {
        let now = u64::try_from(Timestamp::now().as_millisecond()).unwrap_or(0);
        self.id_before(now.max(self.generation(revoked).saturating_add(1)))
    }

    pub fn is_revoked(self, generation: u64, revoked: &BTreeSet<String>) -> bool {
        !revoked.is_empty() && generation < self.generation(revoked)
    }

    /// Returns the ids to revoke when the host is deleted. In a cluster they also end the tokens that were made before
    /// the Host came there, which have no uid. They do not depend on the time there, so that replicas which see the
    /// deletion together give the same ids.
    pub fn ids_for_deletion(self, revoked: &BTreeSet<String>) -> Vec<String> {
        let Some(deletion) = self.deletion_id() else { return vec![self.id_of_all(revoked)] };
        let next = |tokens: Self| tokens.id_before(tokens.generation(revoked).saturating_add(1));
        let mut ids = Vec::new();
        if self.generation(revoked) >= AFTER_DELETION {
            ids.push(next(self));
        }
        if !revoked.contains(&deletion) {
            ids.extend([deletion, next(Self { uid: None, ..self })]);
        }
        ids
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BY_NAME: HostTokens = HostTokens { name: "a", uid: None };
    const FIRST: HostTokens = HostTokens { name: "a", uid: Some("1") };
    const SECOND: HostTokens = HostTokens { name: "a", uid: Some("2") };

    #[test]
    fn a_deletion_that_two_replicas_see_spares_a_later_host_of_the_name() {
        let mut revoked = BTreeSet::new();
        for _ in 0..2 {
            revoked.extend(FIRST.ids_for_deletion(&revoked));
        }
        assert!(FIRST.is_revoked(0, &revoked) && BY_NAME.is_revoked(0, &revoked) && !SECOND.is_revoked(0, &revoked));
        assert_eq!(BY_NAME.generation(&revoked), 1);
    }

    #[test]
    fn a_host_that_a_restore_brings_back_gets_tokens_that_its_next_deletion_ends() {
        let mut revoked = BTreeSet::from_iter(FIRST.ids_for_deletion(&BTreeSet::new()));
        let generation = FIRST.generation(&revoked);
        assert!(!FIRST.is_revoked(generation, &revoked));
        revoked.extend(FIRST.ids_for_deletion(&revoked));
        assert!(FIRST.is_revoked(generation, &revoked));
    }

    #[test]
    fn the_generations_that_0_3_0_ended_stay_ended_and_those_it_forgot_can_be_ended() {
        let counted = BTreeSet::from([BY_NAME.id("0"), BY_NAME.id("1")]);
        assert_eq!([1, 2].map(|generation| BY_NAME.is_revoked(generation, &counted)), [true, false]);
        let after_restore = BTreeSet::from([BY_NAME.id_of_all(&BTreeSet::new())]);
        assert!(BY_NAME.is_revoked(2, &after_restore));
    }
}

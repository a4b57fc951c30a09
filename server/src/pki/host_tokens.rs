//! Ends all of a host's tokens at once, with entries in the list of revoked ids.
//!
//! A token states its host's generation: how often that host's tokens had been ended when it was made. Each generation has an
//! id. So it needs no clock and no list of tokens, and it is saved, backed up and handed off as any revocation is.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

#[derive(Clone, Copy)]
pub struct HostTokens<'a> {
    pub name: &'a str,
    /// For those that were made for a Host in a cluster. A later Host of that name has another.
    pub uid: Option<&'a str>,
}

impl HostTokens<'_> {
    fn id(self, event: &str) -> String {
        hex::encode(&Sha256::digest(format!("{} {} {event}", self.name, self.uid.unwrap_or_default()))[..8])
    }

    fn deletion_id(self) -> Option<String> {
        self.uid.map(|_| self.id("deleted"))
    }

    /// The one for a new token.
    pub fn generation(self, revoked: &BTreeSet<String>) -> u32 {
        (0..u32::MAX).find(|generation| !revoked.contains(&self.id(&generation.to_string()))).unwrap_or(u32::MAX)
    }

    /// The id that ends all that have been made so far.
    pub fn id_of_all(self, revoked: &BTreeSet<String>) -> String {
        self.id(&self.generation(revoked).to_string())
    }

    pub fn is_revoked(self, generation: u32, revoked: &BTreeSet<String>) -> bool {
        !revoked.is_empty()
            && self.deletion_id().into_iter().chain([self.id(&generation.to_string())]).any(|id| revoked.contains(&id))
    }

    /// They also end the tokens that were made before the Host came to its cluster, which have no uid. Every replica gives
    /// the same, whether or not it has heard from another first.
    pub fn ids_for_deletion(self, revoked: &BTreeSet<String>) -> Vec<String> {
        let by_name = Self { uid: None, ..self };
        match self.deletion_id() {
            Some(id) if revoked.contains(&id) => Vec::new(),
            own => own.into_iter().chain([by_name.id_of_all(revoked)]).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_that_two_replicas_see_ends_one_generation() {
        let [by_name, first, second] = [None, Some("1"), Some("2")].map(|uid| HostTokens { name: "a", uid });
        let mut revoked = BTreeSet::new();
        for _ in 0..2 {
            revoked.extend(first.ids_for_deletion(&revoked));
        }
        assert!(first.is_revoked(0, &revoked) && by_name.is_revoked(0, &revoked) && !second.is_revoked(0, &revoked));
        assert_eq!(by_name.generation(&revoked), 1);
    }
}

//! Someone's permission to boot one host from the network, and what has become of it.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use mcs_config::Host;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::platform::clock;
use crate::protocol::Refusal;

pub const TICKET_LIFE: SignedDuration = SignedDuration::from_mins(30);
pub const MOST_ATTEMPTS: usize = 3;
/// Of a host that is always armed, within the life of a ticket.
const MOST_BOOTS: usize = 32;
const MOST_EARLIER: usize = 16;

/// No field is left out when it is empty, as a patch would then keep the old one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arming {
    /// Also that of the token which the installed host gets.
    pub id: String,
    pub at: Timestamp,
    /// None for `--always`.
    pub until: Option<Timestamp>,
    /// See [`fingerprint`].
    pub machine: String,
    pub disk: Option<String>,
    /// The devices that were shown to whoever armed it. It allows no other to be wiped.
    pub overwrites: Vec<String>,
    /// The ids of the armings that it replaced unfinished, newest first. Their installers may still be running.
    pub earlier: Vec<String>,
    /// How many of those it took over without a gap, so that their tickets hold.
    pub continued: usize,
    pub attempts: Vec<Attempt>,
    pub ended: Option<(End, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// Its ticket's.
    pub id: String,
    pub at: Timestamp,
    /// Who asked for the script.
    pub from: IpAddr,
    /// Who got a config with the ticket.
    pub holder: Option<IpAddr>,
    /// Whether it began under an earlier arming, and so does not count.
    pub is_earlier: bool,
}

/// Of two that servers noted apart, the later here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    /// A host that runs from memory got its config.
    Booted,
    Exhausted,
    Disarmed,
    Installed,
}

/// Of what was shown to whoever armed it. An edit of the hardware or the disk voids the arming.
pub fn fingerprint(host: &Host) -> String {
    let identities = host.identities().map(|(noun, value)| format!("{noun}={value}\n"));
    hex::encode(&Sha256::digest(String::from_iter(identities) + &host.spec.disk)[..8])
}

impl Arming {
    /// Whether it allows another attempt, whatever their number.
    pub fn is_open(&self, now: Timestamp) -> bool {
        // A clock that was set back would otherwise revive an old one.
        let is_plausible = now.duration_since(self.at) > -TICKET_LIFE;
        self.ended.is_none() && self.until.is_none_or(|until| now < until && is_plausible)
    }

    /// Why it does not apply to the host as that is now. `wiped` is by its config.
    pub fn mismatch(&self, host: &Host, wiped: &[String]) -> Option<&'static str> {
        if self.machine != fingerprint(host) {
            Some("it is not armed while its hardware or disk differs from what `fleet arm` showed")
        } else if wiped.iter().any(|device| !self.overwrites.contains(device)) {
            Some("it is not armed while its config wipes a device that `fleet arm` did not show")
        } else {
            None
        }
    }

    pub fn takes_tickets_of(&self, id: &str) -> bool {
        self.id == id || self.earlier.iter().take(self.continued).any(|earlier| earlier == id)
    }

    pub fn ends_with_install_of(&self, id: &str) -> bool {
        self.id == id || self.earlier.iter().any(|earlier| earlier == id)
    }

    pub fn attempts_used(&self) -> usize {
        self.attempts.iter().filter(|attempt| !attempt.is_earlier).count()
    }

    /// Returns false, and ends it, if the attempts are used up.
    pub fn begin(&mut self, id: &str, from: IpAddr, now: Timestamp) -> bool {
        match self.until {
            None => {}
            Some(_) if self.attempts_used() >= MOST_ATTEMPTS => self.end(End::Exhausted, now),
            Some(_) => {
                self.attempts.push(Attempt { id: id.to_owned(), at: now, from, holder: None, is_earlier: false })
            }
        }
        self.ended.is_none()
    }

    /// Gives the ticket to that address, if it is the first.
    pub fn redeem(&mut self, id: &str, address: IpAddr, now: Timestamp) -> Result<(), Refusal> {
        let holder = self.attempts.iter().find(|attempt| attempt.id == id).and_then(|attempt| attempt.holder);
        match (holder, self.ended) {
            (Some(holder), _) if holder != address => return Err(Refusal::TicketTaken),
            (Some(_), None | Some((End::Booted, _))) => return Ok(()),
            (_, Some(_)) => return Err(Refusal::NotArmed),
            (None, None) => {}
        }
        self.attempts.retain(|attempt| self.until.is_some() || now.duration_since(attempt.at) < TICKET_LIFE);
        let has_room = self.attempts.len() < MOST_BOOTS;
        match self.attempts.iter_mut().find(|attempt| attempt.id == id) {
            Some(attempt) => attempt.holder = Some(address),
            None if has_room => self.attempts.push(Attempt {
                id: id.to_owned(),
                at: now,
                from: address,
                holder: Some(address),
                is_earlier: false,
            }),
            None => return Err(Refusal::Overload),
        }
        if self.disk.is_none() && self.until.is_some() {
            self.end(End::Booted, now);
        }
        Ok(())
    }

    pub fn end(&mut self, end: End, now: Timestamp) {
        if self.ended.is_none_or(|(own, _)| own < end) {
            self.ended = Some((end, now));
        }
    }

    /// As a command does it: with a new arming, or to disarm with none.
    pub fn replace(old: &mut Option<Self>, new: Option<&Self>, now: Timestamp) {
        match (old, new) {
            (old @ None, Some(new)) => *old = Some(new.clone()),
            (Some(old), Some(new)) => *old = new.clone().after(old, now),
            (Some(old), None) if old.ended.is_none_or(|(end, _)| end == End::Booted) => old.end(End::Disarmed, now),
            _ => {}
        }
    }

    /// Arming twice must neither strand a boot that is under way, nor outlast its install.
    fn after(mut self, old: &Self, now: Timestamp) -> Self {
        // It must win every merge, whatever the clocks say.
        self.at = self.at.max(old.at.checked_add(SignedDuration::from_millis(1)).unwrap_or(old.at));
        if !matches!(old.ended, Some((End::Installed, _))) {
            self.earlier = [&old.id].into_iter().chain(&old.earlier).take(MOST_EARLIER).cloned().collect();
        }
        if old.is_open(now) && old.machine == self.machine {
            let under_way = old.attempts.iter().rev().filter(|attempt| now.duration_since(attempt.at) < TICKET_LIFE);
            let carried = under_way.map(|attempt| Attempt { is_earlier: true, ..attempt.clone() });
            self.attempts = carried.take(MOST_BOOTS - MOST_ATTEMPTS).collect();
            self.attempts.reverse();
            self.continued = old.continued + 1;
        }
        self
    }

    /// Takes what another server knows.
    pub fn merge(own: &mut Option<Self>, other: &Self) {
        match own {
            Some(own) if own.id == other.id => {
                for theirs in &other.attempts {
                    match own.attempts.iter_mut().find(|attempt| attempt.id == theirs.id) {
                        Some(attempt) => attempt.holder = attempt.holder.or(theirs.holder),
                        None => own.attempts.push(theirs.clone()),
                    }
                }
                own.attempts.sort_by_key(|attempt| attempt.at);
                own.attempts.drain(..own.attempts.len().saturating_sub(MOST_BOOTS));
                own.ended = own.ended.max(other.ended);
            }
            Some(own) if own.at > other.at => own.end_if_installed(other),
            _ => {
                let older = own.replace(other.clone());
                own.iter_mut().zip(&older).for_each(|(own, older)| own.end_if_installed(older));
            }
        }
    }

    fn end_if_installed(&mut self, older: &Self) {
        if let Some((End::Installed, time)) = older.ended.filter(|_| self.ends_with_install_of(&older.id)) {
            self.end(End::Installed, time);
        }
    }

    /// For a timeline.
    pub fn steps(&self) -> impl Iterator<Item = (Timestamp, Option<IpAddr>, String)> {
        let purpose =
            self.disk.as_ref().map_or("to run from memory".to_owned(), |disk| format!("to install to {disk}"));
        let limit = self.until.map_or("always".to_owned(), |until| format!("until {}", clock::show(until.as_second())));
        let attempts = self.attempts.iter().map(|attempt| {
            let ticket =
                attempt.holder.map_or("its ticket is unused".to_owned(), |holder| format!("{holder} used its ticket"));
            (attempt.at, Some(attempt.from), format!("booted from the network; {ticket}"))
        });
        let end = self.ended.map(|(end, time)| {
            let text = match end {
                End::Booted => "disarmed by its boot",
                End::Exhausted => "disarmed after three attempts",
                End::Disarmed => "disarmed",
                End::Installed => "installed, and so disarmed",
            };
            (time, None, text.to_owned())
        });
        [(self.at, None, format!("armed {purpose}, {limit}"))].into_iter().chain(attempts).chain(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arming(id: &str, at: i64) -> Arming {
        let [at, until] = [at, at + 3600].map(|second| Timestamp::from_second(second).unwrap());
        let (id, disk) = (id.to_owned(), Some("/dev/a".to_owned()));
        Arming { id, at, until: Some(until), disk, ..Arming::default() }
    }

    #[test]
    fn an_end_and_a_newer_arming_win_a_merge_in_either_order() {
        let (open, mut installed, mut newer) = (arming("a", 9000), arming("a", 9000), arming("b", 0));
        installed.end(End::Installed, open.at);
        let repeated = newer.clone().after(&open, open.at);
        let ended = Arming { ended: installed.ended, ..repeated.clone() };
        newer = newer.after(&installed, open.at);
        for (a, b, winner) in
            [(&open, &installed, &installed), (&installed, &newer, &newer), (&installed, &repeated, &ended)]
        {
            for (mut own, other) in [(Some(a.clone()), b), (Some(b.clone()), a)] {
                Arming::merge(&mut own, other);
                assert_eq!(own.as_ref(), Some(winner));
            }
        }
    }

    #[test]
    fn it_is_open_only_in_its_own_time() {
        let open_at =
            [0, 9000, 12_599, 12_600].map(|second| arming("a", 9000).is_open(Timestamp::from_second(second).unwrap()));
        assert_eq!(open_at, [false, true, true, false]);
    }
}

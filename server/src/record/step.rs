//! The decision: from a record, a change and the time to the new record and the answer.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::arming::Attempt;
use super::{Arming, Circumstances, End, Event, Holds, Install, InstallProgress, Line, Record, Terms};
use crate::protocol::Refusal;

/// One host may have this many tickets that are good at the same time.
const MOST_BOOTS: usize = 32;
const MOST_INSTALLS: usize = 6;
const CATCHING_UP: &str = "the server has yet to catch up with an edit of this host";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// The record takes up only what follows from the circumstances.
    CatchUp,
    /// `version` is that of the record which was shown. `id` is for a new arming, if none is open.
    Arm {
        version: String,
        id: String,
        until: Option<Timestamp>,
        terms: Terms,
    },
    Disarm,
    /// An edit has broken that arming's terms.
    Void {
        arming: String,
        end: End,
    },
    /// A boot loader asks what to do. `offer` is what the server would boot it on, or why it cannot yet.
    Ask {
        ticket: String,
        address: IpAddr,
        mac: Option<String>,
        offer: Result<Terms, String>,
    },
    /// A live system shows its ticket. `terms` are those of the config that it would get, if they are known.
    Redeem {
        arming: String,
        ticket: String,
        address: IpAddr,
        terms: Option<Terms>,
    },
    /// An installer reports its success, or the system that it wrote asks for its config.
    Installed {
        install: String,
    },
    /// `ends_token` is the id of a token that was made with `--once`.
    CheckIn {
        event: Event,
        ends_token: Option<String>,
    },
    Note(Event),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// Nothing was done, as the record is no longer the one that was shown.
    Changed,
    WasNotArmed,
    Boot {
        arming: String,
    },
    Wait(String),
    Disk(String),
    Refused(Refusal),
}

impl Record {
    pub fn step(self, change: &Change, circumstances: &Circumstances) -> (Self, Answer) {
        let now = circumstances.now;
        let mut record = self;
        record.catch_up(circumstances);
        let answer = match change {
            Change::CatchUp => Answer::Done,
            Change::Arm { version, .. } if *version != record.version() => Answer::Changed,
            Change::Arm { terms, .. } if !circumstances.is_machine_of(terms) => Answer::Changed,
            Change::Arm { id, until, terms, .. } => record.arm(id, *until, terms, now),
            Change::Disarm => record.disarm(now),
            Change::Void { arming, end } => {
                if record.open_arming().is_some_and(|open| open.id == *arming) {
                    record.end_arming(*end, now);
                }
                Answer::Done
            }
            Change::Ask { ticket, address, mac, offer } => {
                if circumstances.host.is_some_and(|host| host.spec.macs.is_empty()) {
                    record.see_mac(mac.as_deref());
                }
                record.ask(ticket, *address, offer, now)
            }
            Change::Redeem { arming, ticket, address, terms } => {
                match record.redeem(arming, ticket, *address, terms.as_ref(), circumstances) {
                    Ok(()) => Answer::Done,
                    Err(refusal) => Answer::Refused(refusal),
                }
            }
            Change::Installed { install } => record.finish(install, now),
            Change::CheckIn { event, ends_token } => {
                let mut event = event.clone();
                event.place_after(record.last_time());
                record.add_event(&event);
                if let Some(id) = ends_token {
                    record.end_token(id);
                }
                Answer::Done
            }
            Change::Note(event) => {
                record.add_event(event);
                Answer::Done
            }
        };
        record.bind(circumstances);
        (record, answer)
    }

    fn arm(&mut self, id: &str, until: Option<Timestamp>, terms: &Terms, now: Timestamp) -> Answer {
        let mut arming = Arming {
            id: id.to_owned(),
            serial: now.as_millisecond(),
            at: now,
            until,
            terms: terms.clone(),
            attempts: Vec::new(),
            attempts_used: 0,
            ended: None,
        };
        let mut is_extension = false;
        match self.arming.take() {
            Some(open) if open.is_open() => {
                arming = Arming { id: open.id, serial: open.serial, attempts: open.attempts, ..arming };
                is_extension = true;
            }
            Some(ended) => arming.serial = arming.serial.max(ended.serial.saturating_add(1)),
            None => {}
        }
        self.arming = Some(arming.into());
        // An installer that is running will use this arming up, so its first boot may wipe what was shown now.
        for install in &mut self.installs {
            if install.progress == InstallProgress::Running && install.terms.machine == terms.machine {
                install.terms = terms.clone();
            }
        }
        let line = Line::remark(self.next_time(now), terms.describe_arming(until, is_extension));
        self.write(Line { is_minor: is_extension, ..line });
        Answer::Done
    }

    fn disarm(&mut self, now: Timestamp) -> Answer {
        let Some(arming) = &self.arming else { return Answer::WasNotArmed };
        match arming.end() {
            None => {
                self.set_end(End::Disarmed, now);
                return Answer::Done;
            }
            Some(End::Installed | End::Disarmed | End::Exhausted | End::Deleted) => {}
            Some(End::Booted) if arming.attempt_under_way(now).is_none() => {}
            // This ends a ticket that is still good, and says that nobody waits for a boot that never came.
            Some(_) => self.set_end(End::Disarmed, now),
        }
        Answer::WasNotArmed
    }

    fn see_mac(&mut self, mac: Option<&str>) {
        let Some(mac) = mac else { return };
        if self.doubt().is_none() && self.seen_macs.iter().all(|seen| seen != mac) {
            self.seen_macs.push(mac.to_owned());
        }
    }

    fn ask(&mut self, ticket: &str, address: IpAddr, offer: &Result<Terms, String>, now: Timestamp) -> Answer {
        let mut arming = match self.next_boot(now) {
            Ok(arming) => arming.clone(),
            Err(reason) => {
                // The machine is back in its boot loader, so its last attempt is over.
                if let Some(end) = self.open_arming().and_then(|arming| arming.spent(now)) {
                    self.end_arming(end, now);
                }
                return Answer::Disk(reason);
            }
        };
        match offer {
            Err(reason) => return Answer::Wait(reason.clone()),
            Ok(terms) if arming.terms.breach(terms).is_some() => return Answer::Wait(CATCHING_UP.to_owned()),
            Ok(_) => {}
        }
        let answer = Answer::Boot { arming: arming.id.clone() };
        // Anyone can ask in the name of a host that is always armed, so only the use of its ticket is stored.
        if arming.until.is_some() {
            arming.attempts.retain(|attempt| attempt.is_under_way(now));
            if arming.attempts.len() >= MOST_BOOTS {
                return Answer::Wait(Refusal::Overload.reason().to_owned());
            }
            arming.attempts.push(Attempt { id: ticket.to_owned(), at: now, from: address, holder: None });
            arming.attempts_used += 1;
            self.arming = Some(arming.into());
            self.write_from(address, "booted from the network", now);
        }
        answer
    }

    /// Gives the ticket to that address, if it is the first to show it.
    fn redeem(
        &mut self,
        arming_id: &str,
        ticket: &str,
        address: IpAddr,
        terms: Option<&Terms>,
        circumstances: &Circumstances,
    ) -> Result<(), Refusal> {
        let now = circumstances.now;
        let arming = self.arming.as_deref().filter(|arming| arming.id == arming_id && self.doubt().is_none());
        let mut arming = arming.ok_or(Refusal::NotArmed)?.clone();
        let attempt = arming.attempts.iter().position(|attempt| attempt.id == ticket);
        let holder = attempt.and_then(|position| arming.attempts[position].holder);
        if holder.is_some_and(|holder| holder != address) {
            return Err(Refusal::TicketTaken);
        }
        // A host that runs from memory is disarmed by its first config, and then fetches its second.
        let goes_on = arming.end() == Some(End::Booted) && holder.is_some();
        if !(arming.is_open() || goes_on) || !circumstances.is_machine_of(&arming.terms) {
            return Err(Refusal::NotArmed);
        }
        match terms.map(|terms| arming.terms.breach(terms)) {
            Some(None) => {}
            Some(Some(_)) if goes_on => return Err(Refusal::NotArmed),
            _ => return Err(Refusal::NotRendered),
        }
        if holder.is_some() {
            return Ok(());
        }
        if let Some(position) = attempt {
            arming.attempts[position].holder = Some(address);
        } else {
            arming.attempts.retain(|attempt| attempt.is_under_way(now));
            if arming.attempts.len() >= MOST_BOOTS {
                return Err(Refusal::Overload);
            }
            arming.attempts.push(Attempt { id: ticket.to_owned(), at: now, from: address, holder: Some(address) });
        }
        let is_for_one_boot = arming.until.is_some();
        let terms = arming.terms.clone();
        self.arming = Some(arming.into());
        self.write_from(address, &format!("{address} used its ticket"), now);
        if terms.disk.is_some() {
            let id = ticket.to_owned();
            self.begin(Install {
                id,
                arming: arming_id.to_owned(),
                terms,
                began: now,
                progress: InstallProgress::Running,
            });
        } else if is_for_one_boot {
            self.end_arming(End::Booted, now);
        }
        Ok(())
    }

    fn begin(&mut self, install: Install) {
        self.installs.push(install);
        let oldest_unfinished = self.installs.iter().position(|install| !self.has_finished(&install.id));
        if let Some(position) = oldest_unfinished.filter(|_| self.installs.len() > MOST_INSTALLS) {
            let dropped = self.installs.remove(position);
            self.end_token(&dropped.id);
        }
    }

    fn finish(&mut self, id: &str, now: Timestamp) -> Answer {
        if self.has_finished(id) {
            return Answer::Done;
        }
        if self.ended_tokens.iter().any(|ended| ended == id) {
            return Answer::Refused(Refusal::Revoked);
        }
        let mut finished = match self.installs.iter().position(|install| install.id == id) {
            Some(position) => self.installs.remove(position),
            // The record of its beginning was lost. Its first boot may wipe what was last shown, if that is known.
            None => Install {
                id: id.to_owned(),
                arming: String::new(),
                terms: self.arming.as_ref().map(|arming| arming.terms.clone()).unwrap_or_default(),
                began: now,
                progress: InstallProgress::Running,
            },
        };
        // Only the installer of a later arming may still finish. The pointers of all others are of no use now.
        for other in std::mem::take(&mut self.installs) {
            if other.progress == InstallProgress::Running
                && other.arming != finished.arming
                && other.began > finished.began
            {
                self.installs.push(other);
            } else {
                self.end_token(&other.id);
            }
        }
        // Whichever arming is open ends, or the next boot would wipe what has just been installed.
        let time = self.next_time(now);
        if self.open_arming().is_some() {
            self.end_arming(End::Installed, now);
        } else {
            self.write(Line::remark(time, "installed".to_owned()));
        }
        finished.progress = InstallProgress::Finished(time);
        self.installs.insert(0, finished);
        self.holds = self.holds.max(Holds::Config);
        Answer::Done
    }

    fn write_from(&mut self, address: IpAddr, text: &str, now: Timestamp) {
        let line = Line::remark(self.next_time(now), text.to_owned());
        self.write(Line { address: Some(address), ..line });
    }
}

//! The ledger as notes in the store.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use mcs_store::{NoteChanges, Store};
use serde::Serialize;

use super::Ledger;
use crate::record::upgrade::{self, OldArming, OldTimeline};
use crate::record::{Change, Former, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Record,
    Unwritten,
    Former,
    /// In 0.3.0 the declared Hosts' timelines were among these.
    Visitor,
    Token,
    OldArming,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Record => "record",
            Self::Unwritten => "unwritten",
            Self::Former => "former",
            Self::Visitor => "host",
            Self::Token => "token",
            Self::OldArming => "arming",
        }
    }
}

impl Ledger {
    pub(super) fn load(store: &Store) -> Result<Self> {
        let mut ledger = Self { tokens: store.notes(Kind::Token.name())?, ..Self::default() };
        for (name, record) in store.notes::<Record>(Kind::Record.name())? {
            ledger.set(&name, record);
        }
        for former in store.notes::<Former>(Kind::Former.name())?.into_values() {
            ledger.formers.add(former);
        }
        ledger.unwritten = store.notes::<Vec<Change>>(Kind::Unwritten.name())?;

        let mut armings: BTreeMap<String, OldArming> = store.notes(Kind::OldArming.name())?;
        let mut timelines: BTreeMap<String, OldTimeline> = store.notes(Kind::Visitor.name())?;
        for name in armings.keys() {
            timelines.entry(name.clone()).or_default().host.get_or_insert_default();
        }
        for (name, timeline) in timelines {
            if timeline.host.is_some() {
                ledger.set(&name, upgrade::record_of(timeline, armings.remove(&name)));
                ledger.unsaved.extend([Kind::Record, Kind::Visitor, Kind::OldArming].map(|kind| (kind, name.clone())));
                continue;
            }
            let events = Vec::from_iter(timeline.events.into_iter().map(|old| old.event));
            if let Some(former) = upgrade::former_of(&name, &events) {
                ledger.add_former(former);
                ledger.unsaved.insert((Kind::Visitor, name));
            } else {
                ledger.visitors.merge(&name, &events);
            }
        }
        Ok(ledger)
    }

    /// The writes that give the store those entries as they are now. Only a replica keeps its unwritten changes there, as
    /// any other server writes them into the records at the same time.
    pub(super) fn changes_for(&self, entries: &BTreeSet<(Kind, String)>, is_replica: bool) -> Result<NoteChanges> {
        fn set(changes: &mut NoteChanges, kind: Kind, name: &str, note: Option<&impl Serialize>) -> Result<()> {
            match note {
                Some(note) => changes.put(kind.name(), name, note)?,
                None => changes.remove(kind.name(), name),
            }
            Ok(())
        }
        let mut changes = NoteChanges::default();
        for (kind, name) in entries {
            match kind {
                Kind::Record => set(&mut changes, *kind, name, self.records.get(name))?,
                Kind::Unwritten if is_replica => set(&mut changes, *kind, name, self.unwritten.get(name))?,
                Kind::Unwritten => {}
                Kind::Former => set(&mut changes, *kind, name, self.formers.by_key.get(name))?,
                Kind::Visitor => set(&mut changes, *kind, name, self.visitors.timelines.get(name))?,
                Kind::Token => set(&mut changes, *kind, name, self.tokens.get(name))?,
                Kind::OldArming => changes.remove(kind.name(), name),
            }
        }
        Ok(changes)
    }
}

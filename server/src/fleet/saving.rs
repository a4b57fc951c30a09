//! Reads the ledger from the notes in the store, and writes it back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use mcs_store::{NoteChanges, Store};
use serde::Serialize;

use super::note_kind::NoteKind;
use super::{Ledger, StoreCustody};
use crate::platform::state_dir::StateDir;
use crate::record::upgrade::{self, OldArming, OldTimeline};
use crate::record::{Change, Former, Record};

impl Ledger {
    /// Reads a stopped server's store. If that store does not own the records, it also returns why.
    pub fn of_store(state: &StateDir, store: &Store) -> Result<(Self, Option<&'static str>)> {
        let custody = StoreCustody::load(state, store)?;
        Ok((Self { lost_at: custody.lost_at, ..Self::load(store)? }, custody.why_not_owner(true)))
    }

    pub(super) fn load(store: &Store) -> Result<Self> {
        let mut ledger = Self { tokens: store.notes(NoteKind::Token.name())?, ..Self::default() };
        for (name, record) in store.notes::<Record>(NoteKind::Record.name())? {
            ledger.set(&name, record);
        }
        for former in store.notes::<Former>(NoteKind::Former.name())?.into_values() {
            ledger.formers.add(former);
        }
        ledger.unwritten = store.notes::<Vec<Change>>(NoteKind::Unwritten.name())?;

        let mut armings: BTreeMap<String, OldArming> = store.notes(NoteKind::OldArming.name())?;
        let mut timelines: BTreeMap<String, OldTimeline> = store.notes(NoteKind::Visitor.name())?;
        for name in armings.keys() {
            timelines.entry(name.clone()).or_default().host.get_or_insert_default();
        }
        for (name, timeline) in timelines {
            if timeline.host.is_some() {
                ledger.set(&name, upgrade::record_of(timeline, armings.remove(&name)));
                ledger.unsaved.extend(
                    [NoteKind::Record, NoteKind::Visitor, NoteKind::OldArming].map(|kind| (kind, name.clone())),
                );
                continue;
            }
            let events = Vec::from_iter(timeline.events.into_iter().map(|old| old.event));
            if let Some(former) = upgrade::former_of(&name, &events) {
                ledger.add_former(former);
                ledger.unsaved.insert((NoteKind::Visitor, name));
            } else {
                ledger.visitors.merge(&name, &events);
            }
        }
        Ok(ledger)
    }

    /// The writes that give the store those entries as they are now. Only a replica keeps its unwritten changes there, as
    /// any other server writes them into the records at the same time.
    pub(super) fn changes_for(&self, entries: &BTreeSet<(NoteKind, String)>, is_replica: bool) -> Result<NoteChanges> {
        fn set(changes: &mut NoteChanges, kind: NoteKind, name: &str, note: Option<&impl Serialize>) -> Result<()> {
            match note {
                Some(note) => changes.put(kind.name(), name, note)?,
                None => changes.remove(kind.name(), name),
            }
            Ok(())
        }
        let mut changes = NoteChanges::default();
        for (kind, name) in entries {
            match kind {
                NoteKind::Record => set(&mut changes, *kind, name, self.records.get(name))?,
                NoteKind::Unwritten if is_replica => set(&mut changes, *kind, name, self.unwritten.get(name))?,
                NoteKind::Unwritten => {}
                NoteKind::Former => set(&mut changes, *kind, name, self.formers.by_key.get(name))?,
                NoteKind::Visitor => set(&mut changes, *kind, name, self.visitors.timelines.get(name))?,
                NoteKind::Token => set(&mut changes, *kind, name, self.tokens.get(name))?,
                NoteKind::OldArming => changes.remove(kind.name(), name),
            }
        }
        Ok(changes)
    }
}

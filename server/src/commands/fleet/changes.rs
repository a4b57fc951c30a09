//! Arms, disarms and inspects hosts wherever their records are, and says exactly what has not happened.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use mcs_config::listed;

use super::reader::FleetReader;
use crate::app::control::{Request, ask};
use crate::commands::input::{Input, changeable};
use crate::fleet::{ClusterRecords, Ledger, Row, is_in_doubt, note_visitors};
use crate::kubernetes::Cluster;
use crate::netboot::{ArmingCandidate, HostSelection};
use crate::record::{Answer, Change, Event, EventKind};

const WRITES_AT_ONCE: usize = 16;

/// No host was armed, as these are no longer as they were shown.
#[derive(Debug, thiserror::Error)]
#[error("nothing was armed, as {0} has changed since it was shown; look again")]
struct Changed(String);

impl FleetReader {
    /// Fails unless the hosts are still as they were shown.
    pub async fn ensure_unchanged(&self, selection: &HostSelection, shown: &[ArmingCandidate]) -> Result<()> {
        let present = self.candidates(selection).await?;
        let present = BTreeMap::from_iter(present.iter().map(|candidate| (&candidate.name, candidate)));
        let changed = Vec::from_iter(shown.iter().filter(|shown| present.get(&shown.name) != Some(shown)));
        if !changed.is_empty() {
            bail!(Changed(listed(changed.iter().map(|candidate| candidate.name.as_str()))));
        }
        Ok(())
    }

    pub async fn arm(&self, candidates: &[ArmingCandidate], life: Option<Duration>) -> Result<()> {
        let mut changes = Vec::new();
        for candidate in candidates {
            changes.push((candidate.name.clone(), candidate.arming(life)?));
        }
        self.change(changes, "armed").await?;
        Ok(())
    }

    /// Lets those machines start a live system that only reports.
    pub async fn inspect(&self, rows: &[Row], image: Option<String>, until: Timestamp) -> Result<()> {
        let event = Event::of_operator(EventKind::InspectionAllowed { until, image });
        let (declared, unknown): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.declared);
        if !declared.is_empty() {
            let changes = declared.iter().map(|row| (row.name.clone(), Change::Note(event.clone())));
            self.change(changes.collect(), "inspected").await?;
        }
        let unknown = Vec::from_iter(unknown.iter().map(|row| row.name.clone()));
        match &self.input {
            _ if unknown.is_empty() => Ok(()),
            Input::Cluster(cluster) => note_visitors(cluster, &unknown, &event).await,
            Input::State(state) => ask(changeable(state)?, Request::NoteVisitors(unknown, event)),
        }
    }

    /// Disarms the hosts, and returns how many of them were armed. It needs no running server, and no good config.
    pub async fn disarm(&mut self, selection: &HostSelection) -> Result<usize> {
        let mut rows = self.latest_rows(selection).await?;
        rows.retain(|row| row.declared && selection.has(&row.name, row.pool.as_ref()));
        ensure!(!rows.is_empty(), "there is no such Host or pool; `fleet` lists them");
        let unknown = Vec::from_iter(selection.names.iter().filter(|name| rows.iter().all(|row| row.name != **name)));
        let changes = rows.into_iter().map(|row| (row.name, Change::Disarm)).collect();
        let answers = self.change(changes, "disarmed").await?;
        let names = listed(unknown.iter().map(|name| name.as_str()));
        ensure!(unknown.is_empty(), "no Host is named {names}; the others are disarmed");
        Ok(answers.iter().filter(|answer| **answer == Answer::Done).count())
    }

    /// Makes each change to its host's record. `verb` says in an error what the hosts were to be, such as "armed".
    async fn change(&self, changes: Vec<(String, Change)>, verb: &str) -> Result<Vec<Answer>> {
        let state = match &self.input {
            Input::Cluster(cluster) => return change_in_cluster(cluster, changes, verb).await,
            Input::State(state) => changeable(state)?.clone(),
        };
        let names = Vec::from_iter(changes.iter().map(|(name, _)| name.clone()));
        // With no server running, the answer is made here, and may itself wait for a cluster.
        let answers: Vec<Answer> = tokio::task::spawn_blocking(move || ask(&state, Request::Change(changes))).await??;
        let changed = Vec::from_iter(names.iter().zip(&answers).filter(|(_, answer)| **answer == Answer::Changed));
        if !changed.is_empty() {
            bail!(Changed(listed(changed.iter().map(|(name, _)| name.as_str()))));
        }
        Ok(answers)
    }
}

/// A cluster changes one Host at a time, so some may succeed where others fail.
async fn change_in_cluster(cluster: &Cluster, changes: Vec<(String, Change)>, verb: &str) -> Result<Vec<Answer>> {
    let (ledger, custody) = Ledger::of_cluster(cluster, &BTreeMap::new()).await?;
    if let Some(reason) = custody.why_not_owner() {
        bail!("nothing was {verb}, as {reason}");
    }
    let records = ClusterRecords { cluster, ledger: &Mutex::new(ledger), custody: &custody };
    let write = async |(name, change): (String, Change)| {
        let answer = records.change(&name, &change, None).await;
        (name, answer)
    };
    let results: Vec<_> = stream::iter(changes).map(write).buffered(WRITES_AT_ONCE).boxed().collect().await;

    let mut answers = Vec::new();
    let mut changed = Vec::new();
    let mut refused = Vec::new();
    let mut in_doubt = Vec::new();
    for (name, result) in results {
        match result {
            Ok(Answer::Changed) => changed.push(name),
            Ok(answer) => answers.push(answer),
            Err(error) if is_in_doubt(&error) => in_doubt.push((name, error)),
            Err(error) => refused.push((name, error)),
        }
    }
    let names_of = |failed: &[(String, anyhow::Error)]| listed(failed.iter().map(|(name, _)| name.as_str()));
    let changed_names = listed(changed.iter().map(String::as_str));
    let mut failures = Vec::new();
    if let Some((_, error)) = refused.first() {
        failures.push(format!("{} was not {verb}: {error:#}", names_of(&refused)));
    }
    if let Some((_, error)) = in_doubt.first() {
        failures.push(format!("{} may or may not be {verb}: {error:#}", names_of(&in_doubt)));
    }
    if !changed.is_empty() {
        if answers.is_empty() && failures.is_empty() {
            bail!(Changed(changed_names));
        }
        failures.push(format!("{changed_names} was not {verb}, as it has changed since it was shown"));
    }
    if failures.is_empty() {
        return Ok(answers);
    }
    if !answers.is_empty() {
        failures.push(format!("the other {} are {verb}", answers.len()));
    }
    bail!("{}", failures.join("; "))
}

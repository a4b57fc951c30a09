//! Records that the store owns. The changes that arrive during one write share the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use mcs_store::{NoteChanges, Store};
use tokio::sync::oneshot;
use tracing::warn;

use super::{Fleet, Owner, Unavailable};
use crate::fleet::custody::{ClusterCustody, StoreCustody, Tenure, mark_as_used};
use crate::fleet::ledger::{Draft, Ledger};
use crate::fleet::note_kind::NoteKind;
use crate::platform::lock;
use crate::platform::state_dir::StateDir;
use crate::publish::Catalog;
use crate::record::{Answer, Change};

const CONFIRM_WITHIN: Duration = Duration::from_secs(2);
const STORE_FAILS: &str = "the server cannot write to its store, so it boots no machine; `status` says why";

pub(super) struct StoreOwner {
    pub custody: Mutex<StoreCustody>,
    /// Whether the cluster has shown, since this start, that our claim has not been taken.
    pub is_claim_confirmed: AtomicBool,
    pub is_custody_saved: AtomicBool,
    has_failed: AtomicBool,
    requests: Mutex<Vec<ChangeRequest>>,
    state: StateDir,
}

/// Changes that take effect together, or not at all.
struct ChangeRequest {
    changes: Vec<(String, Change)>,
    reply: oneshot::Sender<Result<Vec<Answer>, Unavailable>>,
}

impl StoreOwner {
    pub fn load(state: &StateDir, store: &Store, ledger: &mut Ledger) -> Result<Self> {
        let custody = StoreCustody::load(state, store)?;
        ledger.lost_at = custody.lost_at;
        Ok(Self {
            custody: Mutex::new(custody),
            is_claim_confirmed: false.into(),
            is_custody_saved: store.custody::<StoreCustody>()?.is_some().into(),
            has_failed: false.into(),
            requests: Mutex::default(),
            state: state.clone(),
        })
    }

    pub fn why_not_owner(&self) -> Option<&'static str> {
        lock(&self.custody).why_not_owner(self.is_claim_confirmed.load(SeqCst))
    }

    pub fn outage(&self) -> Option<&'static str> {
        self.has_failed.load(SeqCst).then_some(STORE_FAILS)
    }

    /// A server that was only paused must not go on deciding after `handoff take`. An outage of the cluster does not stop it.
    async fn confirm_claim(&self) {
        let successor = lock(&self.custody).successor();
        let Ok(Some(cluster)) = successor else { return };
        if let Ok(Ok(in_cluster)) = tokio::time::timeout(CONFIRM_WITHIN, ClusterCustody::read(&cluster)).await {
            self.heed(&in_cluster);
        }
    }

    /// Returns whether our claim has ended.
    pub fn heed(&self, in_cluster: &ClusterCustody) -> bool {
        let mut custody = lock(&self.custody);
        let has_ended = in_cluster.ended_claims.contains(&custody.id);
        if has_ended && custody.tenure != Tenure::Left {
            if !matches!(custody.tenure, Tenure::Leaving(_)) {
                warn!("`handoff take` has given the hosts' records to the cluster, so this server boots no machine");
            }
            custody.tenure = Tenure::Left;
            self.is_custody_saved.store(false, SeqCst);
        }
        self.is_claim_confirmed.store(!has_ended, SeqCst);
        has_ended
    }

    fn enqueue(&self, changes: Vec<(String, Change)>) -> oneshot::Receiver<Result<Vec<Answer>, Unavailable>> {
        let (reply, answers) = oneshot::channel();
        lock(&self.requests).push(ChangeRequest { changes, reply });
        answers
    }
}

fn stopped() -> Unavailable {
    Unavailable::InDoubt("the server stopped before it could answer".to_owned())
}

impl Fleet {
    pub(super) async fn change_in_store(
        &self,
        owner: &StoreOwner,
        name: &str,
        change: Change,
    ) -> Result<Answer, Unavailable> {
        let is_armed = self.record(name).open_arming().is_some();
        let asks_cluster = match change {
            Change::CatchUp => false,
            Change::Ask { .. } => is_armed,
            _ => is_armed || !owner.is_claim_confirmed.load(SeqCst),
        };
        if asks_cluster {
            owner.confirm_claim().await;
        }
        if let Some(reason) = owner.why_not_owner() {
            return Err(Unavailable::NotOwner(reason));
        }
        // Anyone may ask in the name of a host that is not armed, and that must cost no write.
        if let Change::Ask { .. } = change {
            let catalog = self.published.catalog();
            let host = catalog.host(name).map(AsRef::as_ref);
            let now = Timestamp::now();
            let ledger = self.ledger();
            let current = ledger.current(name, host, now);
            let (after, answer) = current.clone().step(&change, &ledger.circumstances(host, now));
            if after == current && !matches!(answer, Answer::Boot { .. }) {
                return Ok(answer);
            }
        }
        let answers = owner.enqueue(vec![(name.to_owned(), change)]);
        self.flush_wanted.wake();
        answers.await.map_err(|_| stopped())??.pop().ok_or_else(stopped)
    }

    /// Makes the changes of a command. If any answer is [`Answer::Changed`], nothing was done. Blocks.
    pub fn change_all(&self, changes: Vec<(String, Change)>) -> Result<Vec<Answer>, Unavailable> {
        let Owner::Store(owner) = &self.owner else {
            return Err(Unavailable::NotOwner("the cluster has the hosts' records; give --kubeconfig"));
        };
        tokio::runtime::Handle::current().block_on(owner.confirm_claim());
        let answers = owner.enqueue(changes);
        self.flush();
        answers.blocking_recv().map_err(|_| stopped())?
    }

    /// Changes the custody between two writes of records. Blocks.
    pub(super) fn set_custody(&self, owner: &StoreOwner, change: impl FnOnce(&mut StoreCustody)) -> Result<()> {
        let _writing = lock(&self.writing);
        let mut custody = lock(&owner.custody).clone();
        change(&mut custody);
        let mut changes = NoteChanges::default();
        changes.set_custody(&custody)?;
        self.store.commit_notes(changes).context("cannot store who has the hosts' records")?;
        self.ledger().lost_at = custody.lost_at;
        *lock(&owner.custody) = custody;
        Ok(())
    }

    /// Writes all that waits. Blocks.
    pub(super) fn commit(&self, owner: &StoreOwner, catalog: &Catalog) {
        let _writing = lock(&self.writing);
        let mut requests = std::mem::take(&mut *lock(&owner.requests));
        if let Some(reason) = owner.why_not_owner() {
            for request in requests.drain(..) {
                let _ = request.reply.send(Err(Unavailable::NotOwner(reason)));
            }
        }
        if matches!(lock(&owner.custody).tenure, Tenure::Leaving(_) | Tenure::Left) {
            self.ledger().unwritten.clear();
        }
        let (drafts, answers) = draft_all(&self.ledger(), catalog, &requests);
        let written = self.write(owner, drafts);
        let failure = written.as_ref().err().map(|error| match error.downcast_ref() {
            Some(mcs_store::Error::InDoubt(_)) => Unavailable::InDoubt(format!("{error:#}")),
            _ => Unavailable::Failed(format!("{error:#}")),
        });
        owner.has_failed.store(failure.is_some(), SeqCst);
        self.saving.report(written.context("hosts are still served"));
        for (request, answers) in requests.into_iter().zip(answers) {
            let _ = request.reply.send(failure.clone().map_or(Ok(answers), Err));
        }
    }

    fn write(&self, owner: &StoreOwner, mut drafts: BTreeMap<String, Draft>) -> Result<()> {
        let now = Timestamp::now();
        let mut ledger = self.ledger();
        let mut changes = ledger.changes_for(&ledger.unsaved, false)?;
        let mut written_records = Vec::new();
        let mut ended_tokens = BTreeSet::new();
        for (name, draft) in &mut drafts {
            if draft.record.succeed(&ledger.stored(name), now) {
                changes.put(NoteKind::Record.name(), name, &draft.record)?;
                ended_tokens.extend(draft.record.ended_tokens.iter().cloned());
                written_records.push((NoteKind::Record, name.clone()));
            }
        }
        let mut unsaved = std::mem::take(&mut ledger.unsaved);
        // After a failure that leaves a record in doubt, it is written again as it was.
        unsaved.extend(written_records);
        drop(ledger);
        let saves_custody = !owner.is_custody_saved.swap(true, SeqCst);
        if saves_custody {
            changes.set_custody(&*lock(&owner.custody))?;
        }
        if !changes.is_empty()
            && let Err(error) = self.store.commit_notes(changes)
        {
            self.ledger().unsaved.extend(unsaved);
            owner.is_custody_saved.fetch_and(!saves_custody, SeqCst);
            return Err(error).context("cannot write to the store");
        }
        self.revocations.save_and_add(&ended_tokens);
        let mut ledger = self.ledger();
        for (name, draft) in drafts {
            ledger.accept(&name, draft);
        }
        drop(ledger);
        if saves_custody {
            // It only helps a later start to notice a lost store, and no host should suffer for it.
            let _ = mark_as_used(&owner.state);
        }
        Ok(())
    }
}

/// The records with the unwritten changes and those of the requests, and each request's answers.
fn draft_all(
    ledger: &Ledger,
    catalog: &Catalog,
    requests: &[ChangeRequest],
) -> (BTreeMap<String, Draft>, Vec<Vec<Answer>>) {
    let now = Timestamp::now();
    let host = |name: &str| catalog.host(name).map(AsRef::as_ref);
    let begin = |name: &str| ledger.draft(name, ledger.stored(name), host(name), now);
    let mut drafts = BTreeMap::from_iter(ledger.unwritten.keys().map(|name| (name.clone(), begin(name))));
    let mut all_answers = Vec::new();
    for request in requests {
        let mut own_drafts = Vec::new();
        let mut answers = Vec::new();
        for (name, change) in &request.changes {
            let mut draft = drafts.get(name).cloned().unwrap_or_else(|| begin(name));
            answers.push(ledger.apply(&mut draft, change, host(name), now));
            own_drafts.push((name.clone(), draft));
        }
        if !answers.contains(&Answer::Changed) {
            drafts.extend(own_drafts);
        }
        all_answers.push(answers);
    }
    (drafts, all_answers)
}

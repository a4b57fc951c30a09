//! Holds an open database, on disk or for now in memory, and makes its writes durable.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::batch::Batch;
use crate::directory::StoreDir;
use crate::index::Index;
use crate::table::Table;
use crate::{Authentication, Error, format_1, format_3};

const COMMITS_KEY: &str = "commits";

pub(crate) struct Database {
    pub table: Table,
    pub index: Index,
    /// Each kind's records are counted when that is first needed, to keep start-up short.
    pub record_counts: [Option<usize>; Authentication::ALL.len()],
    pub takes_temporary_writes: bool,
}

impl Database {
    pub fn open(directory: &StoreDir) -> Result<Self, Error> {
        let in_place = as_damage(|| match directory.open_in_place()? {
            // A migration that was stopped early has changed only the format's number.
            Some(table) if !format_1::is_used_by(&table)? => Self::verified(table, directory).map(Some),
            _ => Ok(None),
        });
        match in_place {
            Ok(Some(contents)) => Ok(contents),
            Ok(None) | Err(Error::Io(_)) => Self::from_copy(directory),
            Err(error) => Err(error),
        }
    }

    /// Reads the database into memory, and brings it to the current format there.
    pub fn from_copy(directory: &StoreDir) -> Result<Self, Error> {
        as_damage(|| {
            let mut table = directory.read_copy()?;
            format_1::migrate(&mut table)?;
            Self::verified(table, directory)
        })
    }

    fn verified(mut table: Table, directory: &StoreDir) -> Result<Self, Error> {
        let expected = directory.commits()?;
        table.settle_interrupted_batch(expected)?;
        format_3::migrate(&mut table)?;
        let found = commits(&table)?;
        if found < expected {
            return Err(Error::Damaged(format!("it holds {found} of its {expected} commits")));
        }
        let index = Index::load(&mut table)?;
        Ok(Self { table, index, record_counts: [None; 3], takes_temporary_writes: false })
    }

    pub fn move_to_disk(&mut self, directory: &StoreDir) -> Result<(), Error> {
        if !self.table.is_on_disk() {
            let replaced = catch_unwind(AssertUnwindSafe(|| directory.replace_database(&self.table)));
            self.table = replaced.map_err(|_| std::io::Error::other("the new database has failed"))??;
            self.takes_temporary_writes = false;
        }
        Ok(())
    }

    /// Fails if a commit would not be durable.
    pub fn prepare_commit(&mut self, directory: &StoreDir) -> Result<(), Error> {
        match self.move_to_disk(directory) {
            Err(_) if self.takes_temporary_writes => Ok(()),
            moved => moved,
        }
    }

    /// Makes the batch and all earlier writes durable, and their later loss detectable. The new count of commits
    /// decides: after an error other than [`Error::InDoubt`], the batch has not taken effect and never will.
    pub fn commit(&mut self, mut batch: Batch, directory: &StoreDir) -> Result<(), Error> {
        let commit = commits(&self.table)? + 1;
        batch.put(COMMITS_KEY.to_owned(), &commit)?;
        if !self.table.is_on_disk() {
            return self.table.apply(batch);
        }
        let digest = self.table.prepare(&batch, commit)?;
        self.table.flush()?;
        self.table.watch(directory.count_commit(commit))?;
        // A table that fails now is read anew, which completes the batch.
        let _ = self.table.complete(batch, &digest);
        Ok(())
    }
}

fn commits(table: &Table) -> Result<u64, Error> {
    Ok(table.get(COMMITS_KEY)?.unwrap_or(0))
}

/// Turns a panic into [`Error::Damaged`], as sled panics on some kinds of damage.
fn as_damage<T>(open: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let damaged = |_| Err(Error::Damaged("the database cannot read its own files".into()));
    catch_unwind(AssertUnwindSafe(open)).unwrap_or_else(damaged)
}

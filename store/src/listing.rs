//! Lists what is served and what was, as one document. A backup holds that, and so did store format 1.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::index::{Edit, Index};
use crate::{Error, Revision, Served, Source};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listing {
    source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source_id: Option<String>,
    inputs: BTreeSet<String>,
    served: BTreeMap<String, Served>,
    /// Each path's renders, oldest first.
    history: BTreeMap<String, Vec<Revision>>,
}

impl Listing {
    pub fn of(index: &Index) -> Self {
        let mut history = BTreeMap::new();
        for (path, numbered) in &index.history {
            history.insert(path.clone(), numbered.iter().map(|(_, revision)| revision.clone()).collect());
        }
        Self {
            source: index.source.location.clone(),
            source_id: index.source.id.clone(),
            inputs: index.inputs.clone(),
            served: index.served.clone(),
            history,
        }
    }

    /// Returns the batch that writes the listing's keys, and the index of those keys.
    pub fn into_keys(self) -> Result<(Batch, Index), Error> {
        let mut index = Index::default();
        let mut edit = Edit { index: &mut index, batch: Batch::default(), released: Vec::new() };
        edit.set_source(&Source { location: self.source, id: self.source_id }, &self.inputs)?;
        for (path, served) in &self.served {
            edit.set_served(path, served)?;
        }
        for (path, history) in self.history {
            for (number, revision) in (0..).zip(history) {
                edit.set_revision(&path, number, revision)?;
            }
        }
        Ok((edit.batch, index))
    }
}

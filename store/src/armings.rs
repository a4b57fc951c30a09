//! Which hosts may be installed. It is on disk before it counts, and in no backup, so that nothing stale can wipe a disk.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::Batch;
use crate::{Error, Store};

const ARMING: &str = "arming/";

impl Store {
    /// By host.
    pub fn armings<T: DeserializeOwned>(&self) -> Result<BTreeMap<String, T>, Error> {
        self.in_memory_if_need_be(|contents| contents.table.all(ARMING))
    }

    /// Changes those hosts' as one, and returns the ones that changed.
    pub fn change_armings<T: Clone + PartialEq + Serialize + DeserializeOwned>(
        &self,
        hosts: &[&str],
        mut change: impl FnMut(&str, &mut Option<T>),
    ) -> Result<Vec<(String, Option<T>)>, Error> {
        self.with(|contents| {
            let (mut batch, mut changed) = (Batch::default(), Vec::new());
            for host in hosts {
                let (key, old): (_, Option<T>) =
                    (format!("{ARMING}{host}"), contents.table.get(&format!("{ARMING}{host}"))?);
                let mut new = old.clone();
                change(host, &mut new);
                match &new {
                    _ if new == old => continue,
                    Some(arming) => batch.put(key, arming)?,
                    None => batch.remove(key),
                }
                changed.push(((*host).to_owned(), new));
            }
            if changed.is_empty() {
                return Ok(changed);
            }
            if contents.takes_temporary_writes {
                return Err(std::io::Error::from(std::io::ErrorKind::ReadOnlyFilesystem).into());
            }
            contents.prepare_commit(&self.directory)?;
            contents.commit(batch, &self.directory).map(|()| changed)
        })
    }
}

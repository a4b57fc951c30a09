//! Decides which record counts when a bootstrap server hands its records to a cluster that has some too.

use super::{Change, Circumstances, End, Record};

impl Record {
    /// Returns what a hand-off puts in place of the record that the cluster has. Doing it again changes nothing.
    pub fn handed_over(&self, in_cluster: &Self, circumstances: &Circumstances) -> Self {
        let now = circumstances.now;
        let (found, _) = in_cluster.clone().step(&Change::CatchUp, circumstances);
        let mut record = self.clone();
        if record == Self::default() {
            record = found.clone();
            // The bootstrap server has been saying that this host is not armed.
            record.end_arming(End::RecordLost, now);
        }
        record.remember(&found, now);
        record.lost_at = None;
        record.bind(circumstances);
        if record != *in_cluster {
            record.revision = self.revision.max(in_cluster.revision.saturating_add(1));
        }
        record
    }
}

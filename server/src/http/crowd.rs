//! Shares a limited number of connections, so that silent and surplus clients cannot keep a host out.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prometheus::{IntCounter, IntGauge};
use tokio::sync::Notify;

/// A real host asks within this time, so a connection this young is never closed to make room.
const GRACE: Duration = Duration::from_secs(1);
/// What one address may still get when most of the room is taken.
const FAIR_SHARE: usize = 4;
/// From this many connections on, memory counts for more than speed.
const CROWDED: usize = 256;

pub(super) struct Crowd {
    capacity: usize,
    table: Mutex<Table>,
    gauges: Option<(IntGauge, IntCounter)>,
    dismissed: AtomicBool,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    open: usize,
    /// Connections that have not been given a config, oldest first. Closing one costs a host at most a retry.
    idle: BTreeMap<u64, (Instant, Arc<Notify>)>,
    /// The others, which are never closed to make room: a cut-off body fails a boot.
    served: HashMap<u64, Arc<Notify>>,
    served_by_address: HashMap<IpAddr, usize>,
}

/// One connection's place.
pub(super) struct Seat {
    crowd: Arc<Crowd>,
    id: u64,
    leave: Arc<Notify>,
    pub peer: IpAddr,
}

impl Crowd {
    /// `gauges` count the open and the evicted connections.
    pub fn new(capacity: usize, gauges: Option<(IntGauge, IntCounter)>) -> Arc<Self> {
        Arc::new(Self { capacity, table: Mutex::default(), gauges, dismissed: AtomicBool::new(false) })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn open(&self) -> usize {
        self.table().open
    }

    pub fn is_full(&self) -> bool {
        self.open() >= self.capacity
    }

    pub fn seat(self: &Arc<Self>, peer: IpAddr) -> Seat {
        let (mut table, leave) = (self.table(), Arc::new(Notify::new()));
        table.last_id += 1;
        table.open += 1;
        let id = table.last_id;
        table.idle.insert(id, (Instant::now(), leave.clone()));
        self.gauges.iter().for_each(|(open, _)| open.inc());
        Seat { crowd: self.clone(), id, leave, peer }
    }

    /// Asks the oldest idle connections to leave, an eighth of the capacity at most.
    pub fn evict_idle(&self) {
        let mut table = self.table();
        for _ in 0..self.capacity.div_ceil(8) {
            let Some(oldest) = table.idle.first_entry().filter(|oldest| oldest.get().0.elapsed() >= GRACE) else {
                return;
            };
            oldest.remove().1.notify_one();
            self.gauges.iter().for_each(|(_, evicted)| evicted.inc());
        }
    }

    /// Asks every connection to leave once its response is whole.
    pub fn dismiss(&self) {
        self.dismissed.store(true, Relaxed);
        let table = self.table();
        table.idle.values().map(|(_, leave)| leave).chain(table.served.values()).for_each(|leave| leave.notify_one());
    }
}

impl Seat {
    pub async fn asked_to_leave(&self) {
        self.leave.notified().await;
    }

    pub fn is_dismissed(&self) -> bool {
        self.crowd.dismissed.load(Relaxed)
    }

    pub fn is_served(&self) -> bool {
        self.crowd.table().served.contains_key(&self.id)
    }

    pub fn is_crowded(&self) -> bool {
        self.crowd.open() >= CROWDED
    }

    /// Takes a place among those being served. Some room always stays free, for other addresses and for saying 503.
    pub fn admit(&self) -> bool {
        let (mut table, capacity) = (self.crowd.table(), self.crowd.capacity);
        if table.served.contains_key(&self.id) {
            return true;
        }
        let modest = table.served_by_address.get(&self.peer).is_none_or(|count| *count < FAIR_SHARE);
        if table.served.len() >= if modest { capacity * 7 / 8 } else { capacity * 3 / 4 } {
            return false;
        }
        table.idle.remove(&self.id);
        table.served.insert(self.id, self.leave.clone());
        *table.served_by_address.entry(self.peer).or_default() += 1;
        true
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut table = self.crowd.table();
        table.open -= 1;
        table.idle.remove(&self.id);
        if table.served.remove(&self.id).is_some()
            && let Entry::Occupied(mut count) = table.served_by_address.entry(self.peer)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        self.crowd.gauges.iter().for_each(|(open, _)| open.dec());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_the_room_of_another() {
        let crowd = Crowd::new(32, None);
        let greedy: Vec<_> = (0..30).map(|_| crowd.seat([192, 0, 2, 1].into())).collect();
        assert_eq!(greedy.iter().filter(|seat| seat.admit()).count(), 24);
        assert!(crowd.seat([192, 0, 2, 2].into()).admit());
        drop(greedy);
        assert_eq!((crowd.open(), crowd.table().served_by_address.len()), (0, 0));
    }
}

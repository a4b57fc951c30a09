//! Limits the open connections, so that idle or greedy clients cannot keep a host out.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use prometheus::{IntCounter, IntGauge};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tracing::warn;

use crate::platform::lock;

/// A real host asks within this time, so a connection this young is never closed to make room.
const GRACE: Duration = Duration::from_secs(1);
/// The connections that one address still gets when the server is nearly full.
const FAIR_SHARE: usize = 4;
/// With this many connections open, each gets small buffers and carries one request, to save memory.
const BUSY_CONNECTIONS: usize = 256;
/// A busy server answers this many connections at a time. One that has begun takes many times the memory of one that
/// waits.
const TURNS: usize = 512;
/// A turn ends after this time, so that slow clients cannot keep the turns.
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// Ignition gives a handshake 10 s. Until then, letting more in at once would cost memory and serve none sooner.
const LONGEST_WAIT_FOR_A_TURN: Duration = Duration::from_secs(7);
const WARN_EVERY: Duration = Duration::from_mins(1);

pub(super) struct ConnectionLimiter {
    capacity: usize,
    table: Mutex<Connections>,
    metrics: Option<ConnectionMetrics>,
    is_stopping: AtomicBool,
    turns: Semaphore,
}

#[derive(Clone)]
pub(super) struct ConnectionMetrics {
    pub open: IntGauge,
    pub evicted: IntCounter,
}

struct IdleConnection {
    opened_at: Instant,
    close: Arc<Notify>,
}

#[derive(Default)]
struct Connections {
    last_id: u64,
    open: usize,
    /// Connections that have not been given a config, oldest first. Closing one costs a host at most a retry.
    idle: BTreeMap<u64, IdleConnection>,
    /// The others, which are never closed to make room: a cut-off body fails a boot.
    served: HashMap<u64, Arc<Notify>>,
    served_by_address: HashMap<IpAddr, usize>,
    warned_at: Option<Instant>,
}

/// One open connection.
pub(super) struct Permit {
    limiter: Arc<ConnectionLimiter>,
    id: u64,
    close: Arc<Notify>,
    pub peer: SocketAddr,
    /// Whether `peer` is a load balancer that did not say whom it speaks for.
    pub hides_source: bool,
    /// Whether the connection is without TLS.
    pub is_plain: bool,
}

impl ConnectionLimiter {
    pub fn new(capacity: usize, metrics: Option<ConnectionMetrics>) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            table: Mutex::default(),
            metrics,
            is_stopping: AtomicBool::new(false),
            turns: Semaphore::new(TURNS),
        })
    }

    fn table(&self) -> MutexGuard<'_, Connections> {
        lock(&self.table)
    }

    pub fn open(&self) -> usize {
        self.table().open
    }

    pub fn is_full(&self) -> bool {
        self.open() >= self.capacity
    }

    pub fn permit(self: &Arc<Self>, peer: SocketAddr) -> Permit {
        let mut table = self.table();
        let close = Arc::new(Notify::new());
        table.last_id += 1;
        table.open += 1;
        let id = table.last_id;
        table.idle.insert(id, IdleConnection { opened_at: Instant::now(), close: close.clone() });
        if let Some(metrics) = &self.metrics {
            metrics.open.inc();
        }
        Permit { limiter: self.clone(), id, close, peer, hides_source: false, is_plain: false }
    }

    /// Closes the oldest idle connections, an eighth of the capacity at most.
    pub fn evict_idle(&self) {
        let mut table = self.table();
        for _ in 0..self.capacity.div_ceil(8) {
            let Some(oldest) = table.idle.first_entry() else { return };
            if oldest.get().opened_at.elapsed() < GRACE {
                return;
            }
            oldest.remove().close.notify_one();
            if table.warned_at.is_none_or(|time| time.elapsed() >= WARN_EVERY) {
                table.warned_at = Some(Instant::now());
                warn!(open = table.open, "no room for more connections, so the oldest that have no config are closed");
            }
            if let Some(metrics) = &self.metrics {
                metrics.evicted.inc();
            }
        }
    }

    /// Closes every connection once its response is whole.
    pub fn close_all(&self) {
        self.is_stopping.store(true, Relaxed);
        let table = self.table();
        let idle = table.idle.values().map(|connection| &connection.close);
        for close in idle.chain(table.served.values()) {
            close.notify_one();
        }
    }
}

impl Permit {
    /// Returns when the connection is evicted, or the server stops.
    pub async fn closing(&self) {
        self.close.notified().await;
    }

    pub fn is_server_stopping(&self) -> bool {
        self.limiter.is_stopping.load(Relaxed)
    }

    pub fn is_served(&self) -> bool {
        self.limiter.table().served.contains_key(&self.id)
    }

    pub fn is_server_busy(&self) -> bool {
        self.limiter.open() >= BUSY_CONNECTIONS
    }

    /// Waits for a turn. Returns `None` if it is time to go on without one.
    pub async fn turn(&self) -> Option<Turn<'_>> {
        match timeout(LONGEST_WAIT_FOR_A_TURN, self.limiter.turns.acquire()).await {
            Ok(Ok(permit)) => Some(Turn(permit)),
            _ => None,
        }
    }

    /// Protects the connection from eviction, unless too many are protected. The rest of the capacity is for other
    /// addresses, and for answering 503.
    pub fn start_serving(&self) -> bool {
        let mut table = self.limiter.table();
        let capacity = self.limiter.capacity;
        if table.served.contains_key(&self.id) {
            return true;
        }
        let has_few = table.served_by_address.get(&self.peer.ip()).is_none_or(|count| *count < FAIR_SHARE);
        let most_served = if has_few { capacity * 7 / 8 } else { capacity * 3 / 4 };
        if table.served.len() >= most_served {
            return false;
        }
        table.idle.remove(&self.id);
        table.served.insert(self.id, self.close.clone());
        *table.served_by_address.entry(self.peer.ip()).or_default() += 1;
        true
    }
}

pub(super) struct Turn<'a>(SemaphorePermit<'a>);

impl Turn<'_> {
    /// The work goes on if the turn ends first.
    pub async fn during<T>(turn: Option<Self>, mut work: impl Future<Output = T> + Unpin) -> T {
        if let Some(Self(_held)) = turn
            && let Ok(done) = timeout(LONGEST_TURN, &mut work).await
        {
            return done;
        }
        work.await
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut table = self.limiter.table();
        table.open -= 1;
        table.idle.remove(&self.id);
        if table.served.remove(&self.id).is_some()
            && let Entry::Occupied(mut count) = table.served_by_address.entry(self.peer.ip())
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if let Some(metrics) = &self.limiter.metrics {
            metrics.open.dec();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn turns_are_limited_and_work_outlasts_its_turn() {
        let permit = ConnectionLimiter::new(32, None).permit(([192, 0, 2, 1], 1).into());
        let mut turns = futures_util::future::join_all((0..TURNS).map(|_| permit.turn())).await;
        assert!(turns.iter().all(Option::is_some) && permit.turn().await.is_none());
        let needs_a_turn = Box::pin(async { permit.turn().await.is_some() });
        assert!(Turn::during(turns.pop().unwrap(), needs_a_turn).await);
    }

    #[test]
    fn one_address_cannot_take_the_connections_of_another() {
        let limiter = ConnectionLimiter::new(32, None);
        let greedy: Vec<_> = (0..30).map(|_| limiter.permit(([192, 0, 2, 1], 1).into())).collect();
        assert_eq!(greedy.iter().filter(|permit| permit.start_serving()).count(), 24);
        assert!(limiter.permit(([192, 0, 2, 2], 1).into()).start_serving());
        drop(greedy);
        assert_eq!((limiter.open(), limiter.table().served_by_address.len()), (0, 0));
    }
}

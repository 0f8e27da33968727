//! Not trusting a primary that may have been cut off, or replaced, without knowing it yet.
//!
//! Such a primary takes writes until its node timeout, and to it the replica that succeeds it has merely
//! left. So while a replica is missing, a majority of the primaries must still name this one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Cluster;
use super::map::{Range, SlotMap};
use crate::backend::redis::Gap;
use crate::backend::redis::config::Address;
use crate::backend::redis::node::{Acks, Node, Session, Supervisor};
use crate::backend::{StoreError, async_trait};

/// How long the other primaries' word is relied on.
const TRUST_LIFETIME: Duration = Duration::from_secs(1);
/// How long the lack of it is.
const DOUBT_LIFETIME: Duration = Duration::from_millis(100);

/// The other primaries, as witnesses for one.
pub(super) struct PeerPrimaries {
    cluster: Weak<Cluster>,
    id: String,
    address: Address,
    /// How many replicas the primary should have. It falls only on the witnesses' word.
    replicas: AtomicUsize,
    /// Held while asking.
    last_poll: tokio::sync::Mutex<Option<Poll>>,
}

#[derive(Clone, Copy)]
struct Poll {
    asked: Instant,
    expires: Instant,
    is_trusted: bool,
}

impl PeerPrimaries {
    pub(super) fn new(cluster: &Arc<Cluster>, range: &Range) -> Self {
        Self {
            cluster: Arc::downgrade(cluster),
            id: range.id.clone(),
            address: range.primary.clone(),
            replicas: AtomicUsize::new(range.replicas),
            last_poll: tokio::sync::Mutex::default(),
        }
    }
}

#[async_trait]
impl Supervisor for PeerPrimaries {
    async fn find_primary(&self) -> Result<Address, StoreError> {
        Ok(self.address.clone())
    }

    async fn vouch_for(&self, session: &Session, acks: Acks) -> Result<(), StoreError> {
        if acks.replicas >= self.replicas.fetch_max(acks.replicas, Relaxed) {
            return Ok(());
        }
        let cluster = self.cluster.upgrade().ok_or_else(StoreError::timed_out)?;
        // Then a low count is no sign that a replica is missing.
        if cluster.shared.config.replicas == Some(0) || cluster.shared.has_warned(Gap::Wait) {
            return Ok(());
        }
        let mut last = self.last_poll.lock().await;
        let is_fresh = |last: &Poll| last.asked >= acks.since && Instant::now() < last.expires;
        let poll = match last.filter(is_fresh) {
            Some(poll) => poll,
            None => *last.insert(self.poll(&cluster).await),
        };
        match poll.is_trusted {
            true => Ok(()),
            false => Err(StoreError::unavailable(format!(
                "the primary at {} is missing a replica, and no majority of the cluster's primaries \
                 vouches for it",
                session.connection.address()
            ))),
        }
    }
}

impl PeerPrimaries {
    async fn poll(&self, cluster: &Cluster) -> Poll {
        let asked = Instant::now();
        let mut others = cluster.primaries();
        // With the primary's own word, these make a majority.
        let mut needed = others.len() / 2;
        others.retain(|node| node.id() != self.id);
        let mut answers = FuturesUnordered::new();
        for node in &others {
            answers.push(self.ask(node));
        }
        let mut replicas = 0;
        while needed > 0
            && let Some(answer) = answers.next().await
        {
            if let Some(listed) = answer {
                replicas = replicas.max(listed);
                needed -= 1;
            }
        }
        let is_trusted = needed == 0;
        let mut lifetime = DOUBT_LIFETIME;
        if is_trusted {
            self.replicas.store(replicas, Relaxed);
            lifetime = TRUST_LIFETIME;
        }
        Poll {
            asked,
            expires: Instant::now() + lifetime,
            is_trusted,
        }
    }

    /// How many replicas the witness lists for this primary, if it names it at all.
    async fn ask(&self, witness: &Node) -> Option<usize> {
        let session = witness.session().await.ok()?;
        let map = SlotMap::read(&session.connection).await;
        let ranges = map.inspect_err(|_| session.retire()).ok()?.ranges;
        Some(ranges.iter().find(|range| range.id == self.id)?.replicas)
    }
}

//! Not trusting a primary that may have been cut off, or replaced, without knowing it yet.
//!
//! Such a primary takes writes until its node timeout, and to it the replica that succeeds it has merely
//! left. A replica is elected by a majority of the primaries, which first mark the old one as failed. So
//! while a replica is missing, a majority must still take this one for a healthy primary.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::map::{Range, SlotMap};
use super::{Cluster, members};
use crate::backend::redis::config::Address;
use crate::backend::redis::deployment::verdict_lifetime;
use crate::backend::redis::node::{Acks, Node, Session, Supervisor};
use crate::backend::{StoreError, async_trait};

/// The other primaries, which can vouch for one.
pub(super) struct PeerPrimaries {
    cluster: Weak<Cluster>,
    id: String,
    address: Address,
    /// How many replicas the primary should have. It falls only when its peers say so.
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

#[async_trait]
impl Supervisor for PeerPrimaries {
    async fn find_primary(&self) -> Result<Address, StoreError> {
        Ok(self.address.clone())
    }

    fn can_vouch(&self) -> bool {
        let cluster = self.cluster.upgrade();
        cluster.is_some_and(|cluster| cluster.primaries().len() > 1)
    }

    async fn vouch_for(&self, _: &Session, acks: Acks) -> Result<Option<Instant>, StoreError> {
        let expected = self.replicas.fetch_max(acks.connected, Relaxed);
        if acks.replicas >= expected.max(acks.connected) {
            return Ok(None);
        }
        let cluster = self.cluster.upgrade().ok_or_else(StoreError::timed_out)?;
        let mut last = self.last_poll.lock().await;
        let is_fresh = |last: &Poll| last.asked >= acks.since && Instant::now() < last.expires;
        let poll = match last.filter(is_fresh) {
            Some(poll) => poll,
            None => *last.insert(self.poll(&cluster).await),
        };
        match poll.is_trusted {
            true => Ok(Some(poll.asked)),
            false => Err(StoreError::unavailable(format!(
                "the primary at {} is missing a replica, and no majority of the cluster's primaries \
                 vouches for it",
                self.address
            ))),
        }
    }
}

impl PeerPrimaries {
    pub fn new(cluster: &Arc<Cluster>, range: &Range) -> Self {
        Self {
            cluster: Arc::downgrade(cluster),
            id: range.id.clone(),
            address: range.primary.clone(),
            replicas: AtomicUsize::new(range.replicas),
            last_poll: tokio::sync::Mutex::default(),
        }
    }

    async fn poll(&self, cluster: &Cluster) -> Poll {
        let asked = Instant::now();
        let mut peers = cluster.primaries();
        // With the primary itself, these make a majority.
        let mut needed = peers.len() / 2;
        peers.retain(|node| node.id() != self.id);
        let mut answers: FuturesUnordered<_> = peers.iter().map(|peer| self.ask(peer)).collect();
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
        if is_trusted {
            self.replicas.store(replicas, Relaxed);
        }
        Poll {
            asked,
            expires: Instant::now() + verdict_lifetime(is_trusted, cluster.shared.config.grace),
            is_trusted,
        }
    }

    /// How many replicas the peer lists for this primary, if it vouches for it.
    async fn ask(&self, peer: &Node) -> Option<usize> {
        let session = peer.session().await.ok()?;
        let Some(members) = members::read(&session).await.ok()? else {
            // The slot map shows a failover only once it is over.
            let map = SlotMap::read(&session.connection).await;
            let ranges = map.inspect_err(|_| session.retire()).ok()?.ranges;
            return Some(ranges.iter().find(|range| range.id == self.id)?.replicas);
        };
        let primary = members.iter().find(|member| member.id == self.id)?;
        // A replica that is thought to have failed counts too, since it may come back and be elected.
        let replicas = members.iter().filter(|member| member.primary == self.id);
        (!primary.is_suspected && !primary.slots.is_empty()).then(|| replicas.count())
    }
}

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
use crate::backend::StoreError;
use crate::backend::redis::Gap;
use crate::backend::redis::node::{Confirmation, Link, Node};

/// How long the other primaries' word is relied on.
const TRUST_LIFETIME: Duration = Duration::from_secs(1);
/// How long the lack of it is.
const DOUBT_LIFETIME: Duration = Duration::from_millis(100);

/// The other primaries, as witnesses for one.
pub(in crate::backend::redis) struct Witnesses {
    cluster: Weak<Cluster>,
    id: String,
    /// How many replicas the primary should have. It falls only on the witnesses' word.
    replicas: AtomicUsize,
    /// Held while asking.
    last_hearing: tokio::sync::Mutex<Option<Hearing>>,
}

#[derive(Clone, Copy)]
struct Hearing {
    asked: Instant,
    expires: Instant,
    is_trusted: bool,
}

impl Witnesses {
    pub(super) fn new(cluster: &Arc<Cluster>, range: &Range) -> Self {
        Self {
            cluster: Arc::downgrade(cluster),
            id: range.id.clone(),
            replicas: AtomicUsize::new(range.replicas),
            last_hearing: tokio::sync::Mutex::default(),
        }
    }

    /// Decides whether a write with this confirmation counts.
    pub async fn vouch_for(
        &self,
        link: &Link,
        confirmation: Confirmation,
    ) -> Result<(), StoreError> {
        if confirmation.replicas >= self.replicas.fetch_max(confirmation.replicas, Relaxed) {
            return Ok(());
        }
        let cluster = self.cluster.upgrade().ok_or_else(StoreError::timed_out)?;
        // Then a low count is no sign that a replica is missing.
        if cluster.shared.config.replicas == Some(0) || cluster.shared.has_warned(Gap::Wait) {
            return Ok(());
        }
        let mut last = self.last_hearing.lock().await;
        let is_fresh =
            |last: &Hearing| last.asked >= confirmation.since && Instant::now() < last.expires;
        let hearing = match last.filter(is_fresh) {
            Some(hearing) => hearing,
            None => *last.insert(self.hear(&cluster).await),
        };
        match hearing.is_trusted {
            true => Ok(()),
            false => Err(StoreError::unavailable(format!(
                "the primary at {} is missing a replica, and no majority of the cluster's primaries \
                 vouches for it",
                link.connection.address()
            ))),
        }
    }

    async fn hear(&self, cluster: &Cluster) -> Hearing {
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
        Hearing {
            asked,
            expires: Instant::now() + lifetime,
            is_trusted,
        }
    }

    /// How many replicas the witness lists for this primary, if it names it at all.
    async fn ask(&self, witness: &Node) -> Option<usize> {
        let link = witness.link().await.ok()?;
        let map = SlotMap::read(&link.connection).await;
        let ranges = map.inspect_err(|_| link.retire()).ok()?.ranges;
        Some(ranges.iter().find(|range| range.id == self.id)?.replicas)
    }
}

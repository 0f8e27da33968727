//! An etcd lease as a session.
//!
//! Only the leader hears renewals. One that has been replaced without knowing it may go on answering them,
//! so a renewal counts only if a majority then confirms the term in which the lease was granted.
//!
//! Before 3.4.31 and 3.5.13, a replaced leader whose disk had stalled also revokes the leases that it saw
//! run out, though its successor has renewed them (etcd issue 15247). So a lease is never renewed under
//! a second leader: its entries move to a new lease, which the old leader has never timed. After a
//! restore from a snapshot, the same move leaves behind the entries that had been released.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp};
use foldhash::HashMap;
use futures_util::stream::BoxStream;

use super::cluster::{Cluster, Connection};
use super::error::unless_lease_gone;
use crate::Finding;
use crate::backend::queue::entry::{Entry, EntryId};
use crate::backend::queue::record::Record;
use crate::backend::queue::store::{
    Applied, Change, Evidence, Removal, Session, Step, whole_seconds,
};
use crate::backend::queue::{Result, locked};
use crate::backend::{Key, Owner, StoreError, async_trait};
use crate::clock::Moment;

/// So many conditional puts fit in one transaction.
const MOVES_PER_REQUEST: usize = 120;

pub(super) struct Lease {
    pub cluster: Arc<Cluster>,
    pub generation: Mutex<Generation>,
    /// The key that has the generation as its version.
    pub generation_key: Vec<u8>,
    /// The owners that may have an entry on this lease.
    pub owners: Mutex<HashMap<Owner, Key>>,
    grants: Mutex<Grants>,
    length: Duration,
    /// `None` once etcd has said that the lease is gone.
    valid_until: Mutex<Option<Moment>>,
}

/// Stops a transaction that timed out from adding an entry after that entry's removal. The shared lease
/// would keep it alive, and its key blocked, for as long as this client runs.
///
/// Entries are added on the condition that the lease's generation key has a certain version, at first none.
/// After a time-out that key is written before anything else is.
#[derive(Default)]
pub(super) struct Generation {
    pub version: i64,
    /// How many transactions have had no answer, and how many of those can no longer apply.
    pub unanswered: u64,
    pub fenced_off: u64,
}

struct Grants {
    current: Granted,
    /// The ids of earlier ones, oldest first, and how many of those have no entries left.
    earlier: Vec<i64>,
    emptied: usize,
}

/// One lease of etcd's, and the circumstances of its grant.
#[derive(Clone, Copy)]
struct Granted {
    id: i64,
    length: Duration,
    sent: Moment,
    term: u64,
    connection: u64,
}

impl Granted {
    async fn new(cluster: &Cluster, length: Duration) -> Result<Self> {
        // Connecting first keeps its time out of the lease.
        let connection = cluster.connection().await?;
        let (sent, term) = (Moment::now(), connection.term.load(Relaxed));
        let (id, length) = cluster.grant(length).await?;
        Ok(Self {
            id,
            length,
            sent,
            term,
            connection: connection.serial,
        })
    }

    /// A restored cluster may have the same term, so the leader's age counts too.
    fn predates_leader(&self, connection: &Connection) -> bool {
        let started_since =
            (connection.marker.as_ref()).is_some_and(|marker| marker.serving_since > self.sent);
        connection.term.load(Relaxed) != self.term
            || (connection.serial != self.connection && started_since)
    }
}

impl Lease {
    pub async fn grant(cluster: Arc<Cluster>, length: Duration) -> Result<Self> {
        let current = Granted::new(&cluster, length).await?;
        Ok(Self {
            generation: Mutex::default(),
            generation_key: cluster.layout.private(&format!("lease-{:x}", current.id)),
            cluster,
            owners: Mutex::default(),
            grants: Mutex::new(Grants {
                current,
                earlier: Vec::new(),
                emptied: 0,
            }),
            length: current.length,
            valid_until: Mutex::new(Some(current.sent + current.length)),
        })
    }

    pub fn id(&self) -> i64 {
        locked(&self.grants).current.id
    }

    /// Revokes a lease if one entry had it to itself. If that fails, it expires.
    pub fn discard(&self, id: i64) {
        let grants = locked(&self.grants);
        if id != 0 && id != grants.current.id && !grants.earlier.contains(&id) {
            self.cluster.revoke_after(id, Duration::ZERO);
        }
    }

    /// Notes that etcd has no lease `id`.
    pub fn gone(&self, id: i64) -> StoreError {
        if id == self.id() {
            *locked(&self.valid_until) = None;
        }
        StoreError::unavailable("the etcd lease has expired or was revoked")
    }

    /// Returns a lease that the present leader granted, once it has all of the entries.
    async fn follow_leader(&self) -> Result<Granted> {
        let connection = self.cluster.connection().await?;
        let mut current = locked(&self.grants).current;
        if current.predates_leader(&connection) {
            let old = current.id;
            current = Granted::new(&self.cluster, self.length).await?;
            let mut grants = locked(&self.grants);
            grants.current = current;
            grants.earlier.push(old);
        }
        let unemptied = {
            let grants = locked(&self.grants);
            grants.earlier[grants.emptied..].to_vec()
        };
        for old in unemptied {
            self.move_entries(old, current.id).await?;
            locked(&self.grants).emptied += 1;
            self.cluster.revoke_after(old, Duration::ZERO);
        }
        Ok(current)
    }

    async fn move_entries(&self, from: i64, to: i64) -> Result<()> {
        let name = |(owner, key): (&Owner, &Key)| self.cluster.layout.entry(key, &owner.to_hex());
        let mut names: Vec<_> = locked(&self.owners).iter().map(name).collect();
        names.push(self.generation_key.clone());
        let move_one = |name: &Vec<u8>| {
            let options = PutOptions::new().with_lease(to).with_ignore_value();
            let txn = Txn::new().when([Compare::lease(name.clone(), CompareOp::Equal, from)]);
            TxnOp::txn(txn.and_then([TxnOp::put(name.clone(), [], Some(options))]))
        };
        for names in names.chunks(MOVES_PER_REQUEST) {
            let moves: Vec<_> = names.iter().map(move_one).collect();
            self.cluster.txn(Txn::new().and_then(moves)).await?;
        }
        Ok(())
    }
}

impl Cluster {
    /// Returns a new lease's id, and the length that etcd gave it.
    pub async fn grant(&self, length: Duration) -> Result<(i64, Duration)> {
        let seconds = whole_seconds(length).as_secs() as i64;
        let granted = self.call(|connection| async move {
            connection.client.lease_client().grant(seconds, None).await
        });
        let lease = granted.await?;
        Ok((lease.id(), Duration::from_secs(lease.ttl().max(0) as u64)))
    }

    pub async fn revoke(&self, id: i64) -> Result<()> {
        let revoked = self.call(|connection| async move {
            unless_lease_gone(connection.client.lease_client().revoke(id).await)
        });
        revoked.await.map(drop)
    }

    /// Ends a lease sooner than etcd, which counts in whole seconds. If this fails, the lease expires.
    pub fn revoke_after(self: &Arc<Self>, id: i64, span: Duration) {
        let cluster = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(span).await;
            Box::pin(cluster.revoke(id)).await
        });
    }
}

#[async_trait]
impl Session for Lease {
    fn length(&self) -> Duration {
        self.length
    }

    fn valid_until(&self) -> Moment {
        locked(&self.valid_until).unwrap_or(Moment::ZERO)
    }

    fn beat_interval(&self) -> Duration {
        self.length / 6
    }

    async fn beat(&self) -> Result<()> {
        let Granted { id, term, .. } = self.follow_leader().await?;
        let sent = Moment::now();
        let confirmed = self.cluster.call(|connection| async move {
            let renewed = connection.client.lease_client().keep_alive(id).await;
            match unless_lease_gone(renewed)?.is_some() {
                true => Ok(Some(self.cluster.ask_majority(&connection).await? == term)),
                false => Ok(None),
            }
        });
        if !confirmed.await?.ok_or_else(|| self.gone(id))? {
            return Err(StoreError::unavailable("etcd has a new leader"));
        }
        if let Some(until) = &mut *locked(&self.valid_until) {
            *until = sent + self.length;
        }
        Ok(())
    }

    fn shard(&self) -> u32 {
        0
    }

    fn grace_ends(&self) -> Moment {
        *locked(&self.cluster.grace_ends)
    }

    async fn confirm(&self) -> Result<Evidence> {
        self.cluster.confirm().await
    }

    async fn end(&self) -> Result<()> {
        self.cluster.revoke(self.id()).await
    }

    async fn apply(&self, steps: &[&Step]) -> Result<Applied> {
        self.transact(steps).await
    }

    async fn pin(
        &self,
        key: &str,
        owner: Owner,
        span: Duration,
        ended: Option<&Record>,
    ) -> Result<bool> {
        self.move_to_own_lease(key, owner, span, ended).await
    }

    fn forget(&self, _key: &Key, owner: Owner) {
        locked(&self.owners).remove(&owner);
    }

    async fn rewrite(&self, key: &str, entry: &EntryId, record: &Record) -> Result<()> {
        self.cluster.rewrite(key, entry, record).await
    }

    async fn departure(&self, key: &str, entries: &[EntryId], or_done: bool) -> Result<()> {
        self.cluster.departure(key, entries, or_done).await
    }

    async fn follow(&self, key: &str) -> Result<(Vec<Entry>, BoxStream<'static, Change>)> {
        self.cluster.follow(key).await
    }

    async fn read_one(&self, key: &str) -> Result<Vec<Entry>> {
        self.cluster.read_one(key).await
    }

    async fn read(&self, keys: &[String]) -> Result<Vec<Vec<Entry>>> {
        self.cluster.read(keys).await
    }

    async fn keys(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<(Vec<String>, Option<String>)> {
        self.cluster.keys(prefix, cursor).await
    }

    async fn remove(&self, key: &str, removals: &[Removal], forced: bool) -> Result<bool> {
        self.cluster.remove(key, removals, forced).await
    }

    async fn probe(&self) -> Result<()> {
        self.cluster.probe().await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.cluster.check().await
    }
}

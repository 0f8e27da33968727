//! An etcd lease as a session.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::cluster::Cluster;
use super::error::unless_lease_gone;
use super::writing::Epoch;
use crate::backend::queue::entry::{Entry, EntryId, Record};
use crate::backend::queue::store::{Outcome, Session, Step, whole_seconds};
use crate::backend::queue::{Result, locked};
use crate::backend::{Owner, StoreError, async_trait};
use crate::clock::Moment;
use crate::{Finding, Process};

pub(super) struct Lease {
    pub cluster: Arc<Cluster>,
    pub id: i64,
    pub epoch: Mutex<Epoch>,
    length: Duration,
    /// `None` once etcd has said that the lease is gone.
    valid_until: Mutex<Option<Moment>>,
}

impl Lease {
    pub async fn grant(cluster: Arc<Cluster>, length: Duration) -> Result<Self> {
        // Connecting first keeps its time out of the lease.
        cluster.connection().await?;
        let sent = Moment::now();
        let (id, length) = cluster.grant(length).await?;
        Ok(Self {
            cluster,
            id,
            epoch: Mutex::default(),
            length,
            valid_until: Mutex::new(Some(sent + length)),
        })
    }

    pub fn gone(&self) -> StoreError {
        *locked(&self.valid_until) = None;
        StoreError::unavailable("the etcd lease has expired or was revoked")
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

    /// A leader renews leases by itself, even one that has been replaced. So a renewal counts only if
    /// a majority then confirms the term that came before it.
    async fn beat(&self) -> Result<()> {
        let sent = Moment::now();
        let confirmed = self.cluster.call(|connection| async move {
            let term = connection.term.load(Relaxed);
            let renewed = connection.client.lease_client().keep_alive(self.id).await;
            match unless_lease_gone(renewed)?.is_some() {
                true => Ok(Some(self.cluster.ask_majority(&connection).await? == term)),
                false => Ok(None),
            }
        });
        if !confirmed.await?.ok_or_else(|| self.gone())? {
            return Err(StoreError::unavailable("etcd has a new leader"));
        }
        if let Some(until) = &mut *locked(&self.valid_until) {
            *until = sent + self.length;
        }
        Ok(())
    }

    async fn end(&self) -> Result<()> {
        self.cluster.revoke(self.id).await
    }

    async fn apply(&self, steps: &[&Step]) -> Result<Outcome> {
        self.transact(steps).await
    }

    async fn pin(&self, key: &str, owner: Owner, span: Duration) -> Result<bool> {
        self.move_to_own_lease(key, owner, span).await
    }

    async fn rewrite(&self, key: &str, entry: &EntryId, record: &Record) -> Result<()> {
        self.cluster.rewrite(key, entry, record).await
    }

    async fn departure(&self, key: &str, entries: &[EntryId]) -> Result<()> {
        self.cluster.departure(key, entries).await
    }

    async fn process_of(&self, _key: &str, entry: &Entry) -> Option<Process> {
        entry.record.as_ref().map(|record| record.process.clone())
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

    async fn remove(&self, key: &str, entries: &[Entry]) -> Result<()> {
        self.cluster.remove(key, entries).await
    }

    async fn probe(&self) -> Result<()> {
        self.cluster.probe().await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.cluster.check().await
    }
}

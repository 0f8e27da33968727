//! MongoDB as a store of records: one document for each key.
//!
//! Writes are acknowledged by a majority and a key is read linearizably, so a failover loses nothing. The calls
//! of one batch are gathered into as few commands as may be.

mod commands;
mod connection;
mod failure;
mod gather;
mod settings;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mongodb::bson::Timestamp;
use tokio::time::timeout;

use self::commands::{Write, Written};
use self::connection::Connection;
use self::gather::Gatherer;
use self::settings::Settings;
use super::record::{
    Changes, Cleanup, Creation, Draft, Record, RecordBackend, RecordPage, RecordStore, Version,
};
use super::{Backend, Context, StoreError, StoreUrl, async_trait};
use crate::info::Finding;
use crate::locked;

/// A longer record gets a command of its own, which keeps a gathered one under the limit of 16 MiB.
const MAX_GATHERED_BYTES: usize = 8 * 1024;

/// A change stream costs the server work for every write, so it ends unless this client still has waiters.
const WATCH_SPAN: Duration = Duration::from_secs(30);

pub(super) fn open(url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>, StoreError> {
    let connection = Arc::new(Connection::new(Settings::take(url)?));
    let store = MongoStore {
        client: context.client(),
        writes: AtomicU64::new(0),
        contended_at: Mutex::default(),
        reads: Gatherer::new(&connection, commands::find),
        peeks: Gatherer::new(&connection, commands::peek),
        swaps: Gatherer::new(&connection, commands::swap),
        deletes: Gatherer::new(&connection, commands::delete),
        connection,
    };
    Ok(Arc::new(RecordBackend::new(store, context)))
}

struct MongoStore {
    connection: Arc<Connection>,
    /// With the count of `writes`, it makes each version unique.
    client: u64,
    writes: AtomicU64,
    /// The cluster's time when this client last wrote a record with waiters, until a watch starts there.
    contended_at: Mutex<Option<Timestamp>>,
    reads: Gatherer<String, Option<Record>>,
    peeks: Gatherer<String, Option<Record>>,
    swaps: Gatherer<Write, Written>,
    deletes: Gatherer<(String, Version), ()>,
}

impl MongoStore {
    /// Gives the new version too, if the write was applied.
    async fn write(
        &self,
        key: &str,
        expected: Option<&Version>,
        draft: &Draft<'_>,
    ) -> Result<(Option<Version>, Written), StoreError> {
        let tag = format!(
            "{:016x}{:x}",
            self.client,
            self.writes.fetch_add(1, Relaxed)
        );
        let has_waiters = draft.describe().waiters > 0;
        let write = Write {
            key: key.into(),
            text: draft.text().into(),
            version: tag.clone(),
            has_waiters,
            expected: expected.cloned(),
        };
        let is_large = write.text.len() > MAX_GATHERED_BYTES;
        let written = self.swaps.send(write, is_large).await?;
        if has_waiters {
            *locked(&self.contended_at) = written.at;
        }
        Ok((written.is_applied.then(|| Version::new(tag)), written))
    }
}

#[async_trait]
impl RecordStore for MongoStore {
    fn cleanup(&self) -> Cleanup {
        Cleanup::FloorRecord
    }

    fn batch_size(&self) -> usize {
        256
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.connection.connect().await.map(drop)
    }

    async fn read(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.reads.send(key.into(), false).await
    }

    async fn peek(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.peeks.send(key.into(), false).await
    }

    async fn swap(
        &self,
        key: &str,
        expected: Option<&Version>,
        draft: &Draft<'_>,
    ) -> Result<Option<Version>, StoreError> {
        Ok(self.write(key, expected, draft).await?.0)
    }

    async fn create(&self, key: &str, steps: &Creation<'_>) -> Result<Option<Version>, StoreError> {
        let (version, written) = self.write(key, None, &steps.draft).await?;
        Ok(version.filter(|_| written.floor.as_ref() == steps.floor))
    }

    async fn delete(&self, key: &str, version: &Version) -> Result<(), StoreError> {
        (self.deletes.send((key.into(), version.clone()), false)).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<RecordPage, StoreError> {
        let list = |session| commands::list(session, prefix, cursor);
        self.connection.request(list).await
    }

    async fn watch(&self, changes: &Changes) -> Result<(), StoreError> {
        if !self.connection.connect().await?.is_replicated() {
            return Err(StoreError::unsupported("one server has no change streams"));
        }
        loop {
            let Some(start) = locked(&self.contended_at).take() else {
                return Ok(());
            };
            let session = self.connection.connect().await?;
            let stream = commands::watch(&session, start, changes);
            if let Ok(ended) = timeout(WATCH_SPAN, stream).await {
                return ended;
            }
        }
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        let session = self.connection.connect().await?;
        let mut findings = vec![match session.is_replicated() {
            true => Finding::guarantee(
                "majority-writes",
                "A majority of the members journals each grant, so no failover loses a hold.",
            ),
            false => Finding::weakness(
                "no-replica",
                "This server is in no replica set, so locks stop while it is down, and waiters \
                 must poll. Use a replica set.",
            ),
        }];
        if session.hello.contains_key("arbiters") {
            findings.push(Finding::weakness(
                "arbiter",
                "An arbiter stores nothing, so the loss of one other member can stop all locks. \
                 Replace it with a member that holds data.",
            ));
        }
        Ok(findings)
    }
}

//! A record store in this process, which can be made to lack whatever real ones lack.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use dlock::Client;
use dlock::backend::record::{
    Changes, Cleanup, Draft, Record, RecordBackend, RecordPage, RecordStore, Version,
};
use dlock::backend::{StoreError, async_trait};
use dlock::conformance::{Fault, Link, Store};
use tokio::sync::{broadcast, watch};

const PAGE_SIZE: usize = 100;

/// What a [`TestRecords`] can do.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    /// How it keeps fences rising.
    pub cleanup: Cleanup,
    /// Whether it tells how old a record is.
    pub has_clock: bool,
    /// Whether it reports writes.
    pub has_watch: bool,
}

impl Abilities {
    /// No clock and no watch.
    pub const FEWEST: Self = Self {
        cleanup: Cleanup::FloorRecord,
        has_clock: false,
        has_watch: false,
    };

    /// Both.
    pub const ALL: Self = Self {
        cleanup: Cleanup::FloorRecord,
        has_clock: true,
        has_watch: true,
    };
}

/// A store, and one link to it. Clones share both.
#[derive(Clone, Debug)]
pub struct TestRecords {
    abilities: Abilities,
    contents: Arc<Mutex<Contents>>,
    writes: broadcast::Sender<(String, Record)>,
    fault: watch::Sender<Option<Fault>>,
}

#[derive(Debug, Default)]
struct Contents {
    records: BTreeMap<String, Stored>,
    revision: u64,
    reads: u64,
}

#[derive(Debug)]
struct Stored {
    text: String,
    revision: u64,
    written: Instant,
    added_age: Duration,
}

impl TestRecords {
    /// An empty store.
    pub fn new(abilities: Abilities) -> Self {
        Self {
            abilities,
            contents: Arc::default(),
            writes: broadcast::Sender::new(1024),
            fault: watch::Sender::new(None),
        }
    }

    /// The same store, behind a healthy link of its own.
    pub fn with_new_link(&self) -> Self {
        Self {
            fault: watch::Sender::new(None),
            ..self.clone()
        }
    }

    /// A new client.
    pub fn client(&self) -> Client {
        let client = Client::with_backend(|context| Ok(RecordBackend::new(self.clone(), context)));
        client.expect("build a client")
    }

    /// The store as the conformance suite takes it.
    pub fn store(&self) -> Store {
        let records = self.clone();
        Store::backend(move |context| Ok(RecordBackend::new(records.clone(), context)))
    }

    /// The keys of all records.
    pub fn keys(&self) -> Vec<String> {
        self.contents().records.keys().cloned().collect()
    }

    /// How many reads and how many writes it has served.
    pub fn requests(&self) -> (u64, u64) {
        let contents = self.contents();
        (contents.reads, contents.revision)
    }

    /// Makes every record older.
    pub fn age(&self, by: Duration) {
        for stored in self.contents().records.values_mut() {
            stored.added_age += by;
        }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("no request panics")
    }

    /// Sends a request over the link. One that is held back still arrives after its caller has given up.
    async fn send<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Self, &mut Contents) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let store = self.clone();
        let trip = tokio::spawn(async move {
            store.cross(&[Fault::Silence]).await?;
            let reply = request(&store, &mut store.contents());
            store
                .cross(&[Fault::Silence, Fault::SilenceReplies])
                .await?;
            Ok(reply)
        });
        trip.await.unwrap_or_else(|_| Err(StoreError::timed_out()))
    }

    async fn cross(&self, held_by: &[Fault]) -> Result<(), StoreError> {
        let is_held = |fault: &Option<Fault>| fault.is_some_and(|fault| held_by.contains(&fault));
        let mut faults = self.fault.subscribe();
        let was_held = is_held(&faults.borrow());
        let fault = *faults
            .wait_for(|fault| !is_held(fault))
            .await
            .expect("we have a sender");
        match fault {
            Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
            Some(Fault::Refuse) => return Err(StoreError::unavailable("the link is down")),
            Some(Fault::Cut | Fault::Strand) if was_held => return Err(StoreError::timed_out()),
            _ => {}
        }
        Ok(())
    }

    fn record(&self, stored: &Stored) -> Record {
        let record = Record::new(&stored.text, self.version(stored.revision));
        match self.abilities.has_clock {
            true => record.with_age(stored.written.elapsed() + stored.added_age),
            false => record,
        }
    }

    fn version(&self, revision: u64) -> Version {
        Version::new(revision.to_string())
    }

    fn has_version(&self, contents: &Contents, key: &str, version: Option<Version>) -> bool {
        let stored = contents.records.get(key);
        stored.map(|stored| self.version(stored.revision)) == version
    }
}

#[async_trait]
impl RecordStore for TestRecords {
    fn cleanup(&self) -> Cleanup {
        self.abilities.cleanup
    }

    async fn read(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let key = key.to_owned();
        self.send(move |store, contents| {
            contents.reads += 1;
            contents
                .records
                .get(&key)
                .map(|stored| store.record(stored))
        })
        .await
    }

    async fn swap(
        &self,
        key: &str,
        expected: Option<&Version>,
        draft: &Draft<'_>,
    ) -> Result<Option<Version>, StoreError> {
        let (key, expected, text) = (key.to_owned(), expected.cloned(), draft.text().to_owned());
        self.send(move |store, contents| {
            store.has_version(contents, &key, expected).then(|| {
                contents.revision += 1;
                let stored = Stored {
                    text,
                    revision: contents.revision,
                    written: Instant::now(),
                    added_age: Duration::ZERO,
                };
                let _ = store.writes.send((key.clone(), store.record(&stored)));
                contents.records.insert(key, stored);
                store.version(contents.revision)
            })
        })
        .await
    }

    async fn delete(&self, key: &str, version: &Version) -> Result<(), StoreError> {
        let (key, version) = (key.to_owned(), version.clone());
        self.send(move |store, contents| {
            if store.has_version(contents, &key, Some(version)) {
                contents.records.remove(&key);
            }
        })
        .await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<RecordPage, StoreError> {
        let prefix = prefix.to_owned();
        let start = cursor.map_or(Bound::Included(prefix.clone()), |it| {
            Bound::Excluded(it.into())
        });
        self.send(move |store, contents| {
            let records: Vec<_> = contents
                .records
                .range((start, Bound::Unbounded))
                .take_while(|(key, _)| key.starts_with(&prefix))
                .take(PAGE_SIZE)
                .map(|(key, stored)| (key.clone(), store.record(stored)))
                .collect();
            let next = records.get(PAGE_SIZE - 1).map(|(key, _)| key.clone());
            RecordPage { records, next }
        })
        .await
    }

    async fn watch(&self, changes: &Changes) -> Result<(), StoreError> {
        if !self.abilities.has_watch {
            return Err(StoreError::unsupported("this store has no watch"));
        }
        let mut writes = self.writes.subscribe();
        while let Ok((key, record)) = writes.recv().await {
            changes.written(&key, record);
        }
        Ok(())
    }
}

impl Link for TestRecords {
    fn inflict(&self, fault: Fault) {
        self.fault.send_replace(Some(fault));
    }

    fn heal(&self) {
        self.fault.send_replace(None);
    }
}

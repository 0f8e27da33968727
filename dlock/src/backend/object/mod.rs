//! S3, Google Cloud Storage and Azure Blob Storage as stores of records: one object for each key.
//!
//! An object is released by overwriting it, and never deleted, since some servers ignore the condition of a
//! delete. Each client first proves that the server keeps the conditions of a write.

mod bucket;
mod http;
mod names;
mod proof;
mod settings;

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use tokio::sync::OnceCell;

use self::bucket::{Bucket, Condition};
use self::proof::Proof;
use super::record::{Cleanup, Draft, Record, RecordBackend, RecordPage, RecordStore, Version};
use super::{Backend, Context, StoreError, StoreUrl, async_trait};
use crate::info::Finding;

/// A listing has only names, so each object on a page is then read.
const PAGE: usize = 64;
const READS_AT_ONCE: usize = 16;

pub(super) fn open(url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>, StoreError> {
    let store = ObjectRecords {
        bucket: settings::bucket(url)?,
        proof: OnceCell::new(),
    };
    Ok(Arc::new(RecordBackend::new(store, context)))
}

struct ObjectRecords {
    bucket: Bucket,
    proof: OnceCell<Proof>,
}

impl ObjectRecords {
    fn path(&self, key: &str) -> Path {
        self.bucket.folder.clone().join(names::object(key))
    }

    /// Gives the object's key too, if it has one.
    async fn get(&self, path: Path) -> Result<Option<(Option<String>, Record)>, StoreError> {
        let Some(mut record) = self.bucket.get(&path).await? else {
            return Ok(None);
        };
        if !self.proof.get().is_some_and(|proof| proof.tells_ages) {
            record.age = Default::default();
        }
        let key = names::split_body(&record.text).map(|(key, text)| (key, text.to_owned()));
        let (key, text) = key.unzip();
        record.text = text.unwrap_or_default();
        Ok(Some((key, record)))
    }
}

#[async_trait]
impl RecordStore for ObjectRecords {
    fn cleanup(&self) -> Cleanup {
        Cleanup::Never
    }

    fn least_fence(&self) -> i64 {
        self.bucket.time_in_micros()
    }

    async fn connect(&self) -> Result<(), StoreError> {
        let prove = || proof::prove(&self.bucket);
        self.proof.get_or_try_init(prove).await.map(drop)
    }

    async fn read(&self, key: &str) -> Result<Option<Record>, StoreError> {
        Ok(self.get(self.path(key)).await?.map(|(_, record)| record))
    }

    async fn swap(
        &self,
        key: &str,
        expected: Option<&Version>,
        draft: &Draft<'_>,
    ) -> Result<Option<Version>, StoreError> {
        let condition = expected.map_or(Condition::Missing, Condition::Unchanged);
        let body = names::body(key, draft.text());
        self.bucket.put(&self.path(key), condition, body).await
    }

    async fn delete(&self, _: &str, _: &Version) -> Result<(), StoreError> {
        Err(StoreError::unsupported("objects are never deleted"))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<RecordPage, StoreError> {
        let (paths, next) = self.bucket.list(&names::stem(prefix), cursor, PAGE).await?;
        let paths = paths.into_iter().filter(names::is_object);
        let reads = Vec::from_iter(paths.map(|path| self.get(path)));
        let reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        let objects: Vec<_> = reads.try_collect().await?;
        let records = objects.into_iter().flatten();
        let records = records.filter_map(|(key, record)| Some((key?, record)));
        let records = records.filter(|(key, _)| key.starts_with(prefix)).collect();
        Ok(RecordPage { records, next })
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        let mut findings = vec![proof::race(&self.bucket).await?];
        if !self.proof.get().is_some_and(|proof| proof.tells_ages) {
            findings.push(Finding::weakness(
                "no-ages",
                "The server's Date and Last-Modified headers disagree, so only a caller that waits \
                 for a lease gets past a dead holder. Set the clocks of the server and its proxies.",
            ));
        }
        Ok(findings)
    }
}

//! Deletes the records of keys that nobody holds or waits for.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::records::Records;
use super::store::{FLOOR_KEY, RecordStore};
use crate::backend::StoreError;
use crate::clock::Moment;

/// How long a record must have gone unwritten. Making it again would cost its key more requests.
const IDLE: Duration = Duration::from_secs(5);

impl<S: RecordStore> Records<S> {
    /// Sweeps the page at `cursor`, and tells where the next one starts.
    ///
    /// A record of unknown age is deleted only by a client that has seen it before.
    pub async fn sweep(&self, cursor: Option<&str>) -> Result<Option<String>, StoreError> {
        self.limit.admit(1).await;
        let page = self.store.list("", cursor).await?;
        let records = page.records.into_iter();
        let unused = records.filter_map(|(key, record)| {
            let seen = self.observe(&key, record).ok()?;
            let now = Moment::now();
            let is_unused = seen.age_at(now) >= IDLE && seen.state_at(now).is_empty();
            (is_unused && key != FLOOR_KEY).then_some((key, seen))
        });
        let unused: Vec<_> = unused.collect();
        if let Some(fence) = unused.iter().map(|(_, seen)| seen.state.fence).max() {
            self.raise_floor(fence).await?;
        }
        for some in unused.chunks(self.store.batch_size()) {
            self.limit.admit(some.len()).await;
            let deletes = some.iter().map(|(key, seen)| {
                self.forget(key);
                self.store.delete(key, &seen.version)
            });
            try_join_all(Vec::from_iter(deletes)).await?;
        }
        Ok(page.next)
    }

    async fn raise_floor(&self, fence: i64) -> Result<(), StoreError> {
        loop {
            let seen = self.read(FLOOR_KEY).await?;
            let mut floor = seen.as_ref().map(|it| it.state.clone()).unwrap_or_default();
            if floor.fence >= fence {
                return Ok(());
            }
            floor.fence = fence;
            if self
                .swap(FLOOR_KEY, seen.as_deref(), floor)
                .await?
                .is_some()
            {
                return Ok(());
            }
        }
    }
}

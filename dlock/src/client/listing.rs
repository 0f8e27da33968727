//! Paging through the held keys.

use std::sync::Arc;

use super::Client;
use crate::backend::Backend;
use crate::{Error, LockInfo};

/// The held keys under a prefix, read a page at a time so that the store is never stalled.
///
/// It is not a snapshot: a key that is taken or released meanwhile may or may not appear.
#[derive(Debug)]
#[must_use = "a Listing does nothing until a page is read"]
pub struct Listing {
    client: Client,
    prefix: Arc<str>,
    cursor: Option<String>,
    finished: bool,
}

impl Listing {
    pub(super) fn new(client: Client, prefix: &str) -> Self {
        Self {
            client,
            prefix: prefix.into(),
            cursor: None,
            finished: false,
        }
    }

    /// The next few locks, or `None` after the last. They come in no order, and a key may come twice.
    pub async fn next_page(&mut self) -> Result<Option<Vec<LockInfo>>, Error> {
        while !self.finished {
            let (prefix, cursor) = (self.prefix.clone(), self.cursor.clone());
            let list = |backend: Arc<dyn Backend>| async move {
                backend.list(&prefix, cursor.as_deref()).await
            };
            let page = self.client.registry()?.call(None, list).await?;
            self.finished = page.next.is_none();
            self.cursor = page.next;
            if !page.locks.is_empty() {
                return Ok(Some(page.locks));
            }
        }
        Ok(None)
    }

    /// All the remaining locks, each once, sorted by key.
    pub async fn collect(mut self) -> Result<Vec<LockInfo>, Error> {
        let mut locks = Vec::new();
        while let Some(page) = self.next_page().await? {
            locks.extend(page);
        }
        locks.sort_by(|a, b| a.key.cmp(&b.key));
        locks.dedup_by(|a, b| a.key == b.key);
        Ok(locks)
    }
}

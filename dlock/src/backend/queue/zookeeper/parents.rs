//! The nodes above queues: which are thought to exist, and removing those that have fallen empty.
//!
//! The server removes empty containers too, but by default only 10,000 a minute.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use zookeeper_client::{Acls, Client, CreateMode, Error, MultiWriteError};

use super::error::answer;
use super::layout::Layout;
use crate::backend::Key;
use crate::backend::queue::{Result, locked};
use crate::clock::Moment;

/// A busy key keeps its parent, which saves writes, and spares Curator clients from retrying.
pub(super) const IDLE_TIME: Duration = Duration::from_millis(500);
const SWEEP_SIZE: usize = 128;

/// Makes the nodes above the queues, unless they are there.
pub(super) async fn make_folder(client: &Client, layout: &Layout, acls: Acls<'_>) -> Result<()> {
    let folder = layout.folder();
    if answer(client.check_stat(folder)).await?.is_none() {
        answer(client.mkdir(folder, &CreateMode::Persistent.with_acls(acls))).await?;
    }
    Ok(())
}

pub(super) struct Parents {
    layout: Arc<Layout>,
    known: Mutex<HashMap<Key, Parent>>,
}

#[derive(Default)]
struct Parent {
    /// Only these are removed. Another's may be no container, and may hold data.
    made_here: bool,
    idle_since: Option<Moment>,
}

impl Parents {
    pub fn new(layout: Arc<Layout>) -> Self {
        Self {
            layout,
            known: Mutex::default(),
        }
    }

    /// Says whether the parent is thought to exist, and keeps it from being swept.
    pub fn claim(&self, key: &Key) -> bool {
        let mut known = locked(&self.known);
        known
            .get_mut(key)
            .map(|parent| parent.idle_since = None)
            .is_some()
    }

    pub fn made(&self, key: &Key) {
        locked(&self.known)
            .entry(key.clone())
            .or_default()
            .made_here = true;
    }

    pub fn seen(&self, key: &Key, exists: bool) {
        let mut known = locked(&self.known);
        match exists {
            true => drop(known.entry(key.clone()).or_default()),
            false => drop(known.remove(key)),
        }
    }

    pub fn left(&self, key: &Key, now: Moment) {
        if let Some(parent) = locked(&self.known).get_mut(key) {
            parent.idle_since = Some(now);
        }
    }

    /// Forgets the parents that have been idle for `idle_time`. What it fails to remove is left to the server.
    pub async fn sweep(&self, client: &Client, idle_time: Duration) {
        let now = Moment::now();
        let is_idle = |_: &Key, parent: &mut Parent| {
            parent
                .idle_since
                .is_some_and(|since| since + idle_time <= now)
        };
        let paths: Vec<_> = (locked(&self.known).extract_if(is_idle))
            .filter(|(_, parent)| parent.made_here)
            .map(|(key, _)| self.layout.queue(&key))
            .collect();
        for paths in paths.chunks(SWEEP_SIZE) {
            if answer(remove_empty(client, paths)).await.is_err() {
                break;
            }
        }
    }
}

/// Removes each node that is still there and has no children.
async fn remove_empty(client: &Client, paths: &[String]) -> Result<(), Error> {
    let mut writer = client.new_multi_writer();
    paths
        .iter()
        .try_for_each(|path| writer.add_delete(path, None))?;
    if let Err(error) = writer.commit().await {
        let MultiWriteError::OperationFailed { .. } = error else {
            return Err(error.into());
        };
        for result in join_all(paths.iter().map(|path| client.delete(path, None))).await {
            if !matches!(result, Err(Error::NoNode | Error::NotEmpty)) {
                result?;
            }
        }
    }
    Ok(())
}

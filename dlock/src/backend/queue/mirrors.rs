//! Local copies of long queues of readers or permits, so that joining one need not read it all.
//!
//! A store sends a queue's changes in order. So a copy that has a new entry also has all that are ahead
//! of it. A copy lasts only while every entry has the same mode, and whenever it cannot admit an entry,
//! the queue is read after all. While it lasts, it also spares each holder a watch of its own.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::StreamExt;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::entry::{Entry, EntryId};
use super::sessions::SharedSession;
use super::store::Change;
use super::{Result, locked, turn};
use crate::Mode;
use crate::backend::Key;
use crate::clock::Moment;

/// Shorter queues cost less to read than to follow.
const LONG_QUEUE: usize = 64;
/// How long a copy is kept after its last use.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// How long to wait for a copy to show a new entry.
const LONGEST_LAG: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Mirrors {
    by_key: Mutex<HashMap<Key, Mirror>>,
}

struct Mirror {
    mode: Mode,
    /// The rank of each entry by its name, once the queue has been read. It closes when the copy ends.
    ranks: watch::Receiver<Option<Ranks>>,
    used: watch::Sender<Moment>,
    watchers: Weak<Watchers>,
}

/// Who is told when an entry leaves, by its name. They go with the copy.
type Watchers = Mutex<HashMap<Vec<u8>, oneshot::Sender<()>>>;

type Ranks = HashMap<Vec<u8>, i64>;

/// A copy that was complete before an entry was added.
pub(super) struct MirrorView {
    room: usize,
    ranks: watch::Receiver<Option<Ranks>>,
}

impl Mirrors {
    /// Starts to copy a queue in which an entry of `mode` was just admitted, if that is worth it.
    pub fn consider(&self, session: &SharedSession, key: &Key, mode: Mode, queue: &[Entry]) {
        if queue.len() < LONG_QUEUE || turn::holders(queue).len() < queue.len() {
            return;
        }
        let mut by_key = locked(&self.by_key);
        by_key.retain(|_, mirror| mirror.ranks.has_changed().is_ok());
        by_key.entry(key.clone()).or_insert_with(|| {
            let (sender, ranks) = watch::channel(None);
            let (used, last_use) = watch::channel(Moment::now());
            let watchers = Arc::default();
            let mirror = Mirror {
                mode,
                ranks,
                used,
                watchers: Arc::downgrade(&watchers),
            };
            tokio::spawn(follow(
                session.clone(),
                key.clone(),
                mode,
                sender,
                last_use,
                watchers,
            ));
            mirror
        });
    }

    /// The copy of `key`'s queue, if it is likely to admit one more entry of `mode`.
    pub fn view(&self, key: &str, mode: Mode) -> Option<MirrorView> {
        let by_key = locked(&self.by_key);
        let mirror = by_key.get(key).filter(|mirror| mirror.mode == mode)?;
        let room = turn::room(mode);
        if mirror.ranks.borrow().as_ref()?.len() >= room {
            return None;
        }
        mirror.used.send_replace(Moment::now());
        let ranks = mirror.ranks.clone();
        Some(MirrorView { room, ranks })
    }

    /// Resolves when `entry` leaves, or fails if the copy ends first. `None` unless a copy has the entry.
    pub fn departure(&self, key: &str, entry: &EntryId) -> Option<oneshot::Receiver<()>> {
        let by_key = locked(&self.by_key);
        let mirror = by_key.get(key)?;
        // Held to the end, so that the entry cannot leave meanwhile.
        let ranks = mirror.ranks.borrow();
        ranks
            .as_ref()?
            .get(&entry.name)
            .filter(|rank| **rank == entry.rank)?;
        let (watcher, departed) = oneshot::channel();
        locked(&*mirror.watchers.upgrade()?).insert(entry.name.clone(), watcher);
        Some(departed)
    }
}

impl MirrorView {
    /// Whether the entry is sure to hold the key.
    pub async fn admits(&self, own: &EntryId) -> bool {
        let mut ranks = self.ranks.clone();
        let shows_it = |ranks: &Option<Ranks>| {
            (ranks.as_ref()).is_none_or(|ranks| ranks.get(&own.name) == Some(&own.rank))
        };
        match timeout(LONGEST_LAG, ranks.wait_for(shows_it)).await {
            Ok(Ok(ranks)) => ranks.as_ref().is_some_and(|ranks| ranks.len() <= self.room),
            _ => false,
        }
    }
}

async fn follow(
    session: SharedSession,
    key: Key,
    mode: Mode,
    ranks: watch::Sender<Option<Ranks>>,
    last_use: watch::Receiver<Moment>,
    watchers: Arc<Watchers>,
) -> Result<()> {
    let (queue, mut changes) = session.follow(&key).await?;
    if queue.iter().any(|entry| entry.mode != mode) {
        return Ok(());
    }
    let named = queue.into_iter().map(|Entry { id, .. }| (id.name, id.rank));
    ranks.send_replace(Some(named.collect()));
    loop {
        let left = *last_use.borrow() + IDLE_TIME - Moment::now();
        match timeout(left, changes.next()).await {
            _ if left.is_zero() => break,
            Ok(Some(Change::Added(id, added))) if added == mode => {
                ranks.send_modify(|ranks| {
                    _ = ranks.get_or_insert_default().insert(id.name, id.rank)
                });
            }
            Ok(Some(Change::Removed(name))) => {
                ranks.send_modify(|ranks| _ = ranks.get_or_insert_default().remove(&name));
                if let Some(watcher) = locked(&watchers).remove(&name) {
                    let _ = watcher.send(());
                }
            }
            Ok(_) => break,
            Err(_) => {}
        }
    }
    ranks.send_replace(None);
    Ok(())
}

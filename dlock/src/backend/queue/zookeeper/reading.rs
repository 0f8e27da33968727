//! Reading and watching queues.
//!
//! A server may lag, but never behind this session's own writes. So it may show an entry that has left,
//! and never hides one that is ahead.

use foldhash::HashSet;
use futures_util::stream::{self, BoxStream, StreamExt};
use zookeeper_client::{
    AddWatchMode, Client, Error, EventType, MultiReadResult, OneshotWatcher, Stat,
};

use super::error::{answer, answer_if_present, translate};
use super::layout::{self, SATURATED};
use super::session::ZooSession;
use crate::HoldState;
use crate::backend::queue::entry::{Entry, EntryId};
use crate::backend::queue::record::Record;
use crate::backend::queue::store::{Action, Applied, Change, Step};
use crate::backend::queue::{Result, locked, turn};

/// So many of the longest paths fit in one request.
const READS_PER_REQUEST: usize = 128;
/// ZooKeeper lists a folder only as a whole, so each page costs that, and pages are long.
const PAGE_SIZE: usize = 4096;

#[derive(Clone, Copy)]
enum Read<'a> {
    Children(&'a str),
    Data(&'a str),
}

impl ZooSession {
    /// Adds to `applied` what the steps ask to know.
    pub async fn look(
        &self,
        client: &Client,
        steps: &[&Step],
        applied: &mut Applied,
    ) -> Result<()> {
        let mut queues = Vec::new();
        let mut owned = Vec::new();
        for Step { key, owner, action } in steps {
            match action {
                Action::Leave { .. } => continue,
                Action::Confirm => {}
                _ if applied.queues.contains_key(key) => continue,
                Action::Join {
                    read_queue: false, ..
                } => {}
                _ => queues.push((key, self.layout.queue(key))),
            }
            if let Some(Some(name)) = locked(&self.nodes).get(owner) {
                owned.push((key, *owner, self.layout.entry(key, name.as_bytes())));
            }
        }
        if applied.evidence.is_none() && !owned.is_empty() {
            applied.evidence = self.marker.recent_evidence(client).await?;
        }
        queues.sort_unstable();
        queues.dedup();
        let lists = queues.iter().map(|(_, path)| Read::Children(path));
        let reads: Vec<_> = lists
            .chain(owned.iter().map(|(.., path)| Read::Data(path)))
            .collect();
        let mut results = read(client, &reads).await?.into_iter();

        for ((key, _), result) in queues.iter().zip(&mut results) {
            let queue = self.order(client, key, children(result)?).await?;
            applied.queues.insert((*key).clone(), queue);
        }
        for ((key, owner, path), result) in owned.iter().zip(results) {
            let Some((_, stat)) = data(result)? else {
                continue;
            };
            applied.found.insert(*owner);
            let own = match applied.queues.get_mut(*key) {
                Some(queue) => queue.iter_mut().find(|entry| entry.is_live_for(*owner)),
                None => {
                    let entry = layout::entry(path.rsplit('/').next().unwrap_or_default().into());
                    Some(applied.own_entries.entry(*owner).or_insert(entry))
                }
            };
            if let Some(own) = own {
                own.fence = stat.czxid.try_into().ok();
            }
        }
        Ok(())
    }

    /// Puts a key's children in order. Those that came after the parent's counter ran out all have the
    /// same rank, so they are ordered by the transactions that made them.
    async fn order(
        &self,
        client: &Client,
        key: &str,
        names: Option<Vec<String>>,
    ) -> Result<Vec<Entry>> {
        let mut queue = layout::entries(names.unwrap_or_default());
        let late = queue.split_off(queue.partition_point(|entry| entry.id.rank < SATURATED));
        if late.is_empty() {
            return Ok(queue);
        }
        let paths: Vec<_> = late
            .iter()
            .map(|entry| self.layout.entry(key, &entry.id.name))
            .collect();
        let reads: Vec<_> = paths.iter().map(|path| Read::Data(path)).collect();
        for (mut entry, result) in late.into_iter().zip(read(client, &reads).await?) {
            // One that has just gone may have left a stand-in that the list lacks, so it still counts.
            entry.id.rank += data(result)?.map_or(0, |(_, stat)| stat.czxid);
            queue.push(entry);
        }
        Entry::sort(&mut queue);
        Ok(queue)
    }

    pub async fn watch_queue(&self, key: &str) -> Result<(Vec<Entry>, BoxStream<'static, Change>)> {
        let (client, path) = (self.client()?, self.layout.queue(key));
        let watcher = answer(client.watch(&path, AddWatchMode::PersistentRecursive)).await?;
        let (names, stat) = answer(client.get_children(&path)).await?;
        // `cversion` counts the children that were made and those that were removed.
        let made = stat
            .cversion
            .wrapping_add(stat.num_children)
            .cast_unsigned()
            / 2;
        let start = (watcher, path + "/", i64::from(made));
        let changes = stream::unfold(start, |(mut watcher, parent, mut next)| async move {
            let (kind, entry) = loop {
                let event = watcher.changed().await;
                if event.event_type != EventType::NodeDataChanged {
                    // This ends the stream at an event of the session or of the parent.
                    let name = event.path.strip_prefix(&parent)?;
                    break (event.event_type, layout::entry(name.into()));
                }
            };
            let change = match kind {
                EventType::NodeDeleted => Change::Removed(entry.id.name),
                // A gap in the numbers would be a child that this user was not told of.
                EventType::NodeCreated if entry.id.rank <= next && next < SATURATED => {
                    next = next.max(entry.id.rank + 1);
                    Change::Added(entry.id, entry.mode)
                }
                _ => return None,
            };
            Some((change, (watcher, parent, next)))
        });
        Ok((layout::entries(names), changes.boxed()))
    }

    /// A watcher that fires no later than one of `entries` leaves, or `None` if one has left.
    pub async fn watch(&self, key: &str, entries: &[EntryId]) -> Result<Option<OneshotWatcher>> {
        let client = self.client()?;
        if let [entry] = entries {
            let path = self.layout.entry(key, &entry.name);
            let found = answer_if_present(client.get_and_watch_data(&path)).await?;
            return Ok(found.map(|(.., watcher)| watcher));
        }
        let path = self.layout.queue(key);
        let found = answer_if_present(client.list_and_watch_children(&path)).await?;
        Ok(found.and_then(|(children, watcher)| {
            let names: HashSet<_> = children.iter().map(String::as_bytes).collect();
            (entries.iter().all(|entry| names.contains(&*entry.name))).then_some(watcher)
        }))
    }

    pub async fn describe(&self, keys: &[String]) -> Result<Vec<Vec<Entry>>> {
        let client = self.client()?;
        answer(client.sync("/")).await?;
        let paths: Vec<_> = keys.iter().map(|key| self.layout.queue(key)).collect();
        let mut queues = Vec::with_capacity(keys.len());
        for (key, names) in keys.iter().zip(children_of(&client, &paths).await?) {
            queues.push(self.order(&client, key, names).await?);
        }

        let mut holders = Vec::new();
        let mut paths = Vec::new();
        for (key, queue) in keys.iter().zip(&mut queues) {
            let count = turn::holders(queue).len();
            for holder in &mut queue[..count] {
                paths.push(self.layout.entry(key, &holder.id.name));
                holders.push(holder);
            }
        }
        let reads: Vec<_> = paths.iter().map(|path| Read::Data(path)).collect();
        for (holder, result) in holders.into_iter().zip(read(&client, &reads).await?) {
            if let Some((data, stat)) = data(result)? {
                holder.record = Record::parse(&data);
                holder.fence =
                    (stat.czxid.try_into().ok()).filter(|_| holder.state == HoldState::Live);
                holder.permanent = stat.ephemeral_owner == 0;
            }
        }
        Ok(queues)
    }

    /// The cursor is the last key of the page before.
    pub async fn page(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<(Vec<String>, Option<String>)> {
        let client = self.client()?;
        answer(client.sync("/")).await?;
        let names = answer_if_present(client.list_children(self.layout.folder())).await?;
        let mut keys: Vec<_> = (names.iter().flatten())
            .filter_map(|name| self.layout.key_of(name))
            .filter(|key| key.starts_with(prefix) && cursor < Some(key))
            .collect();
        keys.sort_unstable();
        let more = keys.len() > PAGE_SIZE;
        keys.truncate(PAGE_SIZE);
        let next = keys.last().filter(|_| more).cloned();
        Ok((keys, next))
    }
}

/// The children of each node, or `None` for one that does not exist.
pub(super) async fn children_of(
    client: &Client,
    paths: &[String],
) -> Result<Vec<Option<Vec<String>>>> {
    let reads: Vec<_> = paths.iter().map(|path| Read::Children(path)).collect();
    read(client, &reads)
        .await?
        .into_iter()
        .map(children)
        .collect()
}

async fn read(client: &Client, reads: &[Read<'_>]) -> Result<Vec<MultiReadResult>> {
    let mut results = Vec::with_capacity(reads.len());
    for reads in reads.chunks(READS_PER_REQUEST) {
        let mut reader = client.new_multi_reader();
        for read in reads {
            match read {
                Read::Children(path) => reader.add_get_children(path),
                Read::Data(path) => reader.add_get_data(path),
            }
            .map_err(translate)?;
        }
        results.extend(answer(reader.commit()).await?);
    }
    Ok(results)
}

fn children(result: MultiReadResult) -> Result<Option<Vec<String>>> {
    match result {
        MultiReadResult::Children { children } => Ok(Some(children)),
        other => absent(other),
    }
}

fn data(result: MultiReadResult) -> Result<Option<(Vec<u8>, Stat)>> {
    match result {
        MultiReadResult::Data { data, stat } => Ok(Some((data, stat))),
        other => absent(other),
    }
}

fn absent<T>(result: MultiReadResult) -> Result<Option<T>> {
    match result {
        MultiReadResult::Error { err: Error::NoNode } => Ok(None),
        MultiReadResult::Error { err } => Err(translate(err)),
        _ => Err(translate(Error::UnexpectedError(
            "a reply of the wrong kind".into(),
        ))),
    }
}

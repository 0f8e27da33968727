//! Reading and watching queues.
//!
//! A server may lag, but never behind this session's own writes. So it may show an entry that has left,
//! and never hides one that is ahead.

use foldhash::HashSet;
use zookeeper_client::{Client, Error, MultiReadResult, OneshotWatcher, Stat};

use super::error::{answer, answer_if_present, translate};
use super::layout;
use super::session::ZooSession;
use crate::backend::queue::entry::{Entry, EntryId, Record};
use crate::backend::queue::store::{Action, Outcome, Step};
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
    /// Adds to `outcome` what the steps ask to know.
    pub async fn look(
        &self,
        client: &Client,
        steps: &[&Step],
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut queues = Vec::new();
        let mut owned = Vec::new();
        for Step { key, owner, action } in steps {
            match action {
                Action::Leave { .. } => continue,
                Action::Confirm => {}
                _ if outcome.queues.contains_key(key) => continue,
                _ => queues.push((key, self.layout.queue(key))),
            }
            if let Some(Some(name)) = locked(&self.nodes).get(owner) {
                owned.push((key, *owner, self.layout.entry(key, name.as_bytes())));
            }
        }
        queues.sort_unstable();
        queues.dedup();
        let lists = queues.iter().map(|(_, path)| Read::Children(path));
        let reads: Vec<_> = lists
            .chain(owned.iter().map(|(.., path)| Read::Data(path)))
            .collect();
        let mut results = read(client, &reads).await?.into_iter();

        for ((key, _), result) in queues.iter().zip(&mut results) {
            let queue = layout::entries(children(result)?.unwrap_or_default());
            outcome.queues.insert((*key).clone(), queue);
        }
        for ((key, owner, _), result) in owned.iter().zip(results) {
            let Some((_, stat)) = data(result)? else {
                continue;
            };
            outcome.found.insert(*owner);
            let mut queue = outcome.queues.get_mut(*key).into_iter().flatten();
            if let Some(entry) = queue.find(|entry| entry.owner == Some(*owner)) {
                entry.fence = stat.czxid.try_into().ok();
            }
        }
        Ok(())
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
        let lists = children_of(&client, &paths).await?.into_iter();
        let mut queues: Vec<_> = lists
            .map(|names| layout::entries(names.unwrap_or_default()))
            .collect();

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
                holder.fence = stat.czxid.try_into().ok();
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

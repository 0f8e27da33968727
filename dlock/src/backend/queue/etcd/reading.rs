//! Reading and watching queues.

use std::time::Duration;

use etcd_client::{
    EventType, GetOptions, GetResponse, Txn, TxnOp, TxnOpResponse, WatchFilterType, WatchOptions,
};
use foldhash::HashMap;
use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream, StreamExt};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use tokio::sync::{mpsc, oneshot};

use super::cluster::Cluster;
use super::layout::{self, end_of};
use super::watches::Watch;
use crate::backend::StoreError;
use crate::backend::queue::entry::{Entry, EntryId};
use crate::backend::queue::store::{Change, bounded, quorum_finding};
use crate::backend::queue::{Result, turn};
use crate::{Finding, HoldState};

/// As many as one transaction can read.
const PAGE_SIZE: i64 = 128;

impl Cluster {
    pub async fn get(&self, key: Vec<u8>, options: GetOptions) -> Result<GetResponse> {
        self.call(|connection| async move { connection.kv.clone().get(key, Some(options)).await })
            .await
    }

    pub fn read_queue(&self, key: &str) -> TxnOp {
        TxnOp::get(
            self.layout.queue(key),
            Some(GetOptions::new().with_prefix()),
        )
    }

    pub async fn departure(&self, key: &str, entries: &[EntryId], or_done: bool) -> Result<()> {
        let turn = self.watch_starts.acquire().await;
        // The start is boxed, so that its large future is freed while the watch lasts.
        let started = Box::pin(self.watch_entries(key, entries, or_done)).await?;
        drop(turn);
        let Some((_watch, departed)) = started else {
            return Ok(());
        };
        (departed.await).map_err(|_| StoreError::unavailable("etcd ended a watch"))
    }

    /// Returns `None` if what it would wait for has happened.
    async fn watch_entries(
        &self,
        key: &str,
        entries: &[EntryId],
        or_done: bool,
    ) -> Result<Option<(Watch, oneshot::Receiver<()>)>> {
        let (mut watching, mut reading) = (WatchOptions::new(), GetOptions::new());
        let name = match entries {
            [entry] => self.layout.entry(key, &entry.name),
            _ => {
                (watching, reading) = (watching.with_prefix(), reading.with_prefix());
                self.layout.queue(key)
            }
        };
        if !or_done {
            watching = watching.with_filters([WatchFilterType::NoPut]);
        }
        let is_over = move |entry: &Entry| or_done && entry.state == HoldState::Done;

        let (tell, departed) = oneshot::channel();
        let (queue, watched, mut tell) = (self.layout.queue(key), entries.to_vec(), Some(tell));
        let listener = move |kind, stored: &_| {
            let entry = layout::entry(&queue, stored);
            let ends = kind == EventType::Delete || is_over(&entry);
            if ends
                && watched.iter().any(|id| id.name == entry.id.name)
                && let Some(tell) = tell.take()
            {
                let _ = tell.send(());
            }
        };
        let connection = self.connection().await?;
        let watch = bounded(connection.watches.start(name.clone(), watching, listener)).await?;

        // The watch sees nothing from before it started.
        let queue = self
            .layout
            .entries(key, self.get(name, reading).await?.kvs());
        let stays = |id| {
            let found = queue.binary_search_by(|entry| entry.id.cmp(id));
            found.is_ok_and(|position| !is_over(&queue[position]))
        };
        Ok(entries.iter().all(stays).then_some((watch, departed)))
    }

    pub async fn follow(&self, key: &str) -> Result<(Vec<Entry>, BoxStream<'static, Change>)> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let queue = self.layout.queue(key);
        let listener = move |kind, stored: &_| {
            let Entry { id, mode, .. } = layout::entry(&queue, stored);
            let _ = sender.send(match kind {
                EventType::Put => Change::Added(id, mode),
                EventType::Delete => Change::Removed(id.name),
            });
        };
        let (name, options) = (self.layout.queue(key), WatchOptions::new().with_prefix());
        let connection = self.connection().await?;
        let watch = bounded(connection.watches.start(name, options, listener)).await?;
        let changes = stream::unfold((receiver, watch), |(mut receiver, watch)| async {
            Some((receiver.recv().await?, (receiver, watch)))
        });
        Ok((self.read_one(key).await?, changes.boxed()))
    }

    pub async fn read_one(&self, key: &str) -> Result<Vec<Entry>> {
        let reply = self.get(self.layout.queue(key), GetOptions::new().with_prefix());
        Ok(self.layout.entries(key, reply.await?.kvs()))
    }

    pub async fn read(&self, keys: &[String]) -> Result<Vec<Vec<Entry>>> {
        let reads: Vec<_> = keys.iter().map(|key| self.read_queue(key)).collect();
        let responses = self.txn(Txn::new().and_then(reads)).await?.op_responses();
        let mut queues = Vec::new();
        // The positions of the holders that have each lease.
        let mut leases = HashMap::<i64, Vec<(usize, usize)>>::default();
        for (key, response) in keys.iter().zip(responses) {
            let stored = match response {
                TxnOpResponse::Get(mut got) => got.take_kvs(),
                _ => Vec::new(),
            };
            let queue = self.layout.entries(key, &stored);
            let holders = turn::holders(&queue).iter().enumerate();
            for (position, holder) in holders.filter(|(_, entry)| entry.state == HoldState::Live) {
                let name = self.layout.entry(key, &holder.id.name);
                // etcd sorts them by name.
                if let Ok(found) = stored.binary_search_by(|stored| stored.key().cmp(&name)) {
                    let sharers = leases.entry(stored[found].lease()).or_default();
                    sharers.push((queues.len(), position));
                }
            }
            queues.push(queue);
        }
        leases.remove(&0);

        let times = try_join_all(leases.keys().map(|&lease| self.time_to_live(lease))).await?;
        for (holders, left) in leases.values().zip(times) {
            for &(queue, position) in holders {
                queues[queue][position].lease_left = left;
            }
        }
        Ok(queues)
    }

    /// The cursor is the stored name to go on from.
    pub async fn keys(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<(Vec<String>, Option<String>)> {
        let stem = self.layout.stem(prefix);
        let start = cursor.map_or(vec![0], |cursor| percent_decode_str(cursor).collect());
        let options = GetOptions::new().with_range(end_of(&stem)).with_keys_only();
        let page = self
            .get(start.max(stem), options.with_limit(PAGE_SIZE))
            .await?;

        let names = page.kvs().iter().map(|stored| stored.key());
        let mut keys: Vec<_> = names
            .clone()
            .filter_map(|name| self.layout.key_of(name))
            .collect();
        keys.dedup();
        let next = names
            .clone()
            .next_back()
            .filter(|_| page.more())
            .map(|last| {
                let next = match self.layout.key_of(last) {
                    Some(key) => end_of(&self.layout.queue(&key)),
                    None => [last, &[0]].concat(),
                };
                percent_encode(&next, NON_ALPHANUMERIC).to_string()
            });
        Ok((keys, next))
    }

    pub async fn check(&self) -> Result<Vec<Finding>> {
        let members =
            self.call(|connection| async move { connection.client.clone().member_list().await });
        let members = members.await?;
        let voters = members
            .members()
            .iter()
            .filter(|member| !member.is_learner())
            .count();
        let mut findings = vec![
            Finding::guarantee(
                "fences-rise",
                "Fences are etcd revisions, which rise across restarts and changes of leader.",
            ),
            quorum_finding("etcd", voters),
        ];
        if voters > 1 && self.endpoint_count() == 1 {
            findings.push(Finding::weakness(
                "one-host",
                "The URL names one host; unless that is a load balancer, list every member.",
            ));
        }
        Ok(findings)
    }

    async fn time_to_live(&self, lease: i64) -> Result<Option<Duration>> {
        let reply = self.call(|connection| async move {
            connection
                .client
                .lease_client()
                .time_to_live(lease, None)
                .await
        });
        Ok(reply.await?.ttl().try_into().ok().map(Duration::from_secs))
    }
}

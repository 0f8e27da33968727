//! Reading and watching queues.

use std::time::Duration;

use etcd_client::{GetOptions, GetResponse, Txn, TxnOp, TxnOpResponse, WatchOptions};
use foldhash::HashMap;
use futures_util::future::try_join_all;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::cluster::Cluster;
use super::layout::end_of;
use crate::Finding;
use crate::backend::queue::entry::{Entry, EntryId};
use crate::backend::queue::store::{bounded, quorum_finding};
use crate::backend::queue::{Result, turn};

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

    pub async fn departure(&self, key: &str, entries: &[EntryId]) -> Result<()> {
        let (name, watching, reading) = match entries {
            [entry] => (
                self.layout.entry(key, &entry.name),
                WatchOptions::new(),
                GetOptions::new(),
            ),
            _ => (
                self.layout.queue(key),
                WatchOptions::new().with_prefix(),
                GetOptions::new().with_prefix(),
            ),
        };
        let turn = self.watch_starts.acquire().await;
        let connection = self.connection().await?;
        let mut watch = bounded(connection.watches.start(name.clone(), watching)).await?;

        // The watch sees nothing from before it started.
        let now = self.get(name, reading.with_keys_only()).await?;
        drop(turn);
        let queue = self.layout.entries(key, now.kvs());
        if (entries.iter()).any(|id| queue.binary_search_by(|entry| entry.id.cmp(id)).is_err()) {
            return Ok(());
        }
        let start = self.layout.queue(key);
        let is_watched = |stored: &[u8]| {
            let name = stored.strip_prefix(&*start);
            entries.iter().any(|entry| name == Some(&entry.name))
        };
        loop {
            let response = watch.next().await?;
            let mut deleted = response.events().iter().filter_map(|event| event.kv());
            if deleted.any(|stored| is_watched(stored.key())) {
                return Ok(());
            }
        }
    }

    pub async fn read(&self, keys: &[String]) -> Result<Vec<Vec<Entry>>> {
        let reads: Vec<_> = keys.iter().map(|key| self.read_queue(key)).collect();
        let responses = self.txn(Txn::new().and_then(reads)).await?.op_responses();
        let mut queues = Vec::new();
        // The positions of the holders that have each lease.
        let mut leases = HashMap::<i64, Vec<(usize, usize)>>::default();
        for (key, response) in keys.iter().zip(responses) {
            let mut stored = match response {
                TxnOpResponse::Get(mut got) => got.take_kvs(),
                _ => Vec::new(),
            };
            // They come by name, so this is the order of the queue.
            stored.sort_by_key(|stored| stored.create_revision());
            let queue = self.layout.entries(key, &stored);
            for (position, stored) in stored[..turn::holders(&queue).len()].iter().enumerate() {
                leases
                    .entry(stored.lease())
                    .or_default()
                    .push((queues.len(), position));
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

//! Telling whether ZooKeeper may have forgotten a holder.
//!
//! A wipe or a restore restarts the servers, and the upper bits of a session's id tell which run of which
//! server made it. The marker is a persistent node that lists the runs that have served for a grace period.
//! A new session grants nothing for that long unless its run is listed, and then lists it. A session that
//! reconnects may have reached a restored server, so it waits for a grace period too.
//!
//! Each grant and confirmation has a majority check the marker's version, which a forced unlock changes.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::quality::FixedState;
use slab::Slab;
use zookeeper_client::{Acls, Client, CreateMode, Error, MultiWriter};

use super::error::{answer, answer_if_present, commit, translate};
use super::layout::Layout;
use super::parents::make_folder;
use crate::backend::Epoch;
use crate::backend::queue::store::Evidence;
use crate::backend::queue::{Result, locked};
use crate::clock::Moment;

/// The shard numbers in use. They are used again, since the registry keeps a record for each.
pub(super) type Shards = Arc<Mutex<Slab<()>>>;

/// One session's view of the marker.
pub(super) struct ZooMarker {
    pub path: String,
    /// Each session is a shard, because each may be connected to another server.
    pub shard: u32,
    shards: Shards,
    layout: Arc<Layout>,
    acls: Acls<'static>,
    session_id: i64,
    grace: Duration,
    run: ServerRun,
    view: Mutex<MarkerView>,
}

struct MarkerView {
    /// `None` until it is read, and without a grace period.
    node: Option<MarkerNode>,
    reconnections: u64,
    grace_ends: Moment,
    /// Whether this session is to list its server's run when the grace period ends.
    vouches: bool,
    latest: Option<Evidence>,
}

struct MarkerNode {
    created: i64,
    modified: i64,
    version: i32,
    runs: Vec<ServerRun>,
}

/// A version of the marker, and the epoch that it stands for.
#[derive(Clone, Copy)]
pub(super) struct MarkerVersion {
    pub number: i32,
    epoch: Epoch,
}

/// The upper 48 bits of a session's id: the server's id, and the time at which it began to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ServerRun(u64);

impl ServerRun {
    fn server(self) -> u64 {
        self.0 >> 40
    }
}

fn parse_runs(data: &[u8]) -> Vec<ServerRun> {
    let text = String::from_utf8_lossy(data);
    let runs = text
        .lines()
        .filter_map(|line| u64::from_str_radix(line, 16).ok());
    runs.map(ServerRun).collect()
}

fn print_runs(runs: impl IntoIterator<Item = ServerRun>) -> String {
    (runs.into_iter().map(|run| format!("{:012x}\n", run.0))).collect()
}

impl ZooMarker {
    pub fn new(
        layout: &Arc<Layout>,
        acls: Acls<'static>,
        grace: Duration,
        client: &Client,
        shards: &Shards,
    ) -> Self {
        Self {
            path: layout.private("marker"),
            shard: locked(shards).insert(()) as u32,
            shards: shards.clone(),
            layout: layout.clone(),
            acls,
            session_id: client.session_id().0,
            grace,
            run: ServerRun(client.session_id().0.cast_unsigned() >> 16),
            view: Mutex::new(MarkerView {
                node: None,
                reconnections: 0,
                grace_ends: Moment::ZERO,
                vouches: false,
                latest: None,
            }),
        }
    }

    pub fn grace_ends(&self) -> Moment {
        locked(&self.view).grace_ends
    }

    pub fn reconnected(&self) {
        let mut view = locked(&self.view);
        view.reconnections += 1;
        view.grace_ends = Moment::now() + self.grace;
        (view.vouches, view.latest) = (false, None);
    }

    pub fn version(&self) -> Option<MarkerVersion> {
        let view = locked(&self.view);
        let node = view.node.as_ref()?;
        let id =
            FixedState::default().hash_one((self.session_id, view.reconnections, node.modified));
        Some(MarkerVersion {
            number: node.version,
            epoch: Epoch {
                shard: self.shard,
                id,
            },
        })
    }

    /// Notes that a transaction that was sent at `sent` has checked `version`.
    pub fn checked(&self, version: MarkerVersion, sent: Moment) -> Evidence {
        *locked(&self.view).latest.insert(Evidence {
            epoch: version.epoch,
            as_of: sent,
        })
    }

    /// Adds a write that starts a new epoch, so that all holders check their entries. It fails if the
    /// marker has changed since it was read.
    pub fn touch(&self, writer: &mut MultiWriter<'_>) -> Result<(), Error> {
        let Some(node) = &locked(&self.view).node else {
            return Ok(());
        };
        let data = print_runs(node.runs.iter().copied());
        writer.add_set_data(&self.path, data.as_bytes(), Some(node.version))
    }

    /// Reads the marker, and makes it first if it is missing.
    pub async fn load(&self, client: &Client) -> Result<()> {
        let path = &self.path;
        let (data, stat) = match answer_if_present(client.get_data(path)).await? {
            Some(found) => found,
            None => {
                make_folder(client, &self.layout, self.acls).await?;
                // Users who share a folder must all be able to change it.
                let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
                let made = async {
                    match client.create(path, &[], &options).await {
                        Ok(_) | Err(Error::NodeExists) => client.get_data(path).await,
                        Err(error) => Err(error),
                    }
                };
                answer(made).await?
            }
        };
        self.read(MarkerNode {
            created: stat.czxid,
            modified: stat.mzxid,
            version: stat.version,
            runs: parse_runs(&data),
        });
        Ok(())
    }

    /// Lists the server's run once its grace period is over, so that later sessions need not wait.
    pub async fn vouch_for_server(&self, client: &Client) -> Result<()> {
        let Some((data, version)) = self.take_listing() else {
            return Ok(());
        };
        // If this fails, another session has listed the run, or will.
        let _ = answer(client.set_data(&self.path, data.as_bytes(), Some(version))).await;
        self.load(client).await
    }

    /// Has a majority check the marker's version. A read would not do, since a server may lag.
    pub async fn check(&self, client: &Client) -> Result<Evidence> {
        for _ in 0..3 {
            if let Some(version) = self.version() {
                let (mut writer, sent) = (client.new_multi_writer(), Moment::now());
                (writer.add_check_version(&self.path, version.number)).map_err(translate)?;
                if commit(writer).await?.is_ok() {
                    return Ok(self.checked(version, sent));
                }
            }
            self.load(client).await?;
        }
        Err(translate(Error::BadVersion))
    }

    /// Evidence for what is read next, which costs a request only if the latest is getting old.
    pub async fn recent_evidence(&self, client: &Client) -> Result<Option<Evidence>> {
        let (grace, latest) = (self.grace, locked(&self.view).latest);
        match latest {
            _ if grace.is_zero() => Ok(None),
            Some(latest) if Moment::now() < latest.as_of + grace / 4 => Ok(Some(latest)),
            _ => self.check(client).await.map(Some),
        }
    }

    fn read(&self, node: MarkerNode) {
        let mut view = locked(&self.view);
        let may_be_new = match &view.node {
            Some(known) => known.created != node.created,
            None => !node.runs.contains(&self.run),
        };
        if may_be_new {
            view.grace_ends = Moment::now() + self.grace;
            view.vouches = view.reconnections == 0;
        }
        view.node = Some(node);
    }

    /// The data that lists this session's run, and the version that it replaces, if that is due.
    fn take_listing(&self) -> Option<(String, i32)> {
        let mut view = locked(&self.view);
        if !view.vouches || Moment::now() < view.grace_ends {
            return None;
        }
        view.vouches = false;
        let node = view
            .node
            .as_ref()
            .filter(|node| !node.runs.contains(&self.run))?;
        let others = (node.runs.iter().copied()).filter(|run| run.server() != self.run.server());
        Some((print_runs(others.chain([self.run])), node.version))
    }
}

impl Drop for ZooMarker {
    fn drop(&mut self) {
        locked(&self.shards).remove(self.shard as usize);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::backend::queue::names::tests::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn runs_are_read_back_whatever_follows(ids: Vec<u64>, rest: Vec<u8>) {
            let runs: Vec<_> = ids.iter().map(|id| ServerRun(id >> 16)).collect();
            let data = [print_runs(runs.clone()).as_bytes(), &rest].concat();
            prop_assert!(parse_runs(&data).starts_with(&runs));
        }
    }
}

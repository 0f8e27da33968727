//! A ZooKeeper session. The driver moves it to another server when its own fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::stream::BoxStream;
use tokio::time::sleep;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use zookeeper_client::{Acls, Client, CreateMode, Error, SessionState};

use super::error::{answer, answer_if_present, commit, translate};
use super::layout::{self, Layout};
use super::marker::ZooMarker;
use super::parents::{IDLE_TIME, Parents, make_folder};
use super::validity::Validity;
use crate::backend::queue::entry::{Entry, EntryId};
use crate::backend::queue::record::Record;
use crate::backend::queue::store::{
    Applied, Change, Evidence, Removal, Session, Step, bounded, quorum_finding,
};
use crate::backend::queue::{Result, locked, spawn};
use crate::backend::{Key, Owner, StoreError, async_trait};
use crate::clock::Moment;
use crate::{Finding, HoldState};

/// The longest name of an entry, with its slash and the four bytes of a path's length.
const ENTRY_OVERHEAD: usize = 80;

/// The name of each owner's node, or `None` while it is unknown whether a request made one.
type Nodes = Mutex<HashMap<Owner, Option<String>>>;

pub(super) struct ZooSession {
    pub layout: Arc<Layout>,
    pub acls: Acls<'static>,
    pub parents: Arc<Parents>,
    pub marker: Arc<ZooMarker>,
    pub nodes: Arc<Nodes>,
    /// The tasks that remove its stand-ins when their time is up.
    pub stand_in_timers: TaskTracker,
    /// The driver closes the session when its last handle is dropped. The background task has one too.
    open: Mutex<Option<(Client, AbortOnDropHandle<()>)>>,
    length: Duration,
    validity: Mutex<Validity>,
}

impl ZooSession {
    pub fn new(
        client: Client,
        layout: Arc<Layout>,
        acls: Acls<'static>,
        marker: ZooMarker,
        sent: Moment,
    ) -> Self {
        let length = client.session_timeout();
        let parents = Arc::new(Parents::new(layout.clone()));
        let (marker, nodes) = (Arc::new(marker), Arc::<Nodes>::default());
        let background = spawn({
            let (client, parents) = (client.clone(), parents.clone());
            let (marker, nodes) = (marker.clone(), nodes.clone());
            async move {
                let sweep = async {
                    loop {
                        sleep(IDLE_TIME).await;
                        parents.sweep(&client, IDLE_TIME).await;
                    }
                };
                let count_reconnections = async {
                    let mut state = client.state_watcher();
                    loop {
                        if state.changed().await == SessionState::SyncConnected {
                            marker.reconnected();
                            tokio::spawn(remove_strays(client.clone(), nodes.clone()));
                        }
                    }
                };
                tokio::join!(sweep, count_reconnections);
            }
        });
        Self {
            layout,
            acls,
            parents,
            marker,
            nodes,
            stand_in_timers: TaskTracker::new(),
            open: Mutex::new(Some((client, background))),
            length,
            validity: Mutex::new(Validity::new(length, sent)),
        }
    }

    /// Fails between servers, since the driver would keep every request until it has found one.
    pub fn client(&self) -> Result<Client> {
        match &*locked(&self.open) {
            Some((client, _)) if client.state() == SessionState::SyncConnected => {
                Ok(client.clone())
            }
            Some((client, _)) if client.state() == SessionState::Disconnected => {
                Err(translate(Error::ConnectionLoss))
            }
            _ => Err(translate(Error::SessionExpired)),
        }
    }

    /// Waits a while for the driver to find a server.
    async fn connected(&self) -> Result<Client> {
        let state = (locked(&self.open).as_ref()).map(|(client, _)| client.state_watcher());
        if let Some(mut state) = state
            && state.state() == SessionState::Disconnected
        {
            bounded(async { Ok(state.changed().await) }).await?;
            // The marker must hear of the reconnection first.
            tokio::task::yield_now().await;
        }
        self.client()
    }

    async fn apply_once(&self, client: &Client, steps: &[&Step]) -> Result<Applied> {
        let (mut applied, zxid) = self.write(client, steps).await?;
        // A queue that is new is not listed, so it is not known who has joined it since.
        let reserves =
            |step: &&Step| step.spare_fences() > 0 && !applied.queues.contains_key(&step.key);
        let reserving: Vec<_> = steps.iter().copied().filter(reserves).collect();
        self.look(client, steps, &mut applied).await?;
        if let Some(zxid) = zxid {
            (self.count_spare_fences(client, &reserving, zxid, &mut applied)).await;
        }
        Ok(applied)
    }
}

#[async_trait]
impl Session for ZooSession {
    fn length(&self) -> Duration {
        self.length
    }

    fn valid_until(&self) -> Moment {
        match &*locked(&self.open) {
            Some((client, _)) if !client.state().is_terminated() => locked(&self.validity).until(),
            _ => Moment::ZERO,
        }
    }

    fn beat_interval(&self) -> Duration {
        self.length / 10
    }

    fn weight(&self, key: &str) -> usize {
        self.layout.queue(key).len() + ENTRY_OVERHEAD
    }

    fn may_have_added(&self, owner: Owner) -> bool {
        locked(&self.nodes).contains_key(&owner)
    }

    fn has_stand_ins(&self) -> bool {
        !self.stand_in_timers.is_empty()
    }

    fn shard(&self) -> u32 {
        self.marker.shard
    }

    fn grace_ends(&self) -> Moment {
        self.marker.grace_ends()
    }

    async fn confirm(&self) -> Result<Evidence> {
        self.marker.check(&self.client()?).await
    }

    /// A check changes nothing, yet a majority must commit it, whether it passes or not.
    async fn beat(&self) -> Result<()> {
        let (client, sent) = (self.client()?, Moment::now());
        let mut writer = client.new_multi_writer();
        writer.add_check_version("/", -1).map_err(translate)?;
        match commit(writer).await? {
            Ok(_) | Err((_, Error::NoAuth)) => {}
            Err((_, error)) => return Err(translate(error)),
        }
        locked(&self.validity).beat(sent, Moment::now());
        Ok(())
    }

    async fn end(&self) -> Result<()> {
        let Some((client, _)) = locked(&self.open).take() else {
            return Ok(());
        };
        self.parents.sweep(&client, Duration::ZERO).await;
        if self.has_stand_ins() {
            // Their timers have handles, so the session is closed after the last, or else expires.
            return Ok(());
        }
        let mut state = client.state_watcher();
        drop(client);
        let closed = async {
            while !state.state().is_terminated() {
                state.changed().await;
            }
            Ok(())
        };
        bounded(closed).await
    }

    /// The driver notices a dead connection only after a request on it has timed out. So the repeat of
    /// that request fails too, and is sent once more on the new connection.
    async fn apply(&self, steps: &[&Step]) -> Result<Applied> {
        let client = self.connected().await?;
        match self.apply_once(&client, steps).await {
            Err(_) if client.state() == SessionState::Disconnected => {
                self.apply_once(&self.connected().await?, steps).await
            }
            result => result,
        }
    }

    fn forget(&self, key: &Key, owner: Owner) {
        locked(&self.nodes).remove(&owner);
        self.parents.left(key, Moment::now());
    }

    async fn rewrite(&self, key: &str, entry: &EntryId, record: &Record) -> Result<()> {
        let (client, path) = (self.client()?, self.layout.entry(key, &entry.name));
        answer(client.set_data(&path, &record.to_bytes(), None))
            .await
            .map(drop)
    }

    async fn departure(&self, key: &str, entries: &[EntryId], _or_done: bool) -> Result<()> {
        while let Some(watcher) = self.watch(key, entries).await? {
            if watcher.changed().await.event_type == zookeeper_client::EventType::NodeDeleted {
                break;
            }
        }
        Ok(())
    }

    async fn follow(&self, key: &str) -> Result<(Vec<Entry>, BoxStream<'static, Change>)> {
        self.watch_queue(key).await
    }

    async fn fetch_record(&self, key: &str, entry: &EntryId) -> Option<Record> {
        let (client, path) = (self.client().ok()?, self.layout.entry(key, &entry.name));
        Record::parse(&answer(client.get_data(&path)).await.ok()?.0)
    }

    async fn read(&self, keys: &[String]) -> Result<Vec<Vec<Entry>>> {
        self.describe(keys).await
    }

    async fn keys(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<(Vec<String>, Option<String>)> {
        self.page(prefix, cursor).await
    }

    async fn remove(&self, key: &str, removals: &[Removal], forced: bool) -> Result<bool> {
        self.remove_nodes(&self.connected().await?, key, removals, forced)
            .await
    }

    async fn probe(&self) -> Result<()> {
        let client = self.client()?;
        make_folder(&client, &self.layout, self.acls).await?;
        let path = self.layout.private("probe");
        let mut writer = client.new_multi_writer();
        let options = CreateMode::Ephemeral.with_acls(self.acls);
        writer.add_create(&path, &[], &options).map_err(translate)?;
        writer.add_delete(&path, None).map_err(translate)?;
        answer(async { Ok(writer.commit().await?) }).await.map(drop)
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        let client = self.client()?;
        let config = answer_if_present(client.get_data("/zookeeper/config")).await;
        let mut findings = vec![Finding::guarantee(
            "fences-rise",
            "Fences are ZooKeeper transaction ids, which rise across restarts and changes of leader.",
        )];
        match config {
            Ok(config) => {
                let (config, _) = config.unzip();
                let config = String::from_utf8_lossy(config.as_deref().unwrap_or_default());
                let votes =
                    |line: &&str| line.starts_with("server.") && !line.contains(":observer");
                findings.push(quorum_finding(
                    "ZooKeeper",
                    config.lines().filter(votes).count(),
                ));
            }
            Err(error) => findings.push(unreadable_members(&error)),
        }
        Ok(findings)
    }
}

/// Removes the session's entries that were released, and that a restored backup has brought back.
async fn remove_strays(client: Client, nodes: Arc<Nodes>) -> Result<()> {
    for path in answer(client.list_ephemerals("/")).await? {
        let entry = layout::entry(path.rsplit('/').next().unwrap_or_default().into());
        let owner = entry.owner.filter(|_| entry.state == HoldState::Live);
        let is_stray = |owner: Owner| !locked(&nodes).contains_key(&owner);
        if owner.is_some_and(is_stray) {
            answer_if_present(client.delete(&path, None)).await?;
        }
    }
    Ok(())
}

fn unreadable_members(error: &StoreError) -> Finding {
    Finding::weakness(
        "members-unknown",
        format!(
            "The members could not be counted ({error}); make sure that there are three or five."
        ),
    )
}

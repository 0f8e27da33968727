//! A ZooKeeper session. The driver moves it to another server when its own fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::sleep;
use zookeeper_client::{Acls, Client, CreateMode, Error, MultiWriteError, SessionState};

use super::error::{answer, answer_if_present, translate};
use super::layout::Layout;
use super::parents::{IDLE_TIME, Parents, remove_empty};
use super::validity::Validity;
use crate::backend::queue::entry::{Entry, EntryId, Record};
use crate::backend::queue::store::{Outcome, Session, Step, bounded, quorum_finding};
use crate::backend::queue::{Result, Task, locked};
use crate::backend::{Owner, StoreError, async_trait};
use crate::clock::Moment;
use crate::{Finding, Process};

/// The longest name of an entry, with its slash and the four bytes of a path's length.
const ENTRY_OVERHEAD: usize = 80;

pub(super) struct ZooSession {
    pub layout: Arc<Layout>,
    pub acls: Acls<'static>,
    pub parents: Arc<Parents>,
    /// The name of each owner's node, or `None` while it is unknown whether a request made one.
    pub nodes: Mutex<HashMap<Owner, Option<String>>>,
    /// The driver closes the session when its last handle is dropped. The task that sweeps has one too.
    open: Mutex<Option<(Client, Task)>>,
    length: Duration,
    validity: Mutex<Validity>,
}

impl ZooSession {
    pub fn new(client: Client, layout: Arc<Layout>, acls: Acls<'static>, sent: Moment) -> Self {
        let length = client.session_timeout();
        let parents = Arc::new(Parents::new(layout.clone()));
        let sweeper = Task::spawn({
            let (client, parents) = (client.clone(), parents.clone());
            async move {
                loop {
                    sleep(IDLE_TIME).await;
                    parents.sweep(&client, IDLE_TIME).await;
                }
            }
        });
        Self {
            layout,
            acls,
            parents,
            nodes: Mutex::default(),
            open: Mutex::new(Some((client, sweeper))),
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

    /// Makes the nodes above the queues, unless they are there.
    pub async fn make_folder(&self, client: &Client) -> Result<()> {
        let folder = self.layout.folder();
        if answer(client.check_stat(folder)).await?.is_none() {
            answer(client.mkdir(folder, &CreateMode::Persistent.with_acls(self.acls))).await?;
        }
        Ok(())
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

    /// A check changes nothing, yet a majority must commit it, whether it passes or not.
    async fn beat(&self) -> Result<()> {
        let (client, sent) = (self.client()?, Moment::now());
        let mut writer = client.new_multi_writer();
        writer.add_check_version("/", -1).map_err(translate)?;
        let committed = async {
            match writer.commit().await {
                Ok(_)
                | Err(MultiWriteError::OperationFailed {
                    source: Error::NoAuth,
                    ..
                }) => Ok(()),
                Err(error) => Err(error.into()),
            }
        };
        answer(committed).await?;
        locked(&self.validity).beat(sent, Moment::now());
        Ok(())
    }

    async fn end(&self) -> Result<()> {
        let Some((client, _)) = locked(&self.open).take() else {
            return Ok(());
        };
        self.parents.sweep(&client, Duration::ZERO).await;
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

    async fn apply(&self, steps: &[&Step]) -> Result<Outcome> {
        let client = self.client()?;
        let mut outcome = self.write(&client, steps).await?;
        self.look(&client, steps, &mut outcome).await?;
        Ok(outcome)
    }

    async fn rewrite(&self, key: &str, entry: &EntryId, record: &Record) -> Result<()> {
        let (client, path) = (self.client()?, self.layout.entry(key, &entry.name));
        answer(client.set_data(&path, &record.to_bytes(), None))
            .await
            .map(drop)
    }

    async fn departure(&self, key: &str, entries: &[EntryId]) -> Result<()> {
        while let Some(watcher) = self.watch(key, entries).await? {
            if watcher.changed().await.event_type == zookeeper_client::EventType::NodeDeleted {
                break;
            }
        }
        Ok(())
    }

    async fn process_of(&self, key: &str, entry: &Entry) -> Option<Process> {
        let (client, path) = (self.client().ok()?, self.layout.entry(key, &entry.id.name));
        let (data, _) = answer(client.get_data(&path)).await.ok()?;
        Some(Record::parse(&data)?.process)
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

    async fn remove(&self, key: &str, entries: &[Entry]) -> Result<()> {
        let client = self.client()?;
        for entries in entries.chunks(128) {
            let path = |entry: &Entry| self.layout.entry(key, &entry.id.name);
            let paths: Vec<_> = entries.iter().map(path).collect();
            answer(remove_empty(&client, &paths)).await?;
        }
        Ok(())
    }

    async fn probe(&self) -> Result<()> {
        let client = self.client()?;
        self.make_folder(&client).await?;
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

fn unreadable_members(error: &StoreError) -> Finding {
    Finding::weakness(
        "members-unknown",
        format!(
            "The members could not be counted ({error}); make sure that there are three or five."
        ),
    )
}

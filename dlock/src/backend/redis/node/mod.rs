//! One primary, through reconnections and, under Sentinel, through failovers.

mod check;
mod facts;
mod link;
mod listener;
mod replicas;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(super) use self::link::Link;
pub(super) use self::replicas::Confirmation;
use super::config::{Address, Layout};
use super::deployment::{Sentinels, Witnesses};
use super::step::{Action, Outcome, Step, run_unless_refused};
use super::transport::command;
use super::{Shared, locked};
use crate::backend::{Key, StoreError, StoreErrorKind};

/// How long a failure to connect answers for later calls too.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// How long a server that has changed grants this client nothing. Holders retry several times sooner,
/// so one whose key was forgotten is told before anyone takes it.
const GRACE: Duration = Duration::from_secs(1);
const SCAN_COUNT: &str = "256";

pub(super) struct Node {
    shared: Arc<Shared>,
    location: Location,
    /// Its id in a cluster, or empty.
    id: String,
    current: Mutex<Option<Current>>,
    /// Held while connecting. It keeps the last failure.
    connecting: tokio::sync::Mutex<Option<(Instant, StoreError)>>,
}

pub(super) enum Location {
    Fixed(Address),
    Sentinel(Box<Sentinels>),
    /// A primary of a cluster.
    Shard(Address, Box<Witnesses>),
}

#[derive(Clone)]
struct Current {
    link: Arc<Link>,
    grace_ends: Option<Instant>,
}

/// How steps are put to the script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    Together,
    /// Together, asking for this fence.
    Proposing(u64),
    /// One in each call, so that a cluster says where each key is.
    Singly,
    /// Singly, to the node that their slot is moving to.
    Importing,
}

impl Node {
    pub fn new(shared: &Arc<Shared>, location: Location, id: String) -> Arc<Self> {
        Arc::new(Self {
            shared: shared.clone(),
            location,
            id,
            current: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub async fn link(&self) -> Result<Arc<Link>, StoreError> {
        Ok(self.connect().await?.link)
    }

    /// Gives one outcome for each step.
    pub async fn run(
        &self,
        steps: &[Step],
        delivery: Delivery,
    ) -> Result<Vec<Outcome>, StoreError> {
        Ok(self.run_and_tell_link(steps, delivery).await?.0)
    }

    /// As [`run`](Self::run), with the link that answered.
    pub async fn run_and_tell_link(
        &self,
        steps: &[Step],
        delivery: Delivery,
    ) -> Result<(Vec<Outcome>, Arc<Link>), StoreError> {
        let Current { link, grace_ends } = self.connect().await?;
        if grace_ends.is_none_or(|end| end <= Instant::now()) {
            return Ok((self.run_on(&link, steps, delivery).await?, link));
        }
        let in_grace = StoreError::unavailable(format!(
            "Redis at {} has just restarted or taken over",
            link.connection.address()
        ));
        let refuse = |step: &Step| step.task.action.acquires().then(|| in_grace.clone());
        let on_link = &link;
        let run = |steps: Vec<_>| async move { self.run_on(on_link, &steps, delivery).await };
        Ok((run_unless_refused(steps, refuse, run).await?, link))
    }

    /// Makes one round trip that needs no key.
    pub async fn echo(&self) -> Result<(), StoreError> {
        let link = self.link().await?;
        let reply = link.connection.ask([command(&["PING"])]).await;
        reply.map(drop).inspect_err(|_| link.retire())
    }

    /// One page of the keys that start with `start`, and the cursor of the next. Zero starts and ends.
    pub async fn scan(&self, start: &str, cursor: u64) -> Result<(Vec<Key>, u64), StoreError> {
        let names = &self.shared.config.names;
        let link = self.link().await?;
        let mut scan = command(&["SCAN", &cursor.to_string(), "COUNT", SCAN_COUNT, "MATCH"]);
        scan.arg(names.pattern(start).as_slice());
        if self.shared.config.layout == Layout::Redisson {
            scan.arg("TYPE").arg("hash");
        }
        let [reply] = (link.connection.ask([scan]).await).inspect_err(|_| link.retire())?;
        let (next, found): (u64, Vec<Vec<u8>>) = link.connection.expect(reply)?;
        let keys = found.iter().filter_map(|name| names.key_of(name));
        Ok((keys.map(Key::from).collect(), next))
    }

    async fn run_on(
        &self,
        link: &Link,
        steps: &[Step],
        delivery: Delivery,
    ) -> Result<Vec<Outcome>, StoreError> {
        let (mut outcomes, confirmation) =
            (link.run(steps, delivery).await).inspect_err(|_| link.retire())?;
        let trusted = match (confirmation, &self.location) {
            (Ok(confirmation), Location::Sentinel(sentinels)) => {
                sentinels.vouch_for(link, confirmation).await
            }
            (Ok(confirmation), Location::Shard(_, witnesses)) => {
                witnesses.vouch_for(link, confirmation).await
            }
            (Err(error), _) if error.kind() == StoreErrorKind::Config => return Err(error),
            (confirmation, _) => confirmation.map(drop),
        };
        let is_redisson = self.shared.config.layout == Layout::Redisson;
        for (step, outcome) in steps.iter().zip(&mut outcomes) {
            let action = step.task.action;
            let waits = matches!(action, Action::Wait | Action::Retry);
            let mut awaits_foreigner = false;
            match (&*outcome, &trusted) {
                (Outcome::Busy(refusal), _) if waits => {
                    link.listener.hurry();
                    awaits_foreigner = refusal.foreign;
                }
                (Outcome::Done | Outcome::Missing | Outcome::Granted(_), Err(error)) => {
                    *outcome = Outcome::Failed(error.clone());
                }
                _ => {}
            }
            if is_redisson && (waits || action == Action::Release) {
                link.listener.watch_redisson(&step.key, awaits_foreigner);
            }
        }
        Ok(outcomes)
    }

    async fn connect(&self) -> Result<Current, StoreError> {
        let alive = || {
            locked(&self.current)
                .clone()
                .filter(|current| current.link.is_alive())
        };
        if let Some(current) = alive() {
            return Ok(current);
        }
        let asked = Instant::now();
        let mut failure = self.connecting.lock().await;
        if let Some(current) = alive() {
            return Ok(current);
        }
        if let Some((at, error)) = &*failure
            && asked < *at + RECONNECT_PAUSE
        {
            return Err(error.clone());
        }
        let link = self.open_link().await;
        *failure = link
            .as_ref()
            .err()
            .map(|error| (Instant::now(), error.clone()));
        let link = Arc::new(link?);

        let mut current = locked(&self.current);
        let grace_ends = current.take().and_then(|earlier| {
            match earlier.link.facts.as_ref().zip(link.facts.as_ref()) {
                Some((then, now)) if then.run_id == now.run_id => earlier.grace_ends,
                _ => Some(link.opened + GRACE),
            }
        });
        Ok(current.insert(Current { link, grace_ends }).clone())
    }

    async fn open_link(&self) -> Result<Link, StoreError> {
        let address = match &self.location {
            Location::Fixed(address) | Location::Shard(address, _) => address.clone(),
            Location::Sentinel(sentinels) => sentinels.find_primary().await?,
        };
        Link::open(&self.shared, &address, &self.id).await
    }
}

//! One primary, through reconnections and, with a [`Supervisor`], through failovers.

mod check;
mod facts;
mod listener;
mod replicas;
mod session;
mod supervisor;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(super) use self::replicas::Acks;
pub(super) use self::session::Session;
pub(super) use self::supervisor::Supervisor;
use super::config::Address;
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
    /// Sets its channels apart from those of other nodes that share its messages. Usually empty.
    id: String,
    current: Mutex<Option<Current>>,
    /// Held while connecting. It keeps the last failure.
    connecting: tokio::sync::Mutex<Option<(Instant, StoreError)>>,
}

pub(super) enum Location {
    Fixed(Address),
    Supervised(Box<dyn Supervisor>),
}

#[derive(Clone)]
struct Current {
    session: Arc<Session>,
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

    pub async fn session(&self) -> Result<Arc<Session>, StoreError> {
        Ok(self.connect().await?.session)
    }

    /// Gives one outcome for each step.
    pub async fn run(
        &self,
        steps: &[Step],
        delivery: Delivery,
    ) -> Result<Vec<Outcome>, StoreError> {
        Ok(self.run_and_tell_session(steps, delivery).await?.0)
    }

    /// As [`run`](Self::run), with the session that answered.
    pub async fn run_and_tell_session(
        &self,
        steps: &[Step],
        delivery: Delivery,
    ) -> Result<(Vec<Outcome>, Arc<Session>), StoreError> {
        let Current {
            session,
            grace_ends,
        } = self.connect().await?;
        if grace_ends.is_none_or(|end| end <= Instant::now()) {
            return Ok((self.run_on(&session, steps, delivery).await?, session));
        }
        let in_grace = StoreError::unavailable(format!(
            "Redis at {} has just restarted or taken over",
            session.connection.address()
        ));
        let refuse = |step: &Step| step.task.action.acquires().then(|| in_grace.clone());
        let on_session = &session;
        let run = |steps: Vec<_>| async move { self.run_on(on_session, &steps, delivery).await };
        Ok((run_unless_refused(steps, refuse, run).await?, session))
    }

    /// Makes one round trip that needs no key.
    pub async fn echo(&self) -> Result<(), StoreError> {
        let session = self.session().await?;
        let reply = session.connection.ask([command(&["PING"])]).await;
        reply.map(drop).inspect_err(|_| session.retire())
    }

    /// One page of the keys that start with `start`, and the cursor of the next. Zero starts and ends.
    pub async fn scan(&self, start: &str, cursor: u64) -> Result<(Vec<Key>, u64), StoreError> {
        let names = &self.shared.config.names;
        let session = self.session().await?;
        let mut scan = command(&["SCAN", &cursor.to_string(), "COUNT", SCAN_COUNT, "MATCH"]);
        scan.arg(names.pattern(start).as_slice());
        if let Some(key_type) = self.shared.config.layout.key_type() {
            scan.arg("TYPE").arg(key_type);
        }
        let [reply] = (session.connection.ask([scan]).await).inspect_err(|_| session.retire())?;
        let (next, found): (u64, Vec<Vec<u8>>) = session.connection.expect(reply)?;
        let keys = found.iter().filter_map(|name| names.key_of(name));
        Ok((keys.map(Key::from).collect(), next))
    }

    async fn run_on(
        &self,
        session: &Session,
        steps: &[Step],
        delivery: Delivery,
    ) -> Result<Vec<Outcome>, StoreError> {
        let (mut outcomes, acks) =
            (session.run(steps, delivery).await).inspect_err(|_| session.retire())?;
        let trusted = match (acks, &self.location) {
            (Ok(acks), Location::Supervised(supervisor)) => {
                supervisor.vouch_for(session, acks).await
            }
            (Err(error), _) if error.kind() == StoreErrorKind::Config => return Err(error),
            (acks, _) => acks.map(drop),
        };
        for (step, outcome) in steps.iter().zip(&mut outcomes) {
            let action = step.task.action;
            let waits = matches!(action, Action::Wait | Action::Retry);
            let mut awaits_foreigner = false;
            match (&*outcome, &trusted) {
                (Outcome::Busy(refusal), _) if waits => {
                    session.listener.hurry();
                    awaits_foreigner = refusal.foreign;
                }
                (Outcome::Done | Outcome::Missing | Outcome::Granted(_), Err(error)) => {
                    *outcome = Outcome::Failed(error.clone());
                }
                _ => {}
            }
            if waits || action == Action::Release {
                session.listener.watch_foreign(&step.key, awaits_foreigner);
            }
        }
        Ok(outcomes)
    }

    async fn connect(&self) -> Result<Current, StoreError> {
        let alive = || {
            locked(&self.current)
                .clone()
                .filter(|current| current.session.is_alive())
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
        let session = self.open_session().await;
        *failure = session
            .as_ref()
            .err()
            .map(|error| (Instant::now(), error.clone()));
        let session = Arc::new(session?);

        let mut current = locked(&self.current);
        let grace_ends = current.take().and_then(|earlier| {
            match earlier.session.facts.as_ref().zip(session.facts.as_ref()) {
                Some((then, now)) if then.run_id == now.run_id => earlier.grace_ends,
                _ => Some(session.opened + GRACE),
            }
        });
        Ok(current
            .insert(Current {
                session,
                grace_ends,
            })
            .clone())
    }

    async fn open_session(&self) -> Result<Session, StoreError> {
        let address = match &self.location {
            Location::Fixed(address) => address.clone(),
            Location::Supervised(supervisor) => supervisor.find_primary().await?,
        };
        Session::open(&self.shared, &address, &self.id).await
    }
}

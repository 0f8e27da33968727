//! One primary, through reconnections and, with a [`Supervisor`], through failovers.

mod check;
mod facts;
mod handshake;
mod listener;
mod liveness;
mod marker;
mod replicas;
mod session;
mod supervisor;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(super) use self::replicas::Acks;
use self::session::Performed;
pub(super) use self::session::Session;
pub(super) use self::supervisor::Supervisor;
use super::config::Address;
use super::resp::command;
use super::step::{Action, Answer, Step, StepOutcome};
use super::{Shared, locked};
use crate::backend::{Confirmation, Epoch, Key, StoreError, StoreErrorKind};

/// How long a failure to connect answers for later calls too.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const SCAN_COUNT: &str = "256";

pub(super) struct Node {
    shared: Arc<Shared>,
    location: Location,
    /// Sets its channels apart from those of other nodes that share its messages. Usually empty.
    id: String,
    /// The slot in which a node of a cluster keeps its marker. Without one, it has no marker.
    pub marker_slot: Option<usize>,
    session: Mutex<Option<Arc<Session>>>,
    /// Held while connecting. It keeps the last failure.
    connecting: tokio::sync::Mutex<Option<(Instant, StoreError)>>,
}

pub(super) enum Location {
    Fixed(Address),
    Supervised(Box<dyn Supervisor>),
}

/// A node's answer to a list of steps.
pub(super) struct Report {
    /// One for each step.
    pub outcomes: Vec<StepOutcome>,
    /// The id of the epoch in which they were performed. `None` if the node has no marker, could not
    /// reach it, or was not vouched for.
    pub epoch: Option<u64>,
    pub session: Arc<Session>,
    /// How long before the request the server was last known to be the primary.
    evidence_age: Duration,
}

impl Report {
    /// `None` if there is no grace period. A renewal needs no marker to show that its hold is there, so
    /// without an epoch it gets an id that no later confirmation will match.
    pub fn confirmation(&self, shard: u32) -> Option<Confirmation> {
        let grace = self.session.shared.config.grace;
        let id = self.epoch.unwrap_or_else(|| fastrand::u64(..));
        let valid_for = grace.saturating_sub(self.evidence_age);
        (!grace.is_zero()).then(|| Confirmation::new(Epoch { shard, id }, valid_for))
    }

    pub fn into_answers(self, confirmation: Option<Confirmation>) -> Vec<Answer> {
        let answer = |outcome| Answer {
            outcome,
            confirmation,
        };
        self.outcomes.into_iter().map(answer).collect()
    }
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
    pub fn new(
        shared: &Arc<Shared>,
        location: Location,
        id: String,
        marker_slot: Option<usize>,
    ) -> Arc<Self> {
        Arc::new(Self {
            shared: shared.clone(),
            location,
            id,
            marker_slot,
            session: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Gives one outcome for each step.
    pub async fn run(
        &self,
        steps: &[Step],
        delivery: Delivery,
    ) -> Result<Vec<StepOutcome>, StoreError> {
        Ok(self.perform(steps, delivery).await?.outcomes)
    }

    /// Reads the epoch, and writes a marker if there is none. It fails wherever a renewal would.
    pub async fn confirm(&self) -> Result<Report, StoreError> {
        self.perform(&[], Delivery::Together).await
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

    /// As [`run`](Self::run), with the epoch and the session that answered.
    pub async fn perform(&self, steps: &[Step], delivery: Delivery) -> Result<Report, StoreError> {
        let asked = Instant::now();
        let session = self.session().await?;
        let Performed {
            mut outcomes,
            epoch,
            acks,
            ..
        } = (session.run(steps, delivery).await).inspect_err(|_| session.retire())?;
        let trusted = match (acks, &self.location) {
            (Ok(acks), Location::Supervised(supervisor)) => {
                let verdict = supervisor.vouch_for(&session, acks).await;
                verdict.inspect_err(|_| locked(&session.replicas).wait_for_all_again())
            }
            (Err(error), _) if error.kind() == StoreErrorKind::Config => return Err(error),
            (acks, _) => acks.map(|_| None),
        };
        if steps.is_empty() {
            trusted.clone()?;
        }
        for (step, outcome) in steps.iter().zip(&mut outcomes) {
            let action = step.task.action;
            let waits = matches!(action, Action::Wait | Action::Retry);
            let mut awaits_foreigner = false;
            match (&*outcome, &trusted) {
                (StepOutcome::Busy(refusal), _) if waits => {
                    session.listener.hurry();
                    awaits_foreigner = refusal.foreign;
                }
                (
                    StepOutcome::Done
                    | StepOutcome::Missing
                    | StepOutcome::Granted(_)
                    | StepOutcome::Kept(_)
                    | StepOutcome::Forced(_),
                    Err(error),
                ) => {
                    *outcome = StepOutcome::Failed(error.clone());
                }
                _ => {}
            }
            if waits || action == Action::Release {
                session.listener.watch_foreign(&step.key, awaits_foreigner);
            }
        }
        Ok(Report {
            outcomes,
            epoch: epoch.filter(|_| trusted.is_ok()),
            session,
            evidence_age: asked.saturating_duration_since(trusted.ok().flatten().unwrap_or(asked)),
        })
    }

    /// The session that a request would use now, unless it would have to connect.
    pub fn live_session(&self) -> Option<Arc<Session>> {
        let session = locked(&self.session).clone();
        session.filter(|session| session.is_alive())
    }

    pub async fn session(&self) -> Result<Arc<Session>, StoreError> {
        if let Some(session) = self.live_session() {
            return Ok(session);
        }
        let asked = Instant::now();
        let mut failure = self.connecting.lock().await;
        if let Some(session) = self.live_session() {
            return Ok(session);
        }
        if let Some((at, error)) = &*failure
            && asked < *at + RECONNECT_PAUSE
        {
            return Err(error.clone());
        }
        let session = Box::pin(self.open_session()).await;
        *failure = session
            .as_ref()
            .err()
            .map(|error| (Instant::now(), error.clone()));
        let session = Arc::new(session?);
        *locked(&self.session) = Some(session.clone());
        Ok(session)
    }

    async fn open_session(&self) -> Result<Session, StoreError> {
        let address = match &self.location {
            Location::Fixed(address) => address.clone(),
            Location::Supervised(supervisor) => supervisor.find_primary().await?,
        };
        let session = Session::open(&self.shared, &address, &self.id, self.marker_slot).await?;
        // It is the grace period that makes the promotion of a replica that is behind safe.
        locked(&session.replicas).may_go_alone = !self.shared.config.grace.is_zero()
            && matches!(&self.location, Location::Supervised(supervisor) if supervisor.can_vouch());
        Ok(session)
    }
}

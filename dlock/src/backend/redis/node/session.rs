//! One life of the connections to a server, from the handshake to the first failure.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Delivery;
use super::facts::{Facts, ReplicaCounts};
use super::handshake::{self, Abilities};
use super::listener::Listener;
use super::liveness::Liveness;
use super::marker::MarkerWatch;
use super::replicas::{self, Acks, Replicas};
use crate::backend::StoreError;
use crate::backend::redis::config::Address;
use crate::backend::redis::resp::{Value, command};
use crate::backend::redis::script::{Call, KeyAccess, MarkerCheck, ServerHints};
use crate::backend::redis::step::{Step, StepOutcome};
use crate::backend::redis::transport::Connection;
use crate::backend::redis::{Gap, Shared, errors, locked};

/// How long what `INFO` said is relied on. It is asked again only along with other work.
const FACTS_LIFETIME: Duration = Duration::from_secs(1);

pub(in crate::backend::redis) struct Session {
    pub connection: Connection,
    /// As of the handshake, or `None` without `INFO`.
    pub facts: Option<Facts>,
    pub is_clustered: bool,
    pub opened: Instant,
    pub listener: Listener,
    pub(super) replicas: Mutex<Replicas>,
    pub(super) shared: Arc<Shared>,
    liveness: Arc<Liveness>,
    stem: Vec<u8>,
    access: KeyAccess,
    has_msetex: bool,
    marker_name: Vec<u8>,
    has_marker: bool,
    marker: Mutex<MarkerWatch>,
    hints: Mutex<Arc<ServerHints>>,
    facts_read: Mutex<Instant>,
}

/// A server's reply to a list of steps.
pub(super) struct Performed {
    pub outcomes: Vec<StepOutcome>,
    /// `None` if there is no marker, or it could not be reached.
    pub epoch: Option<u64>,
    pub acks: Result<Acks, StoreError>,
    /// The server's clock has jumped forward, so holds may have expired early.
    clock_jumped: bool,
}

impl Session {
    pub(super) async fn open(
        shared: &Arc<Shared>,
        address: &Address,
        node_id: &str,
        marker_slot: Option<usize>,
    ) -> Result<Self, StoreError> {
        let config = &shared.config;
        let liveness = Arc::new(Liveness::new(shared.context.clone()));
        let on_close = {
            let liveness = liveness.clone();
            move || liveness.end()
        };
        let connection = Connection::open(shared, address, &shared.config.login, on_close).await?;
        let Abilities {
            facts,
            is_clustered,
            access,
            has_msetex,
        } = handshake::greet(shared, &connection).await?;
        let replicas = match (&facts, config.replicas) {
            (Some(facts), _) => facts.replicas,
            (None, Some(_)) => ReplicaCounts::default(),
            (None, None) => replicas::probe(&connection).await?,
        };
        if !is_clustered && facts.as_ref().is_some_and(|facts| facts.is_replica) {
            return Err(is_a_replica(address));
        }
        let has_own_slots = access == KeyAccess::OwnSlots;
        let stem = config.names.stem(if has_own_slots { node_id } else { "" });
        liveness.begin();
        let opened = Instant::now();
        Ok(Self {
            listener: Listener::start(shared, address, &stem, is_clustered, &liveness),
            hints: Mutex::new(facts.as_ref().map(hints_from).unwrap_or_default()),
            connection,
            facts,
            is_clustered,
            opened,
            replicas: Mutex::new(Replicas::new(config.replicas, replicas)),
            shared: shared.clone(),
            liveness,
            stem,
            access,
            has_msetex,
            marker_name: config.names.marker(marker_slot.filter(|_| has_own_slots)),
            has_marker: !config.grace.is_zero() && (marker_slot.is_some() || !has_own_slots),
            marker: Mutex::default(),
            facts_read: Mutex::new(opened),
        })
    }

    pub fn is_alive(&self) -> bool {
        self.liveness.is_alive()
    }

    /// Leaves later calls to a new session. Those under way finish on this one.
    pub fn retire(&self) {
        self.liveness.end();
    }

    /// Performs the steps and waits for replicas, in one round trip. With no steps, it confirms the epoch.
    /// After an `Err` the session is unfit.
    pub(super) async fn run(
        &self,
        steps: &[Step],
        delivery: Delivery,
    ) -> Result<Performed, StoreError> {
        let mut performed = self.exchange(steps, delivery, false).await?;
        if !performed.clock_jumped {
            return Ok(performed);
        }
        // A new marker starts a grace period, in which a repeated acquire takes its grant back.
        let is_grant = |outcome: &StepOutcome| matches!(outcome, StepOutcome::Granted(_));
        let granted = steps
            .iter()
            .zip(&performed.outcomes)
            .filter(|(_, outcome)| is_grant(outcome));
        let granted: Vec<_> = granted.map(|(step, _)| step.clone()).collect();
        let repeated = Box::pin(self.exchange(&granted, delivery, true)).await?;
        if steps.is_empty() {
            return Ok(repeated);
        }
        let grants = performed
            .outcomes
            .iter_mut()
            .filter(|outcome| is_grant(outcome));
        for (outcome, repeated) in grants.zip(repeated.outcomes) {
            *outcome = repeated;
        }
        Ok(performed)
    }

    async fn exchange(
        &self,
        steps: &[Step],
        delivery: Delivery,
        replace_marker: bool,
    ) -> Result<Performed, StoreError> {
        let sent = Instant::now();
        let mut expected = locked(&self.marker)
            .expected(sent)
            .filter(|_| !replace_marker);
        let importing = delivery == Delivery::Importing;
        let uses_marker = self.has_marker && !importing;
        let per_script = match delivery {
            Delivery::Singly | Delivery::Importing => 1,
            Delivery::Together | Delivery::Proposing(_) => steps.len().max(1),
        };
        let mut outcomes = Vec::with_capacity(steps.len());
        // Of several scripts the first names the epoch, since an old one only makes holders check again.
        let (mut epoch, mut clock_jumped, mut send_source) = (None, false, false);
        'sending: loop {
            let hints = expected.is_none().then(|| locked(&self.hints).clone());
            let call = Call {
                shared: &self.shared,
                address: self.connection.address(),
                stem: &self.stem,
                access: self.access,
                has_msetex: self.has_msetex,
                marker_name: &self.marker_name,
                marker: match (&expected, &hints) {
                    (Some(marker), _) if uses_marker => MarkerCheck::Expect(marker),
                    (_, Some(hints)) if uses_marker && replace_marker => {
                        MarkerCheck::Replace(hints)
                    }
                    (_, Some(hints)) if uses_marker => MarkerCheck::Verify(hints),
                    _ => MarkerCheck::Skip,
                },
                importing,
                listening: self.listener.is_listening(),
                proposal: match delivery {
                    Delivery::Proposing(fence) => fence,
                    _ => 0,
                },
            };
            let scripts = steps[outcomes.len()..].chunks(per_script);
            let scripts = scripts.chain(steps.is_empty().then_some(steps));
            let mut pipeline = Vec::with_capacity(3);
            for (index, steps) in scripts.clone().enumerate() {
                if importing {
                    pipeline.push(command(&["ASKING"]));
                }
                pipeline.push(call.encode(steps, send_source && index == 0));
            }
            let awaited = locked(&self.replicas).to_wait_for();
            if awaited > 0 {
                pipeline.push(replicas::wait_command(awaited));
            }
            let asks_for_facts = self.take_turn_for_facts(sent);
            if asks_for_facts {
                pipeline.push(command(&["INFO"]));
            }

            let mut replies = self.connection.send(&pipeline).await?;
            if let Some(info) = replies.pop_if(|_| asks_for_facts) {
                self.learn(&info)?;
            }
            let waited = replies.pop_if(|_| awaited > 0);
            let skipped = usize::from(importing);
            let replies = replies.into_iter().skip(skipped).step_by(1 + skipped);
            for (steps, reply) in scripts.zip(replies) {
                if is_script_missing(&reply) && !send_source {
                    // Behind a proxy, this may be the only sign that the server has been replaced.
                    (expected, send_source) = (None, true);
                    continue 'sending;
                }
                let observed = call.decode(steps, reply, &mut outcomes)?;
                if observed.is_demoted {
                    return Err(is_a_replica(self.connection.address()));
                }
                let marker = observed.marker.as_ref().unwrap_or(&expected).as_ref();
                let marker = marker.filter(|_| uses_marker);
                epoch.get_or_insert(marker.map(|marker| marker.epoch));
                let mut watch = locked(&self.marker);
                match watch.shows_jump(&observed, marker) {
                    true => clock_jumped = true,
                    false => watch.observe(&observed, marker, sent),
                }
            }
            return Ok(Performed {
                outcomes,
                epoch: epoch.flatten(),
                acks: self.confirm(awaited, waited).await?,
                clock_jumped,
            });
        }
    }

    /// The fewest replicas that must acknowledge a write now, unless a supervisor vouches for the primary.
    pub fn required_replicas(&self) -> usize {
        locked(&self.replicas).required_without_supervisor()
    }

    /// Judges the reply to a `WAIT` for `awaited` replicas. The outer error makes the session unfit.
    async fn confirm(
        &self,
        mut awaited: usize,
        mut reply: Option<Value>,
    ) -> Result<Result<Acks, StoreError>, StoreError> {
        let address = self.connection.address();
        if reply.is_none() {
            // The facts that came with this very write may show a first replica.
            awaited = locked(&self.replicas).to_wait_for();
            if awaited > 0 {
                reply = self
                    .connection
                    .ask([replicas::wait_command(awaited)])
                    .await?
                    .into_iter()
                    .next();
            }
        }
        let confirmed = match reply {
            None => 0,
            Some(Value::Error(text)) if errors::is_forbidden(&text) => {
                if self.shared.config.replicas.is_some() {
                    return Ok(Err(StoreError::config(format!(
                        "the URL's `replicas` needs WAIT, which Redis at {address} refuses"
                    ))));
                }
                self.shared.warn_once(Gap::Wait);
                locked(&self.replicas).can_wait = false;
                0
            }
            Some(reply) => self.connection.expect(reply)?,
        };
        if confirmed < awaited {
            // A replica that has left is no reason to stop.
            let [info] = self.connection.ask([command(&["INFO"])]).await?;
            self.learn(&info)?;
        }
        let mut replicas = locked(&self.replicas);
        let required = replicas.required();
        Ok(match confirmed < required {
            true => Err(StoreError::unavailable(format!(
                "{confirmed} replicas of Redis at {address} confirmed the write, and {required} must"
            ))),
            false => Ok(replicas.record(confirmed, awaited)),
        })
    }

    /// Takes in a reply to `INFO`.
    pub(super) fn learn(&self, info: &Value) -> Result<(), StoreError> {
        match Facts::parse(info) {
            Some(facts) if facts.is_replica && !self.is_clustered => {
                return Err(is_a_replica(self.connection.address()));
            }
            Some(facts) => {
                *locked(&self.hints) = hints_from(&facts);
                locked(&self.replicas).counts = facts.replicas;
            }
            None => {}
        }
        Ok(())
    }

    fn take_turn_for_facts(&self, now: Instant) -> bool {
        let mut read = locked(&self.facts_read);
        let is_due = self.facts.is_some() && now >= *read + FACTS_LIFETIME;
        if is_due {
            *read = now;
        }
        is_due
    }
}

fn hints_from(facts: &Facts) -> Arc<ServerHints> {
    Arc::new(ServerHints {
        run_id: facts
            .run_id
            .matches(|c: char| matches!(c, '0'..='9' | 'a'..='f'))
            .collect(),
        never_evicts: facts.never_evicts,
    })
}

fn is_script_missing(reply: &Value) -> bool {
    matches!(reply, Value::Error(text) if text.starts_with("NOSCRIPT"))
}

fn is_a_replica(address: &Address) -> StoreError {
    StoreError::unavailable(format!(
        "Redis at {address} is a replica, and only a primary can grant locks"
    ))
}

//! One life of the connections to a server, from the handshake to the first failure.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::{Pipeline, Value};

use super::Delivery;
use super::facts::Facts;
use super::listener::Listener;
use super::replicas::{self, Acks, Replicas};
use crate::backend::redis::config::Address;
use crate::backend::redis::script::Call;
use crate::backend::redis::step::{Outcome, Step};
use crate::backend::redis::transport::{Connection, command};
use crate::backend::redis::{Gap, Shared, errors, locked};
use crate::backend::{Context, StoreError};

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
    facts_read: Mutex<Instant>,
}

/// Lets the tasks of a session end it.
pub(super) struct Liveness {
    is_alive: AtomicBool,
    context: Context,
}

impl Liveness {
    /// Holders then confirm their holds, and waiters their places, on a new session.
    pub fn end(&self) {
        if self.is_alive.swap(false, Relaxed) {
            self.context.reconnected();
        }
    }
}

impl Session {
    pub(super) async fn open(
        shared: &Arc<Shared>,
        address: &Address,
        node_id: &str,
    ) -> Result<Self, StoreError> {
        let config = &shared.config;
        let liveness = Arc::new(Liveness {
            is_alive: AtomicBool::new(false),
            context: shared.context.clone(),
        });
        let on_close = {
            let liveness = liveness.clone();
            move || liveness.end()
        };
        let connection =
            Connection::open(address, config.tls.as_ref(), &config.login, on_close).await?;
        let call = Call {
            shared,
            address,
            // A server without scripts quotes the arguments, and an error must be UTF-8 to be read.
            stem: b"",
            clustered: false,
            importing: false,
            listening: false,
            proposal: 0,
        };
        let greeting = [command(&["INFO"]), call.encode(&[], false)];
        let [info, mut trial] = connection.ask(greeting).await?;
        if is_script_missing(&trial) {
            [trial] = connection.ask([call.encode(&[], true)]).await?;
        }
        connection.expect::<Value>(trial)?;

        let facts = Facts::parse(&info);
        let (is_clustered, replicas) = match &facts {
            Some(facts) => (facts.is_clustered, facts.replicas),
            None => {
                shared.warn_once(Gap::Info);
                let [slots] = connection.ask([command(&["CLUSTER", "SLOTS"])]).await?;
                let replicas = match config.replicas {
                    Some(_) => 0,
                    None => replicas::probe(&connection).await?,
                };
                (matches!(slots, Value::Array(_)), replicas)
            }
        };
        let eviction = facts.as_ref().and_then(|facts| facts.eviction.as_ref());
        if let Some(policy) = eviction.filter(|_| !config.allow_eviction) {
            return Err(StoreError::config(format!(
                "Redis at {address} may evict held locks (maxmemory-policy {policy}); set that to \
                 noeviction, or accept the risk with eviction=allow in the URL"
            )));
        }
        if !is_clustered && facts.as_ref().is_some_and(|facts| facts.is_replica) {
            return Err(is_a_replica(address));
        }
        let stem = config.names.stem(node_id);
        liveness.is_alive.store(true, Relaxed);
        let opened = Instant::now();
        Ok(Self {
            listener: Listener::start(shared, address, &stem, is_clustered, &liveness),
            connection,
            facts,
            is_clustered,
            opened,
            replicas: Mutex::new(Replicas::new(config.replicas, replicas)),
            shared: shared.clone(),
            liveness,
            stem,
            facts_read: Mutex::new(opened),
        })
    }

    pub fn is_alive(&self) -> bool {
        self.liveness.is_alive.load(Relaxed)
    }

    /// Leaves later calls to a new session. Those under way finish on this one.
    pub fn retire(&self) {
        self.liveness.end();
    }

    /// Performs the steps and waits for replicas, in one round trip. After an `Err` the session is unfit.
    pub(super) async fn run(
        &self,
        steps: &[Step],
        delivery: Delivery,
    ) -> Result<(Vec<Outcome>, Result<Acks, StoreError>), StoreError> {
        let call = Call {
            shared: &self.shared,
            address: self.connection.address(),
            stem: &self.stem,
            clustered: self.is_clustered,
            importing: delivery == Delivery::Importing,
            listening: self.listener.is_listening(),
            proposal: match delivery {
                Delivery::Proposing(fence) => fence,
                _ => 0,
            },
        };
        let per_script = match delivery {
            Delivery::Singly | Delivery::Importing => 1,
            Delivery::Together | Delivery::Proposing(_) => steps.len().max(1),
        };
        let mut outcomes = Vec::with_capacity(steps.len());
        let mut send_source = false;
        loop {
            let scripts = steps[outcomes.len()..].chunks(per_script);
            let mut pipeline = Pipeline::with_capacity(scripts.len() + 2);
            for (index, steps) in scripts.clone().enumerate() {
                if call.importing {
                    pipeline.add_command(command(&["ASKING"]));
                }
                pipeline.add_command(call.encode(steps, send_source && index == 0));
            }
            let awaited = locked(&self.replicas).to_wait_for();
            if awaited > 0 {
                pipeline.add_command(replicas::wait_command(awaited));
            }
            let asks_for_facts = self.take_turn_for_facts();
            if asks_for_facts {
                pipeline.add_command(command(&["INFO"]));
            }

            let mut replies = self.connection.send(&pipeline).await?;
            if let Some(info) = replies.pop_if(|_| asks_for_facts) {
                self.learn(&info)?;
            }
            let waited = replies.pop_if(|_| awaited > 0);
            let skipped = usize::from(call.importing);
            let replies = replies.into_iter().skip(skipped).step_by(1 + skipped);
            let already_done = outcomes.len();
            for (steps, reply) in scripts.zip(replies) {
                if is_script_missing(&reply) && !send_source {
                    break;
                }
                call.decode(steps, reply, &mut outcomes)?;
            }
            if outcomes.len() == steps.len() {
                self.check_for_demotion(&outcomes[already_done..])?;
                return Ok((outcomes, self.confirm(awaited, waited).await?));
            }
            send_source = true;
        }
    }

    /// Takes in a reply to `INFO`.
    pub(super) fn learn(&self, info: &Value) -> Result<(), StoreError> {
        match Facts::parse(info) {
            Some(facts) if facts.is_replica && !self.is_clustered => {
                return Err(is_a_replica(self.connection.address()));
            }
            Some(facts) => locked(&self.replicas).online = facts.replicas,
            None => {}
        }
        Ok(())
    }

    fn take_turn_for_facts(&self) -> bool {
        let mut read = locked(&self.facts_read);
        let is_due = self.facts.is_some() && read.elapsed() >= FACTS_LIFETIME;
        if is_due {
            *read = Instant::now();
        }
        is_due
    }

    fn check_for_demotion(&self, outcomes: &[Outcome]) -> Result<(), StoreError> {
        let shows_it = |outcome: &Outcome| match outcome {
            Outcome::Aborted(error) | Outcome::Failed(error) => {
                errors::is_demotion(&error.to_string())
            }
            _ => false,
        };
        match outcomes.iter().any(shows_it) {
            true => Err(is_a_replica(self.connection.address())),
            false => Ok(()),
        }
    }
}

fn is_script_missing(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if error.code() == "NOSCRIPT")
}

fn is_a_replica(address: &Address) -> StoreError {
    StoreError::unavailable(format!(
        "Redis at {address} is a replica, and only a primary can grant locks"
    ))
}

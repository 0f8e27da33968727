//! Redis and Valkey: one server, Sentinel, Cluster and Redlock.
//!
//! A lock is one key with a time to live, which only a script that has checked the owner changes. A batch
//! becomes [`Step`]s, the [`Deployment`] decides which servers perform them, and each server runs one script
//! for all of its steps. Redis runs a script atomically, so no two owners are granted one key while the
//! server remembers both.
//!
//! A server can forget, so each has a marker that names its process and says when it was written. A script
//! that finds none, or another server's, writes a new one and grants nothing for one grace period. Holders
//! read the marker several times in each grace period, and stop if they cannot. Where keys may be evicted
//! one by one, a ledger that is checked along with the marker has a copy of each hold.

mod address;
mod config;
mod deployment;
mod errors;
mod layout;
mod login;
mod multiplexer;
mod names;
mod node;
mod resp;
mod script;
mod socket;
mod step;
mod tls;
mod transport;

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use foldhash::HashMap;
use once_cell::sync::OnceCell;

use self::config::{Config, Layout, Topology};
use self::deployment::Deployment;
use self::step::{Action, Answer, Detail, Step, StepOutcome, run_unless_refused};
use super::{
    Acquire, Acquired, Backend, Batch, Confirmation, Context, Epoch, ForceUnlock, Forced, Grant,
    Owner, Page, Profile, Released, Renewed, Replies, StoreError, StoreUrl, async_trait, locked,
};
use crate::{Finding, LockInfo, Mode};

pub(super) fn open(url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>, StoreError> {
    let (config, topology) = config::parse(url)?;
    let shared = Arc::new(Shared {
        config,
        process: script::record::describe(context.process()),
        context,
        warned: AtomicU8::new(0),
    });
    Ok(Arc::new(Redis {
        shared,
        topology,
        deployment: OnceCell::new(),
        connecting: tokio::sync::Mutex::default(),
        waiting: Mutex::default(),
    }))
}

struct Redis {
    shared: Arc<Shared>,
    topology: Topology,
    deployment: OnceCell<Deployment>,
    /// Held while first connecting. It keeps the last failure, for the calls that waited meanwhile.
    connecting: tokio::sync::Mutex<Option<(Instant, StoreError)>>,
    /// The owners that have a place in a queue, with their tickets.
    waiting: Mutex<HashMap<Owner, u64>>,
}

/// What every part of one client needs.
struct Shared {
    config: Config,
    context: Context,
    /// This process, as a hold records it.
    process: String,
    /// One bit for each [`Gap`] that has been reported.
    warned: AtomicU8,
}

/// Something that a server withholds, and that dlock can do without.
#[derive(Clone, Copy)]
enum Gap {
    Info = 1,
    Wait = 2,
    PubSub = 4,
}

#[async_trait]
impl Backend for Redis {
    fn profile(&self) -> Profile {
        // A value or a hand-over that only a minority of Redlock's servers had would count on some later
        // requests and not on others.
        let has_one_primary_for_a_key = !matches!(self.topology, Topology::Redlock { .. });
        Profile {
            keeps_values: has_one_primary_for_a_key,
            hands_over: has_one_primary_for_a_key,
            // Redlock asks each server from a task of its own.
            runs_anywhere: has_one_primary_for_a_key,
            ..Profile::new(512, 4)
        }
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        let steps = self.steps_for(batch);
        let tickets = &steps[steps.len() - batch.acquires.len()..];
        let ticket = tickets
            .iter()
            .map(|step| step.task.ticket)
            .max()
            .unwrap_or(0);
        let deployment = self.deployment().await?;
        let answers = match steps.iter().any(|step| self.refuse(step).is_some()) {
            true => {
                Box::pin(run_unless_refused(
                    &steps,
                    |step| self.refuse(step),
                    |steps| deployment.run(steps),
                ))
                .await?
            }
            false => deployment.run(steps).await?,
        };
        Ok(self.replies_to(batch, answers, ticket))
    }

    async fn confirm(&self, epoch: Epoch) -> Result<Confirmation, StoreError> {
        self.deployment().await?.confirm(epoch).await
    }

    async fn kept_value(&self, key: &str) -> Result<Option<Arc<str>>, StoreError> {
        self.deployment().await?.kept_value(key).await
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError> {
        self.deployment().await?.inspect(key).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.deployment().await?.list(prefix, cursor).await
    }

    async fn force_unlock(&self, key: &str, how: &ForceUnlock) -> Result<Forced, StoreError> {
        let mut step = Step::about(Action::Force, key.into());
        step.task.detail = Detail::Force(how.target.clone());
        if !how.immediate {
            step.task.duration = self.shared.config.grace;
        }
        self.deployment().await?.force_unlock(step).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.deployment().await?.ping().await
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        let mut findings = self.deployment().await?.check().await?;
        let grace = self.shared.config.grace;
        findings.push(match grace.is_zero() {
            true => Finding::weakness(
                "no-grace",
                "A server that loses its data grants a key at once, while its holder runs on; remove \
                 grace=0s from the URL.",
            ),
            false => Finding::guarantee(
                "grace",
                format!(
                    "A server that may have lost data grants nothing for {}, by when every holder \
                     that it forgot has stopped.",
                    humantime::format_duration(grace)
                ),
            ),
        });
        findings.push(match self.shared.config.layout {
            Layout::String => Finding::guarantee(
                "fences-rise",
                "Fences keep rising after a loss of data, unless the server's clock goes back.",
            ),
            Layout::Redisson => Finding::weakness(
                "fences-restart",
                "After a loss of data, Redisson's own fences start again until dlock has granted the \
                 key; use the default layout for locks that Java does not share.",
            ),
        });
        Ok(findings)
    }

    async fn close(&self) {
        if let Some(deployment) = self.deployment.get() {
            deployment.close().await;
        }
    }
}

impl Redis {
    async fn deployment(&self) -> Result<&Deployment, StoreError> {
        if let Some(deployment) = self.deployment.get() {
            return Ok(deployment);
        }
        let asked = Instant::now();
        let mut failure = self.connecting.lock().await;
        match (self.deployment.get(), &*failure) {
            (Some(deployment), _) => return Ok(deployment),
            (None, Some((at, error))) if asked < *at => return Err(error.clone()),
            (None, _) => {}
        }
        let connected = Box::pin(Deployment::connect(&self.shared, &self.topology)).await;
        let deployment =
            connected.inspect_err(|error| *failure = Some((Instant::now(), error.clone())))?;
        Ok(self.deployment.get_or_init(|| deployment))
    }

    fn refuse(&self, step: &Step) -> Option<StoreError> {
        let is_redisson = self.shared.config.layout == Layout::Redisson;
        (is_redisson && step.task.mode != Mode::Exclusive)
            .then(|| StoreError::unsupported("layout=redisson has no read locks or semaphores"))
    }

    fn steps_for(&self, batch: &Batch) -> Vec<Step> {
        let mut waiting = locked(&self.waiting);
        let mut steps = Vec::with_capacity(batch.len());
        for release in &batch.releases {
            if !waiting.is_empty() {
                waiting.remove(&release.owner);
            }
            let (key, terms) = (&release.key, &release.terms);
            let mut step = Step::new(Action::Release, key, release.owner, terms, release.keep);
            if !release.keep.is_zero() {
                step.task.detail = Detail::Keep(release.keep_as.clone());
            }
            steps.push(step);
        }
        for renewal in &batch.renewals {
            let (key, terms) = (&renewal.key, &renewal.terms);
            let duration = match terms.renew {
                true => terms.lease.max(renewal.keep),
                false => renewal.keep,
            };
            steps.push(Step::new(
                Action::Renew,
                key,
                renewal.owner,
                terms,
                duration,
            ));
        }
        // Independent servers see requests in different orders, so their queues are sorted by time.
        let new_ticket = match self.topology {
            Topology::Redlock { .. } => deployment::wall_clock_micros(),
            _ => 0,
        };
        for Acquire {
            key,
            owner,
            terms,
            wait,
        } in &batch.acquires
        {
            let (action, ticket) = match waiting.get(owner) {
                Some(ticket) => (Action::Retry, *ticket),
                None if *wait => (Action::Wait, new_ticket),
                None => (Action::Try, 0),
            };
            let mut step = Step::new(action, key, *owner, terms, terms.lease);
            step.task.detail = match terms.replaces {
                Some(holder) => Detail::Replaces(holder),
                None if terms.once => Detail::Once,
                None => Detail::None,
            };
            step.task.ticket = ticket;
            steps.push(step);
        }
        shrink_if_sparse(&mut waiting);
        steps
    }

    /// `ticket` is that of the owners that have just begun to wait.
    fn replies_to(&self, batch: &Batch, answers: Vec<Answer>, ticket: u64) -> Replies {
        let mut answers = answers.into_iter();
        let releases = answers.by_ref().take(batch.releases.len());
        let releases = releases.map(|answer| match answer.outcome {
            StepOutcome::Done => Ok(Released::Freed),
            StepOutcome::Missing => Ok(Released::Absent),
            other => Err(other.into_error()),
        });
        let releases = releases.collect();
        let renewals = batch.renewals.iter().zip(answers.by_ref());
        let renewals = renewals.map(|(renewal, answer)| match answer.outcome {
            StepOutcome::Done => Ok(Renewed::held(renewal.terms.lease, answer.confirmation)),
            StepOutcome::Missing => Ok(Renewed::Gone),
            other => Err(other.into_error()),
        });
        let renewals = renewals.collect();
        let mut waiting = locked(&self.waiting);
        let acquires = batch.acquires.iter().zip(answers);
        let acquires = acquires.map(|(acquire, answer)| {
            let acquired = match answer.outcome {
                StepOutcome::Granted(fences) => Acquired::Granted(
                    Grant::new(fences.first, acquire.terms.lease)
                        .with_spare_fences(fences.spares)
                        .with_confirmation(answer.confirmation),
                ),
                StepOutcome::Busy(refusal) => Acquired::Busy {
                    holder: refusal.holder,
                    retry_in: refusal.retry_in,
                    free_in: refusal.free_in,
                },
                StepOutcome::InGrace(retry_in) => Acquired::InGrace { retry_in },
                StepOutcome::Kept(value) => Acquired::Done(value),
                StepOutcome::Missing if acquire.terms.replaces.is_some() => Acquired::Gone,
                other => return Err(other.into_error()),
            };
            if acquire.wait && matches!(acquired, Acquired::Busy { .. }) {
                waiting.entry(acquire.owner).or_insert(ticket);
            } else if !waiting.is_empty() {
                waiting.remove(&acquire.owner);
            }
            Ok(acquired)
        });
        Replies {
            releases,
            renewals,
            acquires: acquires.collect(),
        }
    }
}

impl Shared {
    fn warn_once(&self, gap: Gap) {
        if self.warned.fetch_or(gap as u8, Relaxed) & gap as u8 == 0 {
            crate::observe::store_lacks(gap.describe());
        }
    }

    fn has_warned(&self, gap: Gap) -> bool {
        self.warned.load(Relaxed) & gap as u8 != 0
    }
}

impl Gap {
    fn code(self) -> &'static str {
        match self {
            Self::Info => "no-info",
            Self::Wait => "no-wait",
            Self::PubSub => "no-pubsub",
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Info => {
                "Redis refuses INFO, so dlock cannot see replicas that come and go, or tell every \
                 restart; allow INFO, or set `replicas` in the URL."
            }
            Self::Wait => {
                "Redis refuses WAIT, so a failover can end a hold that its replicas lack; allow WAIT."
            }
            Self::PubSub => {
                "Redis refuses pub/sub, so waiters poll; allow PUBLISH and SUBSCRIBE on the \
                 channels under the prefix."
            }
        }
    }
}

/// Gives back the memory of a burst.
fn shrink_if_sparse(map: &mut HashMap<Owner, u64>) {
    if map.capacity() > 4096.max(8 * map.len()) {
        map.shrink_to(2 * map.len());
    }
}

//! Plays a script on one store, and puts each reply into words that do not depend on the store.

use std::sync::Arc;
use std::time::Duration;

use super::script::{Difference, Keep, Script, Step};
use crate::backend::{
    Acquire, Acquired, Backend, Batch, ForceTarget, ForceUnlock, KeepAs, Key, Owner, Profile,
    Release, Renewal, Renewed, StoreError, Terms,
};
use crate::conformance::store::Store;
use crate::info::Mode;

/// Longer than any script takes.
const LONG: Duration = Duration::from_secs(20);

const CLIENTS: usize = 3;

/// The backends of three clients of one store, with no registry above them.
pub struct Clients(Vec<(u64, Arc<dyn Backend>)>);

impl Clients {
    /// Returns once each has been granted a key, so the store's grace period is over.
    pub async fn open(store: &Store) -> Self {
        let ids = (0..CLIENTS).map(|_| fastrand::u64(..));
        let clients = ids.map(|id| (id, store.open(id)));
        let clients = Self(clients.collect());
        for (id, backend) in &clients.0 {
            let (key, owner) = (new_key(), Owner::new(*id, 0));
            let terms = Arc::new(Terms::new(Mode::Exclusive, LONG));
            let acquire = Acquire::new(key.clone(), owner, terms.clone(), false);
            let batch = Batch::new(vec![], vec![], vec![acquire]);
            let warm_up =
                async {
                    while !backend.execute(&batch).await.is_ok_and(|replies| {
                        matches!(replies.acquires[..], [Ok(Acquired::Granted(_))])
                    }) {
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                };
            let granted = tokio::time::timeout(3 * LONG, warm_up).await;
            granted.expect("the store grants a free key");
            let release = Release::new(key, owner, terms, Duration::ZERO);
            let _ = backend
                .execute(&Batch::new(vec![release], vec![], vec![]))
                .await;
        }
        clients
    }

    pub fn profile(&self) -> Profile {
        self.0[0].1.profile()
    }
}

/// What an actor has been told.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    New,
    Refused,
    Granted,
    Released {
        keep: Keep,
        was_granted: bool,
    },
    /// It got a value, or its hold was taken away. All that is left is to release.
    Finished {
        was_granted: bool,
    },
}

pub struct Player<'a> {
    clients: &'a Clients,
    script: &'a Script,
    differences: &'a [Difference],
    key: Key,
    first_serial: u64,
    phases: Vec<Phase>,
    /// Those that were refused, in that order.
    refused: Vec<usize>,
    /// The last fence of an exclusive grant, its spare ones included.
    last_fence: u64,
}

impl<'a> Player<'a> {
    pub fn new(clients: &'a Clients, script: &'a Script, differences: &'a [Difference]) -> Self {
        Self {
            clients,
            script,
            differences,
            key: new_key(),
            first_serial: fastrand::u64(1..1 << 60),
            phases: vec![Phase::New; script.actors.len()],
            refused: Vec::new(),
            last_fence: 0,
        }
    }

    /// Whether a client that keeps the contract could take this step now.
    pub fn may_take(&self, step: Step) -> bool {
        match step {
            Step::Acquire(actor) => {
                let from = self.script.actors[actor].replaces;
                let has_token = from.is_none_or(|from| self.was_granted(from));
                has_token
                    && matches!(
                        self.phases[actor],
                        Phase::New | Phase::Refused | Phase::Granted
                    )
            }
            Step::Renew(actor) => self.was_granted(actor),
            Step::Release(actor, keep) => match self.phases[actor] {
                Phase::New => false,
                Phase::Released { keep: first, .. } => keep == first,
                _ => keep == Keep::Nothing || self.was_granted(actor),
            },
            _ => true,
        }
    }

    /// The actors in the queue, from its front.
    pub fn waiters(&self) -> Vec<usize> {
        let is_waiting = |&actor: &usize| {
            self.script.actors[actor].waits && self.phases[actor] == Phase::Refused
        };
        self.refused.iter().copied().filter(is_waiting).collect()
    }

    pub async fn take(&mut self, step: Step) -> String {
        let reply = match step {
            Step::Acquire(actor) => self.acquire(actor).await,
            Step::Renew(actor) => self.renew(actor).await,
            Step::Release(actor, keep) => self.release(actor, keep).await,
            Step::ForceAll => self.force(ForceTarget::All).await,
            Step::ForceHolder(actor) => self.force_holder(actor).await,
            Step::ForgetValue => self.force(ForceTarget::Value).await,
            Step::ReadValue => {
                let value = self.backend(0).kept_value(&self.key).await;
                value.map(|value| format!("{value:?}"))
            }
            Step::Inspect => self.inspect().await,
        };
        reply.unwrap_or_else(|error| format!("{:?}", error.kind()))
    }

    pub async fn clean_up(&mut self) {
        for actor in 0..self.phases.len() {
            if !matches!(self.phases[actor], Phase::New | Phase::Released { .. }) {
                let _ = self.release(actor, Keep::Nothing).await;
            }
        }
    }

    async fn acquire(&mut self, actor: usize) -> Result<String, StoreError> {
        let (mode, waits) = (
            self.script.actors[actor].mode,
            self.script.actors[actor].waits,
        );
        let acquire = Acquire::new(
            self.key.clone(),
            self.owner(actor),
            self.terms(actor),
            waits,
        );
        let batch = Batch::new(vec![], vec![], vec![acquire]);
        let was_granted = self.was_granted(actor);
        self.phases[actor] = Phase::Finished { was_granted };
        let reply = self
            .backend(actor)
            .execute(&batch)
            .await?
            .acquires
            .remove(0);
        if reply.is_err() {
            // So does the registry, since an error says nothing of what is left in the store.
            self.release(actor, Keep::Nothing).await?;
        }
        Ok(match reply? {
            Acquired::Granted(grant) => {
                self.phases[actor] = Phase::Granted;
                let is_exclusive = mode == Mode::Exclusive;
                // A repeat may get the same fence again.
                let rose = was_granted || grant.fence >= self.last_fence + u64::from(is_exclusive);
                if is_exclusive {
                    self.last_fence = grant.fence + u64::from(grant.spare_fences);
                }
                if rose {
                    "granted"
                } else {
                    "granted, with an old fence"
                }
                .into()
            }
            Acquired::Busy { free_in, .. } => {
                self.phases[actor] = Phase::Refused;
                if !self.refused.contains(&actor) {
                    self.refused.push(actor);
                }
                let is_told = free_in.is_some() && !self.may_tell_of_a_value();
                // Stores differ in whether they count on the waiters ahead to take the key.
                let is_first = self.waiters().first().is_none_or(|&first| first == actor);
                if is_told && is_first {
                    "busy for a known time"
                } else {
                    "busy"
                }
                .into()
            }
            other => format!("{other:?}"),
        })
    }

    async fn renew(&mut self, actor: usize) -> Result<String, StoreError> {
        let terms = self.terms(actor);
        let renewal = Renewal::new(
            self.key.clone(),
            self.owner(actor),
            terms.clone(),
            terms.min_hold,
        );
        let batch = Batch::new(vec![], vec![renewal], vec![]);
        let reply = self
            .backend(actor)
            .execute(&batch)
            .await?
            .renewals
            .remove(0)?;
        Ok(if reply == Renewed::Gone {
            "gone"
        } else {
            "held"
        }
        .into())
    }

    async fn release(&mut self, actor: usize, keep: Keep) -> Result<String, StoreError> {
        let mut release =
            Release::new(self.key.clone(), self.owner(actor), self.terms(actor), LONG);
        match keep {
            Keep::Nothing => release.keep = Duration::ZERO,
            Keep::MinHold => {}
            Keep::Delay => release.keep_as = KeepAs::Delay,
            Keep::Value => release.keep_as = KeepAs::Value(format!("value {actor}").into()),
        }
        let was_granted = self.was_granted(actor);
        self.phases[actor] = Phase::Released { keep, was_granted };
        let batch = Batch::new(vec![release], vec![], vec![]);
        let reply = self
            .backend(actor)
            .execute(&batch)
            .await?
            .releases
            .remove(0)?;
        // Only a holder has a use for the reply.
        Ok(if was_granted {
            format!("{reply:?}")
        } else {
            "withdrawn".into()
        })
    }

    async fn force_holder(&mut self, actor: usize) -> Result<String, StoreError> {
        let holders = self.backend(0).inspect(&self.key).await?.holders;
        let note = self.terms(actor).note.as_deref().map(String::from);
        let holder = holders.into_iter().find(|holder| holder.note == note);
        match holder.and_then(|holder| holder.id) {
            Some(id) => self.force(ForceTarget::Holder(id)).await,
            None => Ok("not a holder".into()),
        }
    }

    async fn force(&mut self, target: ForceTarget) -> Result<String, StoreError> {
        // A grace period would make the script depend on time.
        let immediate = true;
        let how = ForceUnlock { target, immediate };
        let forced = self.backend(0).force_unlock(&self.key, &how).await?;
        // Whether an evicted owner that asks again goes to the back of the queue is left to the store.
        for phase in self
            .phases
            .iter_mut()
            .filter(|phase| **phase == Phase::Granted)
        {
            *phase = Phase::Finished { was_granted: true };
        }
        Ok(format!("removed: {}", forced.removed))
    }

    async fn inspect(&self) -> Result<String, StoreError> {
        let lock = self.backend(0).inspect(&self.key).await?;
        let holders = lock.holders.iter();
        let mut holders =
            Vec::from_iter(holders.map(|it| format!("{:?}", (&it.note, it.mode, it.state))));
        holders.sort();
        Ok(format!(
            "[{}] and {} waiting",
            holders.join(", "),
            lock.waiters
        ))
    }

    fn may_tell_of_a_value(&self) -> bool {
        let kept_one = |phase: &Phase| {
            matches!(
                phase,
                Phase::Released {
                    keep: Keep::Value,
                    ..
                }
            )
        };
        self.differences.contains(&Difference::TellsEndOfValues) && self.phases.iter().any(kept_one)
    }

    fn was_granted(&self, actor: usize) -> bool {
        match self.phases[actor] {
            Phase::New | Phase::Refused => false,
            Phase::Granted => true,
            Phase::Released { was_granted, .. } | Phase::Finished { was_granted } => was_granted,
        }
    }

    fn backend(&self, actor: usize) -> &'a dyn Backend {
        &*self.clients.0[actor % CLIENTS].1
    }

    fn owner(&self, actor: usize) -> Owner {
        Owner::new(
            self.clients.0[actor % CLIENTS].0,
            self.first_serial + actor as u64,
        )
    }

    fn terms(&self, index: usize) -> Arc<Terms> {
        let actor = self.script.actors[index];
        Arc::new(Terms {
            renew: actor.renews,
            min_hold: if actor.has_min_hold {
                2 * LONG
            } else {
                Duration::ZERO
            },
            note: Some(index.to_string().into()),
            once: actor.once,
            replaces: actor.replaces.map(|from| self.owner(from)),
            ..Terms::new(actor.mode, LONG)
        })
    }
}

fn new_key() -> Key {
    format!("differential:{:016x}", fastrand::u64(..)).into()
}

//! This client's holders and waiters, and the watches that tell it of changes to their queues.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::OptionFuture;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::entry::EntryId;
use super::mirrors::Mirrors;
use super::record::Record;
use super::sessions::{SessionLoad, SharedSession};
use super::{locked, spawn};
use crate::backend::StoreErrorKind::Unavailable;
use crate::backend::{Context, Key, Owner, StoreError};
use crate::clock::Moment;

/// Most holds are over sooner than this, and so never pay for a watch on their own entry.
const WATCH_DELAY: Duration = Duration::from_millis(100);
const REWATCH_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Contenders {
    context: Context,
    mirrors: Arc<Mirrors>,
    table: Mutex<ContenderTable>,
}

#[derive(Default)]
struct ContenderTable {
    contenders: HashMap<Owner, Contender>,
    /// Holders whose entries are not watched yet. While there are any, a task is about to start their watches.
    unwatched: Vec<Owner>,
}

/// An owner that may have an entry. All others are known to have none.
pub(super) struct Contender {
    key: Key,
    pub session: SharedSession,
    _load: SessionLoad,
    pub stage: ContenderStage,
    /// The requests to add the entry, less those that the store refused.
    pub joins: u32,
    /// Once the entry may have a lease of its own, how long that is known to last.
    pub pinned_until: Option<Moment>,
    pub spare_fences: u32,
    watch: Option<DepartureWatch>,
}

pub(super) enum ContenderStage {
    /// The store has not confirmed the entry.
    Joining,
    Waiting,
    Holding {
        entry: EntryId,
        since: Moment,
        /// The record to store, if the stored one dates from before a wait.
        correction: Option<Box<Record>>,
    },
}

struct DepartureWatch {
    entries: Vec<EntryId>,
    task: AbortOnDropHandle<()>,
}

impl Contender {
    pub fn holds(&self) -> bool {
        matches!(self.stage, ContenderStage::Holding { .. })
    }

    /// `mirrored` tells of the departure at less cost, for as long as it lasts.
    fn watch(
        &mut self,
        entries: Vec<EntryId>,
        or_done: bool,
        mirrored: Option<oneshot::Receiver<()>>,
        tell: impl FnOnce(&str) + Send + 'static,
    ) {
        let same = |watch: &DepartureWatch| watch.entries == entries && !watch.task.is_finished();
        if self.watch.as_ref().is_some_and(same) {
            return;
        }
        let (session, key, watched) = (self.session.clone(), self.key.clone(), entries.clone());
        let task = spawn(async move {
            let has_left = OptionFuture::from(mirrored).await == Some(Ok(()));
            while !has_left && session.departure(&key, &watched, or_done).await.is_err() {
                sleep(REWATCH_PAUSE).await;
            }
            tell(&key);
        });
        self.watch = Some(DepartureWatch { entries, task });
    }
}

impl Contenders {
    pub fn new(context: Context, mirrors: Arc<Mirrors>) -> Self {
        Self {
            context,
            mirrors,
            table: Mutex::default(),
        }
    }

    /// Notes an owner whose first request is about to be sent.
    pub fn add(&self, owner: Owner, key: Key, session: SharedSession) {
        let contender = Contender {
            _load: session.share(&key),
            key,
            session,
            stage: ContenderStage::Joining,
            joins: 1,
            pinned_until: None,
            spare_fences: 0,
            watch: None,
        };
        locked(&self.table).contenders.insert(owner, contender);
    }

    pub fn with<T>(&self, owner: Owner, visit: impl FnOnce(&mut Contender) -> T) -> Option<T> {
        locked(&self.table).contenders.get_mut(&owner).map(visit)
    }

    pub fn remove(&self, owner: Owner) -> Option<Contender> {
        locked(&self.table).contenders.remove(&owner)
    }

    /// Notes that the store refused an acquire of `owner`, which therefore added nothing.
    pub fn refused(&self, owner: Owner) {
        self.with(owner, |contender| {
            if matches!(contender.stage, ContenderStage::Joining) {
                contender.joins = contender.joins.saturating_sub(1);
            }
        });
    }

    /// Forgets `owner`, if the store cannot have its entry.
    pub fn remove_if_never_added(&self, owner: Owner) {
        let never = |contender: &mut Contender| {
            contender.joins == 0 && !contender.session.may_have_added(owner)
        };
        if self.with(owner, never) == Some(true)
            && let Some(contender) = self.remove(owner)
        {
            contender.session.forget(&contender.key, owner);
        }
    }

    /// What to report for a release that failed. Only `Unavailable` is sure to be followed by a repeat,
    /// and an entry that is left behind would block its key for as long as the shared session lives.
    pub fn release_error(&self, owner: Owner, error: StoreError) -> StoreError {
        let remains = locked(&self.table).contenders.contains_key(&owner);
        match remains && error.kind() != Unavailable {
            true => StoreError::with_source(Unavailable, error.to_string(), error),
            false => error,
        }
    }

    /// Has `owner` ask again when one of `blockers` leaves, or with `or_done` has a kept value.
    pub fn wait(&self, owner: Owner, blockers: Vec<EntryId>, or_done: bool) {
        let context = self.context.clone();
        self.with(owner, |contender| {
            contender.stage = ContenderStage::Waiting;
            contender.watch(blockers, or_done, None, move |key| context.wake(key));
        });
    }

    /// Notes a grant. `record` is made only if the owner has waited.
    pub fn hold(self: &Arc<Self>, owner: Owner, entry: EntryId, record: impl FnOnce() -> Record) {
        let mut table = locked(&self.table);
        let Some(contender) = table
            .contenders
            .get_mut(&owner)
            .filter(|contender| !contender.holds())
        else {
            return;
        };
        let correction =
            matches!(contender.stage, ContenderStage::Waiting).then(|| Box::new(record()));
        contender.stage = ContenderStage::Holding {
            entry,
            since: Moment::now(),
            correction,
        };
        contender.watch = None;
        table.unwatched.push(owner);
        if table.unwatched.len() == 1 {
            tokio::spawn(self.clone().watch_new_holds());
        }
    }

    /// Tells the owners whose entries go with `session`.
    pub fn orphan(&self, session: &SharedSession) {
        let mut orphans = Vec::new();
        for (&owner, contender) in &mut locked(&self.table).contenders {
            let outlives_it = contender.holds() && contender.pinned_until.is_some();
            if Arc::ptr_eq(&contender.session, session) && !outlives_it {
                contender.watch = None;
                orphans.push((contender.key.clone(), owner));
            }
        }
        for (key, owner) in orphans {
            self.context.lost(&key, owner);
        }
    }

    async fn watch_new_holds(self: Arc<Self>) {
        sleep(WATCH_DELAY).await;
        let mut table = locked(&self.table);
        for owner in std::mem::take(&mut table.unwatched) {
            let Some(contender) = table.contenders.get_mut(&owner) else {
                continue;
            };
            let ContenderStage::Holding {
                entry, correction, ..
            } = &mut contender.stage
            else {
                continue;
            };
            let (entry, context) = (entry.clone(), self.context.clone());
            if let Some(record) = correction.take() {
                let (session, key, entry) = (
                    contender.session.clone(),
                    contender.key.clone(),
                    entry.clone(),
                );
                // If this fails, the hold only looks older than it is.
                tokio::spawn(async move { session.rewrite(&key, &entry, &record).await });
            }
            let mirrored = self.mirrors.departure(&contender.key, &entry);
            contender.watch(vec![entry], false, mirrored, move |key| {
                context.lost(key, owner)
            });
        }
    }
}

//! This client's entries, and the watches that tell it of changes to their queues.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::sleep;

use super::entry::{EntryId, Record};
use super::sessions::{Kept, Share};
use super::{Task, locked};
use crate::backend::StoreErrorKind::Unavailable;
use crate::backend::{Context, Key, Owner, StoreError};
use crate::clock::Moment;

/// Most holds are over sooner than this, and so never pay for a watch on their own entry.
const SETTLING_TIME: Duration = Duration::from_millis(100);
const REWATCH_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Places {
    context: Context,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    places: HashMap<Owner, Place>,
    /// Holders whose entries are not watched yet. While there are any, a task is due to see to them.
    unsettled: Vec<Owner>,
}

/// An owner that may have an entry. All others are known to have none.
pub(super) struct Place {
    key: Key,
    pub session: Arc<Kept>,
    _share: Share,
    pub stage: Stage,
    /// The requests to add the entry, less those that the store refused.
    pub joins: u32,
    /// Once the entry may have a lease of its own, how long that is known to last.
    pub pinned_until: Option<Moment>,
    watch: Option<Watch>,
}

pub(super) enum Stage {
    /// The store has not confirmed the entry.
    Joining,
    Waiting,
    Holding {
        entry: EntryId,
        /// The record to store, if the stored one dates from before a wait.
        correction: Option<Box<Record>>,
    },
}

struct Watch {
    entries: Vec<EntryId>,
    task: Task,
}

impl Place {
    pub fn holds(&self) -> bool {
        matches!(self.stage, Stage::Holding { .. })
    }

    fn watch(&mut self, entries: Vec<EntryId>, tell: impl FnOnce(&str) + Send + 'static) {
        let same = |watch: &Watch| watch.entries == entries && watch.task.is_running();
        if self.watch.as_ref().is_some_and(same) {
            return;
        }
        let (session, key, watched) = (self.session.clone(), self.key.clone(), entries.clone());
        let task = Task::spawn(async move {
            while session.departure(&key, &watched).await.is_err() {
                sleep(REWATCH_PAUSE).await;
            }
            tell(&key);
        });
        self.watch = Some(Watch { entries, task });
    }
}

impl Places {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            table: Mutex::default(),
        }
    }

    /// Notes an owner whose first request is about to be sent.
    pub fn add(&self, owner: Owner, key: Key, session: Arc<Kept>) {
        let place = Place {
            _share: session.share(&key),
            key,
            session,
            stage: Stage::Joining,
            joins: 1,
            pinned_until: None,
            watch: None,
        };
        locked(&self.table).places.insert(owner, place);
    }

    pub fn with<T>(&self, owner: Owner, visit: impl FnOnce(&mut Place) -> T) -> Option<T> {
        locked(&self.table).places.get_mut(&owner).map(visit)
    }

    pub fn remove(&self, owner: Owner) -> Option<Place> {
        locked(&self.table).places.remove(&owner)
    }

    /// Notes that the store refused an acquire of `owner`, which therefore added nothing.
    pub fn refused(&self, owner: Owner) {
        self.with(owner, |place| {
            if matches!(place.stage, Stage::Joining) {
                place.joins = place.joins.saturating_sub(1);
            }
        });
    }

    /// Forgets `owner`, if the store cannot have its entry.
    pub fn remove_if_never_added(&self, owner: Owner) {
        let never = |place: &mut Place| place.joins == 0 && !place.session.may_have_added(owner);
        if self.with(owner, never) == Some(true) {
            self.remove(owner);
        }
    }

    /// What to report for a release that failed. Only `Unavailable` is sure to be followed by a repeat,
    /// and an entry that is left behind would block its key for as long as the shared session lives.
    pub fn release_error(&self, owner: Owner, error: StoreError) -> StoreError {
        let remains = locked(&self.table).places.contains_key(&owner);
        match remains && error.kind() != Unavailable {
            true => StoreError::with_source(Unavailable, error.to_string(), error),
            false => error,
        }
    }

    /// Has `owner` ask again when one of `blockers` leaves.
    pub fn wait(&self, owner: Owner, blockers: Vec<EntryId>) {
        let context = self.context.clone();
        self.with(owner, |place| {
            place.stage = Stage::Waiting;
            place.watch(blockers, move |key| context.wake(key));
        });
    }

    /// Notes a grant. `record` is made only if the owner has waited.
    pub fn hold(self: &Arc<Self>, owner: Owner, entry: EntryId, record: impl FnOnce() -> Record) {
        let mut table = locked(&self.table);
        let Some(place) = table.places.get_mut(&owner).filter(|place| !place.holds()) else {
            return;
        };
        let correction = matches!(place.stage, Stage::Waiting).then(|| Box::new(record()));
        place.stage = Stage::Holding { entry, correction };
        place.watch = None;
        table.unsettled.push(owner);
        if table.unsettled.len() == 1 {
            tokio::spawn(self.clone().settle());
        }
    }

    /// Tells the owners whose entries go with `session`.
    pub fn orphan(&self, session: &Arc<Kept>) {
        let mut orphans = Vec::new();
        for (&owner, place) in &mut locked(&self.table).places {
            let outlives_it = place.holds() && place.pinned_until.is_some();
            if Arc::ptr_eq(&place.session, session) && !outlives_it {
                place.watch = None;
                orphans.push((place.key.clone(), owner));
            }
        }
        for (key, owner) in orphans {
            self.context.lost(&key, owner);
        }
    }

    async fn settle(self: Arc<Self>) {
        sleep(SETTLING_TIME).await;
        let mut table = locked(&self.table);
        for owner in std::mem::take(&mut table.unsettled) {
            let Some(place) = table.places.get_mut(&owner) else {
                continue;
            };
            let Stage::Holding { entry, correction } = &mut place.stage else {
                continue;
            };
            let (entry, context) = (entry.clone(), self.context.clone());
            if let Some(record) = correction.take() {
                let (session, key, entry) =
                    (place.session.clone(), place.key.clone(), entry.clone());
                // If this fails, the hold only looks older than it is.
                tokio::spawn(async move { session.rewrite(&key, &entry, &record).await });
            }
            place.watch(vec![entry], move |key| context.lost(key, owner));
        }
    }
}

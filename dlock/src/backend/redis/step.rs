//! What one server is asked to do to one lock, and what it answers.

use std::sync::Arc;
use std::time::Duration;

use super::config::Address;
use crate::backend::{Confirmation, ForceTarget, Forced, KeepAs, Key, Owner, StoreError, Terms};
use crate::{Holder, Mode, Process};

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub key: Key,
    pub owner: Owner,
    pub task: Task,
}

/// All of a step but its key and owner. Neighbours with equal tasks share one description.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Task {
    pub action: Action,
    pub mode: Mode,
    /// How long the hold is to last from now. Zero leaves a renewed hold as it is. For [`Action::Force`], how
    /// long a live holder's place stays taken.
    pub duration: Duration,
    /// The minimum hold that a renewal will ask for.
    pub min_hold: Duration,
    /// The fence that [`Action::Stamp`], [`Action::Refill`] and [`Action::Yield`] refer to.
    pub fence: u64,
    /// Orders the queue. Zero joins at the end.
    pub ticket: u64,
    pub value: Option<Arc<str>>,
    pub note: Option<Arc<str>>,
    pub detail: Detail,
}

/// What only some actions are told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Detail {
    None,
    /// A kept value answers this acquire.
    Once,
    /// This acquire takes that holder's place.
    Replaces(Owner),
    /// Why the key stays taken after this release.
    Keep(KeepAs),
    Force(ForceTarget),
}

/// The functions of `script/actions.lua`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Release,
    Renew,
    /// Acquires, or leaves nothing.
    Try,
    /// Acquires, or joins the queue.
    Wait,
    /// As `Wait`, for an owner that is in the queue.
    Retry,
    Force,
    Inspect,
    /// Reads a kept value.
    Read,
    Stamp,
    Refill,
    Yield,
}

#[derive(Clone, Debug)]
pub(super) enum StepOutcome {
    Done,
    /// There was no such hold.
    Missing,
    Granted(Fences),
    Busy(Refusal),
    /// The key could be granted, but for the server's grace period, of which so much is left.
    InGrace(Duration),
    /// The key has this kept value.
    Kept(Arc<str>),
    Forced(Forced),
    State(Box<LockState>),
    /// The key's slot is on another node of the cluster.
    Moved,
    /// The key's slot is on its way to this node of the cluster, and the key is not here.
    Migrating(Box<Address>),
    /// The script could not finish this step.
    Aborted(StoreError),
    Failed(StoreError),
}

/// A deployment's answer to a step.
#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub outcome: StepOutcome,
    /// The epoch in which a grant or a renewal was made.
    pub confirmation: Option<Confirmation>,
}

impl From<StepOutcome> for Answer {
    fn from(outcome: StepOutcome) -> Self {
        Self {
            outcome,
            confirmation: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fences {
    pub first: u64,
    pub spares: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub holder: Option<Process>,
    /// The owner of that hold, if dlock wrote it.
    pub owner: Option<Owner>,
    pub retry_in: Duration,
    pub free_in: Option<Duration>,
    /// Another library holds the key.
    pub foreign: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct LockState {
    /// Another library's hold has no owner.
    pub holds: Vec<(Option<Owner>, Holder)>,
    pub waiters: usize,
}

impl Step {
    pub fn new(action: Action, key: &Key, owner: Owner, terms: &Terms, duration: Duration) -> Self {
        let mut step = Self::about(action, key.clone());
        step.owner = owner;
        step.task.mode = terms.mode;
        step.task.duration = duration;
        if action != Action::Release {
            step.task.min_hold = terms.min_hold;
            step.task.value.clone_from(&terms.value);
            step.task.note.clone_from(&terms.note);
        }
        step
    }

    /// A step on behalf of no owner.
    pub fn about(action: Action, key: Key) -> Self {
        Self {
            key,
            owner: Owner::from_u128(0),
            task: Task {
                action,
                mode: Mode::Exclusive,
                duration: Duration::ZERO,
                min_hold: Duration::ZERO,
                fence: 0,
                ticket: 0,
                value: None,
                note: None,
                detail: Detail::None,
            },
        }
    }

    /// Another action on the same hold.
    pub fn follow_up(&self, action: Action, fence: u64) -> Self {
        let mut step = self.clone();
        step.task.action = action;
        step.task.fence = fence;
        step
    }
}

impl Action {
    pub fn acquires(self) -> bool {
        matches!(self, Self::Try | Self::Wait | Self::Retry)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Renew => "renew",
            Self::Try => "try",
            Self::Wait => "wait",
            Self::Retry => "retry",
            Self::Force => "force",
            Self::Inspect => "inspect",
            Self::Read => "read",
            Self::Stamp => "stamp",
            Self::Refill => "refill",
            Self::Yield => "yield",
        }
    }
}

impl StepOutcome {
    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::Moved | Self::Migrating(_) | Self::Aborted(_) | Self::Failed(_)
        )
    }

    /// The error for an outcome that is not one of those its step can have.
    pub fn into_error(self) -> StoreError {
        match self {
            Self::Aborted(error) | Self::Failed(error) => error,
            Self::Moved | Self::Migrating(_) => {
                StoreError::unavailable("the key's slot is moving to another node of the cluster")
            }
            _ => super::errors::unexpected_reply(),
        }
    }
}

/// Has `run` perform the steps that `refuse` has no error for, and gives every step its outcome.
pub(super) async fn run_unless_refused<T, F>(
    steps: &[Step],
    refuse: impl Fn(&Step) -> Option<StoreError>,
    run: impl FnOnce(Vec<Step>) -> F,
) -> Result<Vec<T>, StoreError>
where
    T: From<StepOutcome>,
    F: Future<Output = Result<Vec<T>, StoreError>>,
{
    let refusals: Vec<_> = steps.iter().map(refuse).collect();
    let allowed = steps.iter().zip(&refusals).filter(|(_, no)| no.is_none());
    let allowed: Vec<_> = allowed.map(|(step, _)| step.clone()).collect();
    let mut outcomes = match allowed.is_empty() {
        true => Vec::new().into_iter(),
        false => run(allowed).await?.into_iter(),
    };
    let merge = |refusal: Option<_>| {
        refusal
            .map(|error| StepOutcome::Failed(error).into())
            .or_else(|| outcomes.next())
    };
    Ok(refusals.into_iter().filter_map(merge).collect())
}

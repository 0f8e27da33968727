//! What the servers' answers to one step add up to.

use std::time::Duration;

use crate::backend::redis::deployment::most_telling;
use crate::backend::redis::step::{Action, Fences, LockState, Refusal, StepOutcome};
use crate::backend::{Forced, Owner, StoreError, StoreErrorKind};

/// One server's answer to a list of steps.
pub(super) struct Ballot {
    pub server: usize,
    pub outcomes: Result<Vec<StepOutcome>, StoreError>,
    /// It started less than the longest lease ago, and may have forgotten a hold.
    pub is_young: bool,
    /// The id of the epoch in which it answered.
    pub epoch: Option<u64>,
}

/// How much longer the missing answers are worth waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Patience {
    /// They cannot change the verdict.
    None,
    /// They could improve it, but it is safe as it stands.
    Brief,
    /// There is no verdict without them, and the outcome means nothing.
    Full,
}

/// What a try does before it asks again, when neither it nor any one rival has won.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Split {
    /// It keeps its votes.
    Lead,
    /// It gives them back.
    GiveWay,
}

pub(super) struct Tally<'a> {
    pub ballots: &'a [Ballot],
    pub servers: usize,
    pub step: usize,
}

impl Tally<'_> {
    pub fn verdict(&self, action: Action) -> (StepOutcome, Patience) {
        let yes = self.count(is_yes);
        let no =
            self.count(|outcome| matches!(outcome, StepOutcome::Missing | StepOutcome::Busy(_)));
        let is_hopeless = no > self.servers - self.majority();
        let has_quorum = self.count(|outcome| !outcome.is_failure()) >= self.majority();
        match action {
            Action::Try | Action::Wait | Action::Retry => match self.grant() {
                Some(fences) => (StepOutcome::Granted(fences), Patience::None),
                None if !is_hopeless && has_quorum && !self.grace_left().is_zero() => {
                    (StepOutcome::InGrace(self.grace_left()), Patience::Brief)
                }
                // The missing answers tell a holder from a split vote.
                None if is_hopeless && action == Action::Try && !self.is_taken() => {
                    (self.refusal(), Patience::Brief)
                }
                None if is_hopeless => (self.refusal(), Patience::None),
                None if no > 0 && has_quorum => (self.refusal(), Patience::Brief),
                None => self.undecided(),
            },
            Action::Inspect if has_quorum => {
                (StepOutcome::State(self.state().into()), Patience::Brief)
            }
            Action::Force if has_quorum => (StepOutcome::Forced(self.forced()), Patience::Brief),
            // While servers are young, the next owner needs every one of them to be free.
            Action::Release
                if yes >= self.majority() && self.ballots.iter().any(|b| b.is_young) =>
            {
                (StepOutcome::Done, Patience::Brief)
            }
            Action::Stamp if self.is_quorum(is_yes) => (StepOutcome::Done, Patience::None),
            Action::Stamp if !is_hopeless => self.undecided(),
            _ if yes >= self.majority() => (StepOutcome::Done, Patience::None),
            Action::Release if has_quorum && is_hopeless => (StepOutcome::Missing, Patience::Brief),
            Action::Release if has_quorum => (StepOutcome::Done, Patience::Brief),
            _ if is_hopeless => (StepOutcome::Missing, Patience::None),
            _ => self.undecided(),
        }
    }

    /// Whether a quorum granted this very fence, and so has it stored.
    pub fn is_stored(&self, fences: Fences) -> bool {
        let agrees = |outcome: &StepOutcome| matches!(outcome, StepOutcome::Granted(f) if f.first == fences.first);
        self.is_quorum(agrees)
    }

    /// A majority of the servers that have the hold, after a grant or a renewal.
    pub fn holding_majority(&self) -> impl Iterator<Item = &Ballot> {
        let holding = self.answers().filter(|(_, outcome)| is_yes(outcome));
        holding.map(|(ballot, _)| ballot).take(self.majority())
    }

    /// For a refused try: `None` if the key is really busy.
    ///
    /// The contender with a majority leads, or else the one with the lowest id. A try with no vote of its
    /// own is in nobody's way, and leaves the contest to those that have one.
    pub fn split(&self, owner: Owner) -> Option<Split> {
        let votes = self.count(|outcome| matches!(outcome, StepOutcome::Granted(_)));
        if self.is_taken() || (votes == 0 && self.ballots.len() == self.servers) {
            return None;
        }
        let is_lowest = self.refusals().all(|refusal| Some(owner) < refusal.owner);
        Some(match is_lowest || votes >= self.majority() {
            true => Split::Lead,
            false => Split::GiveWay,
        })
    }

    /// Whether a majority refused for the sake of one rival. Waiters and other libraries count as one.
    fn is_taken(&self) -> bool {
        let rivals = self.refusals().map(|refusal| refusal.owner);
        let votes_of = |rival| rivals.clone().filter(|other| *other == rival).count();
        rivals
            .clone()
            .any(|rival| votes_of(rival) >= self.majority())
    }

    fn refusals(&self) -> impl Iterator<Item = &Refusal> + Clone {
        self.answers().filter_map(|(_, outcome)| match outcome {
            StepOutcome::Busy(refusal) => Some(refusal),
            _ => None,
        })
    }

    /// Whether these answers come from a majority that has forgotten nothing, or else from every server.
    ///
    /// A fence needs that as much as a grant does: a rival may still be counting a vote that a young
    /// server gave before its restart, so one of the rival's other servers must have the fence.
    fn is_quorum(&self, is_counted: impl Fn(&StepOutcome) -> bool) -> bool {
        let counted = self.answers().filter(|(_, outcome)| is_counted(outcome));
        let trusted = counted.filter(|(ballot, _)| !ballot.is_young).count();
        trusted >= self.majority() || self.count(is_counted) == self.servers
    }

    fn grant(&self) -> Option<Fences> {
        if !self.is_quorum(is_yes) {
            return None;
        }
        let grants = self.answers().filter_map(|(_, outcome)| match outcome {
            StepOutcome::Granted(fences) => Some(*fences),
            _ => None,
        });
        grants.reduce(|a, b| Fences {
            first: a.first.max(b.first),
            spares: a.spares.min(b.spares),
        })
    }

    fn grace_left(&self) -> Duration {
        let left = self.answers().filter_map(|(_, outcome)| match outcome {
            StepOutcome::InGrace(left) => Some(*left),
            _ => None,
        });
        left.min().unwrap_or_default()
    }

    fn forced(&self) -> Forced {
        let none = Forced::new(false, Duration::ZERO);
        self.answers()
            .fold(none, |all, (_, outcome)| match outcome {
                StepOutcome::Forced(one) => {
                    Forced::new(all.removed || one.removed, all.free_in.max(one.free_in))
                }
                _ => all,
            })
    }

    fn refusal(&self) -> StepOutcome {
        let refusals = self.refusals();
        let holder = refusals.clone().find_map(|refusal| refusal.holder.clone());
        let soonest = refusals.min_by_key(|refusal| refusal.retry_in).cloned();
        soonest.map_or(StepOutcome::Missing, |mut refusal| {
            refusal.holder = holder;
            StepOutcome::Busy(refusal)
        })
    }

    /// The holds that enough servers show to keep anyone else from a majority.
    fn state(&self) -> LockState {
        let states = self.answers().filter_map(|(_, outcome)| match outcome {
            StepOutcome::State(state) => Some(state),
            _ => None,
        });
        let unheard = self.servers - states.clone().count();
        let mut copies: Vec<_> = states.clone().flat_map(|state| &state.holds).collect();
        copies.sort_by_key(|(owner, holder)| (*owner, holder.fence));
        let by_owner = copies.chunk_by(|a, b| a.0 == b.0);
        // If a majority agrees on the fence, the middle copy has it.
        let holds = by_owner
            .filter(|copies| copies.len() + unheard >= self.majority())
            .map(|copies| copies[copies.len() / 2].clone());
        LockState {
            holds: holds.collect(),
            waiters: states.map(|state| state.waiters).max().unwrap_or(0),
        }
    }

    fn undecided(&self) -> (StepOutcome, Patience) {
        if self.ballots.len() < self.servers {
            return (StepOutcome::Missing, Patience::Full);
        }
        let failures = self
            .ballots
            .iter()
            .filter_map(|ballot| match &ballot.outcomes {
                Ok(outcomes) => Some(outcomes[self.step].clone())
                    .filter(StepOutcome::is_failure)
                    .map(StepOutcome::into_error),
                Err(error) => Some(error.clone()),
            });
        let failures: Vec<_> = failures.collect();
        let answered = self.servers - failures.len();
        let mut error = most_telling(failures);
        if error.kind() == StoreErrorKind::Unavailable {
            let needed = match answered >= self.majority() {
                true => "too few agree or have run for `max_lease`",
                false => "that is no majority",
            };
            let servers = self.servers;
            let message =
                format!("{answered} of {servers} Redlock servers answered, and {needed}: {error}");
            error = StoreError::with_source(StoreErrorKind::Unavailable, message, error);
        }
        (StepOutcome::Failed(error), Patience::None)
    }

    fn answers(&self) -> impl Iterator<Item = (&Ballot, &StepOutcome)> + Clone {
        (self.ballots.iter())
            .filter_map(|ballot| Some((ballot, &ballot.outcomes.as_ref().ok()?[self.step])))
    }

    fn count(&self, is_counted: impl Fn(&StepOutcome) -> bool) -> usize {
        self.answers()
            .filter(|(_, outcome)| is_counted(outcome))
            .count()
    }

    fn majority(&self) -> usize {
        self.servers / 2 + 1
    }
}

fn is_yes(outcome: &StepOutcome) -> bool {
    matches!(outcome, StepOutcome::Done | StepOutcome::Granted(_))
}

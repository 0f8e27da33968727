//! What a run did, and what went wrong.

use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

use super::Backend;
use super::history::{Event, Key, Nanos, seconds};

/// How far before a violation its report lists the faults.
const RECENT: Nanos = 15_000_000_000;

/// A broken promise, with its evidence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// Holds that exclude each other were valid at one instant.
    Overlap(Vec<Event>),
    /// The second hold's fence did not rise above the first's.
    Fence([Event; 2]),
    /// The key was granted while a minimum hold or a kept value should have kept it taken.
    EarlyGrant([Event; 2]),
    /// Callers of a `Once` got different values while the first was still kept.
    TwoValues([Event; 2]),
    /// One token was resumed twice.
    TokenReused([Event; 2]),
    /// A re-entry got another fence.
    Reentry(Event),
    /// A hold came back, or its call returned `Ok`, after it had lapsed.
    LapseDenied(Event),
    /// A counter accepted a write that overwrote another.
    LostUpdate {
        /// The counter's lock.
        key: Key,
        /// The fence of the write, or zero if it had none.
        fence: u64,
        /// The value that was there.
        found: u64,
        /// The value that was written.
        written: u64,
    },
    /// A worker panicked, got an error that no fault explains, or made no progress after the faults.
    Worker {
        /// Which one.
        worker: usize,
        /// What it printed.
        log: String,
    },
    /// These stayed in the store after every call had ended.
    Leftovers(Vec<String>),
}

/// What one or several runs did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Keys granted and seen to be held, by the store or by a local hand-off.
    pub grants: u64,
    /// Re-entries, which are not among the grants.
    pub reentries: u64,
    /// Holds that ended before their work did.
    pub lapses: u64,
    /// Calls that were dropped midway.
    pub cancellations: u64,
    /// Calls that ended with `Unavailable`.
    pub outages: u64,
    /// Times that a guard was found to be in doubt.
    pub doubts: u64,
    /// Grants with a minimum hold.
    pub minimum_holds: u64,
    /// Values that a `Once` returned.
    pub answers: u64,
    /// Tokens that were resumed.
    pub hand_overs: u64,
    /// Writes that landed after their bodies had been dropped.
    pub late_writes: u64,
    /// Writes that the counters accepted.
    pub increments: u64,
    /// Reads and writes that the fenced counters refused.
    pub stale: u64,
    /// Faults injected.
    pub faults: u64,
    /// The time under faults, without starting and settling.
    pub time: Duration,
}

/// The outcome of one run.
#[derive(Debug)]
pub struct Report {
    /// What was run.
    pub backend: Backend,
    /// The seed of the schedule and the workers.
    pub seed: u64,
    /// What was done.
    pub totals: Totals,
    /// The first few violations. A run stops its faults at the first.
    pub violations: Vec<Violation>,
    /// Each fault, with the nanoseconds from the start of the run until it began.
    pub faults: Vec<(Nanos, String)>,
}

impl Violation {
    fn events(&self) -> &[Event] {
        match self {
            Self::Overlap(events) => events,
            Self::Fence(events)
            | Self::EarlyGrant(events)
            | Self::TwoValues(events)
            | Self::TokenReused(events) => events,
            Self::Reentry(event) | Self::LapseDenied(event) => std::slice::from_ref(event),
            _ => &[],
        }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.grants += other.grants;
        self.reentries += other.reentries;
        self.lapses += other.lapses;
        self.cancellations += other.cancellations;
        self.outages += other.outages;
        self.doubts += other.doubts;
        self.minimum_holds += other.minimum_holds;
        self.answers += other.answers;
        self.hand_overs += other.hand_overs;
        self.late_writes += other.late_writes;
        self.increments += other.increments;
        self.stale += other.stale;
        self.faults += other.faults;
        self.time += other.time;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.faults, "faults"),
            (self.grants, "grants"),
            (self.reentries, "re-entries"),
            (self.lapses, "lapses"),
            (self.cancellations, "cancellations"),
            (self.outages, "outages"),
            (self.increments, "increments"),
            (self.stale, "stale fences refused"),
            (self.late_writes, "late writes"),
            (self.doubts, "looks in doubt"),
            (self.minimum_holds, "minimum holds"),
            (self.answers, "kept values read"),
            (self.hand_overs, "hand-overs"),
        ];
        write!(f, "{} s", self.time.as_secs())?;
        (counts.iter()).try_for_each(|(count, name)| write!(f, ", {count} {name}"))
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overlap(_) => write!(f, "holds that exclude each other overlap:"),
            Self::Fence(_) => write!(f, "a fence did not rise:"),
            Self::EarlyGrant(_) => {
                write!(f, "a key was granted while it should have stayed taken:")
            }
            Self::TwoValues(_) => write!(f, "a job that runs once gave two results:"),
            Self::TokenReused(_) => write!(f, "a token worked twice:"),
            Self::Reentry(_) => write!(f, "a re-entry changed the fence:"),
            Self::LapseDenied(_) => write!(f, "a lost hold came back, or its call returned Ok:"),
            Self::LostUpdate {
                key,
                fence,
                found,
                written,
            } => write!(
                f,
                "{key}'s counter: fence {fence} wrote {written} over {found}"
            ),
            Self::Worker { worker, log } => write!(f, "worker {worker} failed: {}", log.trim()),
            Self::Leftovers(names) => {
                let shown = &names[..names.len().min(10)];
                write!(f, "{} left in the store: {shown:?}", names.len())
            }
        }?;
        (self.events().iter()).try_for_each(|event| write!(f, "\n    {event}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.violations.is_empty() {
            true => "ok",
            false => "FAILED",
        };
        write!(
            f,
            "{} {verdict}, seed {}: {}",
            self.backend, self.seed, self.totals
        )?;
        let Some(first) = self.violations.first() else {
            return Ok(());
        };
        (self.violations.iter()).try_for_each(|violation| write!(f, "\n  {violation}"))?;
        let last_fault = self.faults.last().map_or(0, |(at, _)| *at);
        let end = first.events().last().map_or(last_fault, |event| event.at);
        write!(f, "\n  the faults before that:")?;
        (self.faults.iter())
            .filter(|(at, _)| (end.saturating_sub(RECENT)..=end).contains(at))
            .try_for_each(|(at, fault)| write!(f, "\n    {} {fault}", seconds(*at)))
    }
}

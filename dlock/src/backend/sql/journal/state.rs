//! The rules of one key: who holds it, who waits, and what each operation does.
//!
//! Every client replays the same records through these rules and must reach the same state, so they
//! are part of the stored format. Nothing here may read a clock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::backend::Owner;
use crate::info::{Mode, Process};

/// Microseconds on the database's clock: a length of time, or a moment since 1970.
pub type Micros = i64;

/// How long a place in the queue outlives its owner's last request.
pub const PLACE_LEASE: Micros = 3_000_000;

/// The fences that come with an exclusive grant. A record uses at most these and one more.
pub const SPARE_FENCES: u32 = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claimant {
    pub owner: Owner,
    pub mode: Mode,
    pub process: Process,
    pub value: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub by: Claimant,
    pub fence: i64,
    pub since: Micros,
    pub until: Micros,
    /// Released, and kept only by its minimum hold: its owner can no longer touch it.
    pub kept: bool,
}

/// A place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub owner: Owner,
    pub mode: Mode,
    pub until: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Take {
        by: Claimant,
        span: Micros,
        wait: bool,
    },
    Renew {
        owner: Owner,
        span: Micros,
    },
    Free {
        owner: Owner,
        keep: Micros,
    },
    Unlock,
    /// Part of a snapshot.
    Held(Hold),
    /// Part of a snapshot.
    Queued(Place),
}

impl Op {
    /// The longest that this can make an entry last.
    pub fn reach(&self) -> Micros {
        match *self {
            Self::Take { span, wait, .. } => span.max(if wait { PLACE_LEASE } else { 0 }),
            Self::Renew { span, .. } | Self::Free { keep: span, .. } => span,
            Self::Unlock | Self::Held(_) | Self::Queued(_) => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Granted {
        fence: i64,
    },
    Refused,
    /// Others count `theirs` permits, where the caller counts `ours`.
    Disagreed {
        ours: u32,
        theirs: u32,
    },
    /// The owner's hold was renewed or freed.
    Done,
    /// The owner had no hold.
    Absent,
    Evicted(Vec<Owner>),
}

#[derive(Clone, Debug, Default)]
pub struct State {
    /// When the last record was written.
    pub time: Micros,
    /// No fence granted for this key is greater.
    pub fence: i64,
    /// All have one mode.
    pub holds: BTreeMap<Owner, Hold>,
    pub queue: Vec<Place>,
    /// Every end that a hold has been given, earliest first, so that no record scans all holds.
    ends: BinaryHeap<Reverse<(Micros, Owner)>>,
}

impl State {
    /// Applies one record, all of whose grants get fences above `floor`.
    pub fn apply(&mut self, time: Micros, floor: i64, ops: Vec<Op>) -> Vec<Outcome> {
        self.advance(time);
        self.fence = self.fence.max(floor);
        let fence = self.fence.max(time) + 1;
        let apply = |op| match op {
            Op::Take { by, span, wait } => self.take(by, span, wait, fence),
            Op::Renew { owner, span } => self.renew(owner, span),
            Op::Free { owner, keep } => self.free(owner, keep),
            Op::Unlock => Outcome::Evicted(std::mem::take(&mut self.holds).into_keys().collect()),
            Op::Held(hold) => {
                self.insert(hold);
                Outcome::Done
            }
            Op::Queued(place) => {
                self.queue.push(place);
                Outcome::Done
            }
        };
        ops.into_iter().map(apply).collect()
    }

    /// Drops what has expired. An entry lasts through its last tick, for the sake of coarse clocks.
    pub fn advance(&mut self, time: Micros) {
        self.time = time;
        while let Some(&Reverse((until, owner))) = self.ends.peek()
            && until < time
        {
            self.ends.pop();
            if self.holds.get(&owner).is_some_and(|hold| hold.until < time) {
                self.holds.remove(&owner);
            }
        }
        self.queue.retain(|place| place.until >= time);
    }

    /// The operations that rebuild this state.
    pub fn snapshot(&self) -> Vec<Op> {
        let holds = self.holds.values().cloned().map(Op::Held);
        holds
            .chain(self.queue.iter().copied().map(Op::Queued))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.holds.is_empty() && self.queue.is_empty()
    }

    pub fn position(&self, owner: Owner) -> Option<usize> {
        self.queue.iter().position(|place| place.owner == owner)
    }

    /// The owners that can still act, with the ends of their entries.
    pub fn entries(&self) -> impl Iterator<Item = (Option<Owner>, Micros)> {
        let holds = self.holds.values();
        let holds = holds.map(|hold| ((!hold.kept).then_some(hold.by.owner), hold.until));
        let places = self.queue.iter();
        holds.chain(places.map(|place| (Some(place.owner), place.until)))
    }

    /// The waiters that would be granted the key if they asked now. They are a prefix of the queue.
    pub fn ready(&self) -> &[Place] {
        let Some(first) = self.queue.first() else {
            return &[];
        };
        let room = self.room(first.mode);
        let alike = self.queue.iter().take(room);
        &self.queue[..alike.take_while(|place| place.mode == first.mode).count()]
    }

    /// How many more holders of `mode` fit.
    fn room(&self, mode: Mode) -> usize {
        let capacity = match mode {
            _ if self.held_mode().is_some_and(|held| held != mode) => 0,
            Mode::Exclusive => 1,
            Mode::Shared => usize::MAX,
            Mode::Counted { permits } => permits as usize,
        };
        capacity.saturating_sub(self.holds.len())
    }

    fn held_mode(&self) -> Option<Mode> {
        self.holds.values().next().map(|hold| hold.by.mode)
    }

    fn disagreement(&self, mode: Mode) -> Option<Outcome> {
        let Mode::Counted { permits: ours } = mode else {
            return None;
        };
        let queued = self.queue.iter().map(|place| place.mode);
        let mut others = self.held_mode().into_iter().chain(queued);
        others.find_map(|other| match other {
            Mode::Counted { permits: theirs } if theirs != ours => {
                Some(Outcome::Disagreed { ours, theirs })
            }
            _ => None,
        })
    }

    fn insert(&mut self, hold: Hold) {
        self.ends.push(Reverse((hold.until, hold.by.owner)));
        self.holds.insert(hold.by.owner, hold);
    }

    fn take(&mut self, by: Claimant, span: Micros, wait: bool, fence: i64) -> Outcome {
        let Claimant { owner, mode, .. } = by;
        if let Some(disagreed) = self.disagreement(mode) {
            return disagreed;
        }
        let position = self.position(owner);
        let ahead = &self.queue[..position.unwrap_or(self.queue.len())];
        let admitted = match self.holds.get(&owner) {
            Some(hold) if hold.kept => return Outcome::Refused,
            Some(_) => true,
            None => ahead.len() < self.room(mode) && ahead.iter().all(|place| place.mode == mode),
        };
        if !admitted {
            let until = self.time + PLACE_LEASE;
            match position {
                _ if !wait => {}
                Some(position) => self.queue[position].until = until,
                None => self.queue.push(Place { owner, mode, until }),
            }
            return Outcome::Refused;
        }

        if let Some(position) = position {
            self.queue.remove(position);
        }
        let spare = match mode {
            Mode::Exclusive => SPARE_FENCES,
            _ => 0,
        };
        self.fence = self.fence.max(fence + i64::from(spare));
        // A request that arrives late may carry an earlier time than the one that its owner counts on.
        let promised = self.holds.get(&owner).map_or(0, |hold| hold.until);
        let hold = Hold {
            by,
            fence,
            since: self.time,
            until: promised.max(self.time + span),
            kept: false,
        };
        self.insert(hold);
        Outcome::Granted { fence }
    }

    fn renew(&mut self, owner: Owner, span: Micros) -> Outcome {
        match self.holds.get_mut(&owner) {
            Some(hold) if !hold.kept => {
                hold.until = hold.until.max(self.time + span);
                self.ends.push(Reverse((hold.until, owner)));
                Outcome::Done
            }
            _ => Outcome::Absent,
        }
    }

    fn free(&mut self, owner: Owner, keep: Micros) -> Outcome {
        self.queue.retain(|place| place.owner != owner);
        match self.holds.get_mut(&owner) {
            Some(hold) if hold.kept => return Outcome::Absent,
            Some(hold) if keep > 0 => {
                hold.kept = true;
                hold.until = self.time + keep;
                self.ends.push(Reverse((hold.until, owner)));
            }
            Some(_) => drop(self.holds.remove(&owner)),
            None => return Outcome::Absent,
        }
        Outcome::Done
    }
}

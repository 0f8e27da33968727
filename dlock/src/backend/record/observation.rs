//! Tells how much of a record has expired, with no clock but this process's own.
//!
//! A record has a time of its own. Each writer moves it on by no more than it knows to have passed since
//! the version before was written. So it never runs fast, and no entry ends early by it.
//!
//! It can run very slowly, if each writer has only just seen the last version. So a client also gives
//! each entry a deadline when it first sees it, and keeps that for as long as the entry is unchanged.

use std::time::Duration;

use foldhash::HashMap;

use super::store::{Record, Version};
use crate::backend::Owner;
use crate::backend::rules::{
    Claimant, Hold, KeyState, Micros, Op, SPARE_FENCES, Stage, duration, micros, text,
};
use crate::clock::Moment;
use crate::info::{Mode, Process};

/// Stands for a holder that is not dlock.
pub const FOREIGN_OWNER: Owner = Owner::new(0, 1);

/// One version of a record, and what this client knows of its age.
#[derive(Clone)]
pub struct Observation {
    pub version: Version,
    /// As it was written.
    pub state: KeyState,
    /// Whether its fence is known to cover those of the key's deleted records.
    pub is_floored: bool,
    /// When this client last read or wrote it.
    pub seen_at: Moment,
    /// How old it was then, at the least.
    age: Duration,
    deadlines: HashMap<Entry, Moment>,
}

/// A hold or a place in the queue, as of the last time that it was extended.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Entry {
    Hold {
        owner: Owner,
        fence: i64,
        until: Micros,
        is_kept: bool,
    },
    Waiter {
        owner: Owner,
        until: Micros,
    },
}

impl Observation {
    /// Notes a record that has been read `now`. Gives `None` for text that dlock did not write.
    pub fn parse(record: Record, now: Moment, earlier: Option<&Self>) -> Option<Self> {
        let stored = text::parse(&record.text)?;
        let mut state = KeyState::default();
        state.apply(stored.time, stored.floor, stored.ops);
        let is_floored = state.fence > 0;
        if !is_floored {
            let fences = state
                .holds
                .iter()
                .map(|hold| hold.fence + i64::from(SPARE_FENCES));
            state.fence = fences.max().unwrap_or(0);
        }
        let mut earlier = earlier;
        if let Some((name, lease)) = record.foreign_holder {
            give_to_foreign_holder(&mut state, name, lease);
            // Its renewals show only in the version.
            earlier = earlier.filter(|earlier| earlier.version == record.version);
        }
        Some(Self {
            is_floored,
            ..Self::new(record.version, state, record.age, now, earlier)
        })
    }

    /// Notes a version that is `age` old `now`, and carries over what still holds of an `earlier` one.
    pub fn new(
        version: Version,
        state: KeyState,
        mut age: Duration,
        now: Moment,
        earlier: Option<&Self>,
    ) -> Self {
        if let Some(same) = earlier.filter(|earlier| earlier.version == version) {
            age = age.max(same.age_at(now));
        }
        let holds = state.holds.iter().map(|hold| {
            let entry = Entry::Hold {
                owner: hold.by.owner,
                fence: hold.fence,
                until: hold.until,
                is_kept: hold.is_kept(),
            };
            (entry, hold.until)
        });
        let waiters = state.queue.iter().map(|waiter| {
            let (owner, until) = (waiter.owner, waiter.until);
            (Entry::Waiter { owner, until }, until)
        });
        let deadlines = holds.chain(waiters).map(|(entry, until)| {
            let deadline = now + duration(until - state.time).saturating_sub(age);
            let known = earlier.and_then(|earlier| earlier.deadlines.get(&entry));
            (entry, known.map_or(deadline, |known| deadline.min(*known)))
        });
        Self {
            deadlines: deadlines.collect(),
            is_floored: state.fence > 0,
            version,
            state,
            seen_at: now,
            age,
        }
    }

    /// The state without what is known to have expired by `now`. Its time is later than the record's.
    pub fn state_at(&self, now: Moment) -> KeyState {
        let passed = Micros::try_from(self.age_at(now).as_micros()).unwrap_or(0);
        let ended = self
            .deadlines
            .iter()
            .filter(|(_, deadline)| **deadline < now);
        let removals = ended.map(|(entry, _)| match *entry {
            Entry::Hold { owner, .. } => Op::Remove(owner),
            Entry::Waiter { owner, .. } => Op::withdrawal(owner),
        });
        let mut state = self.state.clone();
        state.apply_above(state.time + passed.max(1), 0, removals);
        state
    }

    /// Whether a live holder has used up half of its lease, though it should renew after a third.
    pub fn has_overdue_renewal(&self, now: Moment) -> bool {
        self.deadlines.iter().any(|(entry, &deadline)| match entry {
            Entry::Hold { owner, is_kept, .. } if !is_kept && deadline >= now => {
                let lease = self.state.holds.get(*owner).and_then(|hold| hold.by.lease);
                lease.is_some_and(|lease| deadline - now < duration(lease / 2))
            }
            _ => false,
        })
    }

    pub fn has_foreign_holder(&self) -> bool {
        let hold = self.state.holds.get(FOREIGN_OWNER);
        hold.is_some_and(|hold| !hold.is_kept())
    }

    pub fn age_at(&self, now: Moment) -> Duration {
        self.age.saturating_add(now - self.seen_at)
    }
}

/// dlock's entries had ended when the other library took the key, but the fence must go on from them.
fn give_to_foreign_holder(state: &mut KeyState, name: String, lease: Duration) {
    let hold = Hold {
        by: Claimant {
            owner: FOREIGN_OWNER,
            mode: Mode::Exclusive,
            value: Some(name.as_str().into()),
            process: Process { host: name, pid: 0 },
            note: None,
            lease: None,
        },
        fence: 0,
        since: state.time,
        until: state.time.saturating_add(micros(lease)),
        stage: Stage::Live,
    };
    state.queue.clear();
    state.apply_above(state.time, 0, [Op::Unlock, Op::Held(hold)]);
}

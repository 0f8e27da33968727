//! When a refused owner asks again.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::backend::Acquire;
use crate::backend::rules::{KeyState, Micros, Op, PLACE_LEASE, duration};

/// How often a waiter writes to keep its place.
const REFRESH: Micros = PLACE_LEASE / 3;

const FASTEST_POLL: Micros = 2_000;
/// What each process ahead in a long queue is taken to need, to notice its turn and to use it.
const FASTEST_TURN: Micros = 10_000;
/// Only a waiter far back in a long queue polls more slowly.
const SLOWEST_POLL: Micros = 250_000;

/// How long a waiter for a row that cannot be read leaves it alone.
pub const UNREADABLE_POLL: Duration = Duration::from_secs(1);

/// Whether each operation is an acquire that would only be refused again, and whose place in the queue
/// is still fresh. Nothing need then be written.
pub fn can_sit_still(state: &KeyState, ops: &[Op]) -> bool {
    let ready = state.ready().len();
    !state.needs_rewind()
        && ops.iter().all(|op| match op {
            Op::Take { by, .. } => state.position(by.owner).is_some_and(|position| {
                position >= ready
                    && state.queue[position].until - state.time > PLACE_LEASE - REFRESH
            }),
            _ => false,
        })
}

/// One delay for all of a client's waiters on a key, so that they ask together.
pub fn retry_in(state: &KeyState, client: u64, listening: bool) -> Duration {
    let delay = if listening {
        REFRESH
    } else {
        // A key that has just changed hands is likely to do so again, and those far back in the queue
        // have time to spare.
        let granted = state.holds.iter().map(|hold| hold.since).max();
        let joined = || state.queue.first().map(|place| place.until - PLACE_LEASE);
        let calm = state.time - granted.or_else(joined).unwrap_or(state.time);
        let clients = state.queue.iter().map(|place| place.owner.client());
        let ahead: BTreeSet<_> = clients.take_while(|&other| other != client).collect();
        let poll = (calm / 4).clamp(FASTEST_POLL, SLOWEST_POLL) * (1 + ahead.len() as i64);
        let least_wait = FASTEST_TURN * ahead.len() as i64;
        poll.min(least_wait.clamp(SLOWEST_POLL, REFRESH))
    };
    duration(fastrand::i64(delay * 3 / 4..=delay))
}

/// When to ask again under a marker that is too young. A waiter asks sooner, to keep its turn.
pub fn retry_in_grace(acquire: &Acquire, grace_left: Duration) -> Duration {
    match acquire.wait {
        true => grace_left
            .min(duration(REFRESH))
            .min(acquire.terms.lease / 2),
        false => grace_left,
    }
}

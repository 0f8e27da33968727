//! When a refused owner asks again.

use std::collections::BTreeSet;
use std::time::Duration;

use super::duration;
use super::journal::{Micros, Op, PLACE_LEASE, State};

/// How often a waiter writes to keep its place.
const REFRESH: Micros = PLACE_LEASE / 3;

const FASTEST_POLL: Micros = 2_000;
const SLOWEST_POLL: Micros = 250_000;

/// How long a waiter for a row that cannot be read leaves it alone.
pub const UNREADABLE_POLL: Duration = Duration::from_secs(1);

/// Whether each operation is an acquire that would only be refused again, and whose place in the queue
/// is still fresh. Nothing need then be written.
pub fn can_sit_still(state: &State, ops: &[Op]) -> bool {
    let ready = state.ready().len();
    ops.iter().all(|op| match op {
        Op::Take { by, .. } => state.position(by.owner).is_some_and(|position| {
            position >= ready && state.queue[position].until - state.time > PLACE_LEASE - REFRESH
        }),
        _ => false,
    })
}

/// One delay for all of a client's waiters on a key, so that they ask together.
pub fn retry_in(state: &State, client: u64, listening: bool) -> Duration {
    let delay = if listening {
        REFRESH
    } else {
        // A key that has just changed hands is likely to do so again, and those far back in the queue
        // have time to spare.
        let granted = state.holds.values().map(|hold| hold.since).max();
        let joined = || state.queue.first().map(|place| place.until - PLACE_LEASE);
        let calm = state.time - granted.or_else(joined).unwrap_or(state.time);
        let clients = state.queue.iter().map(|place| place.owner.client());
        let ahead: BTreeSet<_> = clients.take_while(|&other| other != client).collect();
        let poll = (calm / 4).clamp(FASTEST_POLL, SLOWEST_POLL) * (1 + ahead.len() as i64);
        poll.min(SLOWEST_POLL)
    };
    let jittered = fastrand::i64(delay * 3 / 4..=delay);
    // Nobody announces an expiry.
    let expiry = state.entries().map(|(_, until)| until - state.time + 1_000);
    duration(expiry.fold(jittered, Micros::min))
}

//! Who may hold a key next: one state machine with no I/O and no clock, and its text form.
//!
//! A store applies [`Op`]s to a [`KeyState`], and turns the [`Outcome`]s into replies. It can keep the
//! state itself, a snapshot of it, or a journal of the operations.
//!
//! Every client replays a SQL journal for itself, and some may run dlock 0.1.0. If two of them disagreed
//! about one operation, they could later both find a key free. So the rules are part of the stored
//! format: for any text that 0.1.0 can read, the holds, the queue and the fences must be the ones that it
//! computes. What is newer is either a remark that it ignores, or an operation that it cannot read, which
//! makes it treat the key as held. `docs/reference/rules.md` has the details.

#![cfg_attr(
    not(any(feature = "postgres", feature = "mysql", feature = "sqlite")),
    allow(
        dead_code,
        unused_imports,
        reason = "some parts serve only the SQL journal"
    )
)]

mod holds;
mod op;
mod requests;
mod state;
#[cfg(test)]
mod tests;
pub mod text;

pub use self::op::{Claimant, Hold, Micros, Op, Outcome, Stage, duration, micros};
pub use self::requests::ForceWait;
pub use self::state::{KeyState, PLACE_LEASE, SPARE_FENCES};

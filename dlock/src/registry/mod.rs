//! All that is the same for every store: local queues, renewal, doubt, loss and cleanup.
//!
//! Callers change the [`state`] directly, under one short lock, so a local hand-off involves no other
//! thread. The [`driver`] talks to the backend and keeps the timers. It belongs to a thread of the client's
//! own, so holds are renewed, and releases sent, whatever becomes of the callers' runtimes. Under steady
//! traffic it is on [`loan`] to the caller's runtime.

mod alarm;
mod answer;
mod claim;
mod connections;
mod driver;
mod handle;
mod loan;
mod process;
mod relay;
mod shared;
mod state;
mod status;
mod subtasks;
mod sync;
#[cfg(test)]
pub(crate) mod tests;
mod wakeup;

pub(crate) use self::claim::{Claim, Claimed};
pub(crate) use self::handle::{Registry, Seed};
pub(crate) use self::state::{Ask, Limit};
pub(crate) use self::status::{ClaimStatus, Deadline, TaskTag};

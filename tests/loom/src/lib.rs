//! Runs dlock's lock-free code under loom, which tries every order of its threads and every stale read that
//! the memory model allows.
//!
//! The files are dlock's own, included by path. Only the [`sync`] module that they import is replaced.

#![cfg(test)]

#[path = "../../../dlock/src/clock.rs"]
#[allow(dead_code)]
mod clock;
#[path = "../../../dlock/src/registry/status.rs"]
#[allow(dead_code)]
mod status;

mod races;
mod sync;

// The rest is what those files name elsewhere in dlock. None of it is shared between threads.

mod backend {
    pub type Key = &'static str;
}

mod observe {
    pub type CallReporter = ();
}

type Mode = ();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LossReason {
    Expired,
    Removed,
    MaxHold,
    Released,
    Closed,
}

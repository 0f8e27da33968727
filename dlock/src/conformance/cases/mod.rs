//! The cases, by topic. Each file lists its own, and the compiler warns of one that is left out.

use std::pin::Pin;

use super::Feature;
use super::scene::Scene;

/// Lists a file's cases, each with what it needs.
macro_rules! cases {
    ($topic:ident: $($name:ident $([$($need:expr),+])?),+ $(,)?) => {
        pub(super) const CASES: &[super::Case] = &[$(super::Case {
            name: concat!(stringify!($topic), "::", stringify!($name)),
            needs: &[$($($need),+)?],
            run: |scene| Box::pin($name(scene)),
        }),+];
    };
}

mod cancelling;
mod contract;
mod delay;
mod dropping;
mod election;
mod exclusion;
mod forcing;
mod inspection;
mod keys;
mod leases;
mod links;
mod min_hold;
mod multi;
mod once;
mod processes;
mod reentry;
pub(super) mod refusal;
mod rwlock;
mod semaphore;
mod tokens;
mod waiting;

pub(super) type Body = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Clone, Copy)]
pub(super) struct Case {
    pub name: &'static str,
    pub needs: &'static [Need],
    pub run: fn(Scene) -> Body,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Link,
    Worker,
    /// Unix, where a process can be frozen.
    Signals,
    Feature(Feature),
    /// The case loads the store, so it does not run beside those with short leases.
    Room,
}

const LINK: Need = Need::Link;
const WORKER: Need = Need::Worker;
const ROOM: Need = Need::Room;
const READERS: Need = Need::Feature(Feature::Readers);
const SEMAPHORE: Need = Need::Feature(Feature::Semaphore);
const ELECTION: Need = Need::Feature(Feature::Election);
const MIN_HOLD: Need = Need::Feature(Feature::MinHold);
const ONCE: Need = Need::Feature(Feature::Once);
const HAND_OVER: Need = Need::Feature(Feature::HandOver);

/// The slowest topics come first.
pub(super) fn all() -> Vec<Case> {
    [
        links::CASES,
        leases::CASES,
        processes::CASES,
        forcing::CASES,
        min_hold::CASES,
        delay::CASES,
        tokens::CASES,
        once::CASES,
        contract::CASES,
        election::CASES,
        rwlock::CASES,
        semaphore::CASES,
        inspection::CASES,
        waiting::CASES,
        reentry::CASES,
        exclusion::CASES,
        multi::CASES,
        dropping::CASES,
        keys::CASES,
        cancelling::CASES,
    ]
    .concat()
}

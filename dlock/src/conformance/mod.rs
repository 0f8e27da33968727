//! The tests that every backend must pass, yours too.
//!
//! Describe a running store to a [`Suite`] and run it from a plain `#[test]`. The store should be one that
//! nothing else uses.
//!
//! ```no_run
//! use dlock::conformance::{Feature, Store, Suite};
//!
//! Suite::new(Store::url("zk://127.0.0.1:2181"))
//!     .unsupported([Feature::MinHold])
//!     .run()
//!     .assert_passed();
//! ```
//!
//! Cases run side by side, each on keys of its own, and each must leave no holder and no waiter behind.
//! While debugging, set `DLOCK_CASES` to parts of their names, separated by commas.

mod cases;
mod differential;
mod link;
mod report;
mod runner;
mod scene;
mod store;
mod suite;
#[cfg(test)]
mod tests;
mod worker;

pub use self::differential::{Difference, compare_with_rules};
pub use self::link::{Fault, Link};
pub use self::report::{Outcome, Report};
pub use self::store::Store;
pub use self::suite::{Feature, Suite};
pub use self::worker::work;

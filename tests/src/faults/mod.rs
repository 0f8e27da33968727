//! Fault runs: worker processes lock on a real store while a seeded schedule breaks things, and a checker
//! reads what they record. `docs/faults.md` says what is checked.

mod backend;
mod checker;
mod counter;
mod crew;
mod history;
mod links;
mod report;
mod run;
mod safeguard;
mod schedule;
mod stores;
mod wipes;
pub mod worker;

use std::time::Duration;

pub use self::backend::Backend;
pub use self::report::{Report, Totals, Violation};
pub use self::run::Run;
pub use self::safeguard::Safeguard;

/// The longest lease in a run. Faults are sized by it, so that some holds survive them and some do not.
const LEASE: Duration = Duration::from_secs(2);

/// Well under the lease, or leases alone would make a wipe safe.
const GRACE: Duration = Duration::from_millis(750);

/// How long a minimum hold or a kept value lasts.
const KEEP: Duration = Duration::from_millis(1500);

const WORKERS: usize = 4;

/// Starts the name of every key that a worker locks, so that its traces can be told in any store.
const KEY_PREFIX: &str = "job";

//! The locks and guards that users hold, and re-entry along the call chain.

mod acquire;
mod chain;
mod election;
mod finish;
mod guard;
mod holds;
mod key_hold;
mod key_holds;
mod methods;
mod mutex;
#[cfg(feature = "once")]
mod once;
mod policy;
mod request;
mod run;
mod rwlock;
mod scope;
mod semaphore;
#[cfg(test)]
mod tests;
mod token;

pub use self::election::{Election, Follower};
pub use self::finish::{Finish, finish};
pub use self::guard::Guard;
pub use self::mutex::Mutex;
#[cfg(feature = "once")]
pub use self::once::Once;
pub use self::policy::{OnCancel, OnDoubt, OnLost};
pub use self::run::RunBody;
pub use self::rwlock::RwLock;
pub use self::semaphore::Semaphore;

/// Blocks the thread on one of dlock's own futures, which need no runtime.
fn block_on<F: Future>(future: F) -> F::Output {
    // Tokio's budget would otherwise ask this thread's runtime, which is blocked, for a wake-up.
    pollster::block_on(tokio::task::unconstrained(future))
}

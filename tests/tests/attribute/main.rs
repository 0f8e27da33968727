//! The attributes, the axum layers and schedules. Only `hang_ups` needs servers.
//!
//! The tests share the global client, so each has keys of its own.

// The expansion must not make the user's code warn.
#![deny(warnings)]

mod blocking;
mod cancelling;
mod handlers;
mod hang_ups;
mod idempotency;
mod keys;
mod lifetime;
mod once;
mod options;
mod schedule;
mod shapes;
mod stacking;

use dlock::Client;

const STORE: &str = "memory://attribute";

/// Sets up the global client, and returns another client of its store that stands for a second process.
async fn rival() -> Client {
    dlock::init(STORE).await.unwrap();
    Client::connect(STORE).await.unwrap()
}

/// Panics unless the store has `key` as held. A body calls it to prove that it runs under that lock.
async fn assert_held(key: &str) {
    let holders = Client::global().unwrap().holders(key).await.unwrap();
    assert!(!holders.is_empty(), "{key:?} is not held");
}

//! Locks and guards as their users see them, on the memory store and mostly under paused time.

mod guards;
mod interruption;
#[cfg(feature = "once")]
mod once;
mod options;
mod reentry;

use tokio::time::Instant;

use crate::registry::tests::{fleet, millis, pass};
use crate::{Client, Error};

/// Two clients of one store.
fn pair() -> (Client, Client) {
    let [first, second] = fleet();
    (first.client, second.client)
}

async fn work_for(milliseconds: u64) -> Result<(), Error> {
    pass(milliseconds).await;
    Ok(())
}

/// Asserts that `client` is granted `key` after about so long.
async fn assert_granted_after(client: &Client, key: &str, milliseconds: u64) {
    let asked = Instant::now();
    let guard = client.mutex(key).wait_forever().lock().await.unwrap();
    let waited = asked.elapsed();
    assert!(
        waited.abs_diff(millis(milliseconds)) <= millis(10),
        "granted after {waited:?}"
    );
    guard.unlock().await.unwrap();
}

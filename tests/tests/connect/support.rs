use std::time::{Duration, Instant};

use dlock::{Client, Error};
use dlock_tests::process::PATIENCE;

/// Adds a parameter to a URL that may have some.
pub fn with(url: &str, parameters: &str) -> String {
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}{parameters}")
}

/// Connects to a throw-away server, which needs no grace period.
pub async fn connect(url: &str) -> Client {
    let connected = Client::connect(without_grace(url)).await;
    connected.unwrap_or_else(|error| panic!("{url}: {error}"))
}

pub fn without_grace(url: &str) -> String {
    with(url, "grace=0s")
}

pub async fn expect_working_locks(url: &str) {
    let client = connect(url).await;
    let guard = client.mutex("key").lock().await.unwrap();
    assert_eq!(client.holders("key").await.unwrap().len(), 1);
    guard.unlock().await.unwrap();
    client.close().await;
}

#[track_caller]
pub fn assert_refusal<T: std::fmt::Debug>(outcome: Result<T, Error>, cause: &str) {
    let error = outcome.expect_err(cause);
    let is_named = error.to_string().contains(cause);
    assert!(
        matches!(error, Error::Config { .. }) && is_named,
        "{cause}: {error:?}"
    );
}

pub async fn expect_refusal(url: &str, cause: &str) {
    assert_refusal(Client::connect(url).await, cause);
}

pub async fn eventually(what: &str, mut is_done: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !is_done().await {
        assert!(start.elapsed() < PATIENCE / 2, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

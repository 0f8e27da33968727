use std::time::Duration;

use dlock::{Client, Error};
use tokio::time::Instant;

/// Two clients of one store. Under paused time, each test has a store of its own.
pub async fn pair() -> (Client, Client) {
    let connect = async || Client::connect("memory://pair").await.unwrap();
    (connect().await, connect().await)
}

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub async fn pass(milliseconds: u64) {
    tokio::time::sleep(ms(milliseconds)).await;
}

pub async fn work_for(milliseconds: u64) -> Result<(), Error> {
    pass(milliseconds).await;
    Ok(())
}

/// Waits for something that another thread does soon.
pub async fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let give_up = Instant::now() + ms(20_000);
    while !is_so() {
        assert!(Instant::now() < give_up, "it never came about that {what}");
        pass(5).await;
    }
}

//! The loads of the rows about `Once`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use dlock::{Client, Once};
use futures_util::future::try_join_all;

/// Has `callers` tasks ask for one result that takes `work` to make, and counts how many of them made it.
pub async fn share(client: Client, callers: u64, work: Duration) -> Result<u64> {
    let runs = Arc::new(AtomicU64::new(0));
    let once = Once::new("page").client(&client);
    let once = once.keep(Duration::from_secs(60));
    let call = |_| {
        let runs = runs.clone();
        tokio::spawn(once.run(async move |_| {
            runs.fetch_add(1, Relaxed);
            tokio::time::sleep(work).await;
            anyhow::Ok(42)
        }))
    };
    for result in try_join_all((0..callers).map(call)).await? {
        ensure!(result? == 42, "a caller got another result");
    }
    Ok(runs.load(Relaxed))
}

/// Runs a `Once` on each of `keys` keys, and counts the bodies that ran.
pub async fn run_each(client: Client, keys: u64, tasks: u64, keep: Duration) -> Result<u64> {
    let task = |first| {
        let client = client.clone();
        tokio::spawn(async move {
            let mut runs = 0;
            for number in (first..keys).step_by(tasks as usize) {
                let once = Once::new(format!("page:{number}")).client(&client);
                let body = async |_| {
                    runs += 1;
                    anyhow::Ok(number)
                };
                ensure!(once.keep(keep).run(body).await? == number, "a wrong result");
            }
            Ok(runs)
        })
    };
    try_join_all((0..tasks).map(task)).await?.into_iter().sum()
}

/// Reads what [`run_each`] has stored with plain `GET`s, on one multiplexed connection.
pub async fn get_each(url: &str, keys: u64, tasks: u64) -> Result<u64> {
    let connection = redis::Client::open(url)?;
    let connection = connection.get_multiplexed_async_connection().await?;
    let task = |first| {
        let mut connection = connection.clone();
        tokio::spawn(async move {
            for number in (first..keys).step_by(tasks as usize) {
                let get = redis::Cmd::get(format!("lock:page:{number}"));
                let value: Vec<u8> = get.query_async(&mut connection).await?;
                ensure!(!value.is_empty(), "a result is missing");
            }
            Ok(0)
        })
    };
    try_join_all((0..tasks).map(task)).await?.into_iter().sum()
}

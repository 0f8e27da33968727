//! The loads of the rows about many holders of one key, and about elections.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dlock::Client;
use futures_util::future::try_join_all;
use protocol::Mode;

const TASKS: u32 = 64;

/// Takes `holders` read locks or permits on one key, releases them once all are held, and counts them.
pub async fn crowd(client: Client, mode: Mode, holders: u32) -> Result<u64> {
    let key = format!("crowd:{:x}", fastrand::u64(..));
    let take = |first| {
        let (readers, permits) = (client.rwlock(&key), client.semaphore(&key, holders));
        tokio::spawn(async move {
            let mut guards = Vec::new();
            for _ in (first..holders).step_by(TASKS as usize) {
                guards.push(match mode {
                    Mode::Semaphore => permits.acquire().await?,
                    Mode::Read | Mode::Exclusive => readers.read().await?,
                });
            }
            anyhow::Ok(guards)
        })
    };
    let taken = try_join_all((0..TASKS).map(take)).await?;
    let release = |guards: Result<Vec<dlock::Guard>>| {
        tokio::spawn(async move {
            let guards = guards?;
            let count = guards.len() as u64;
            for guard in guards {
                guard.unlock().await?;
            }
            anyhow::Ok(count)
        })
    };
    try_join_all(taken.into_iter().map(release))
        .await?
        .into_iter()
        .sum()
}

/// The median microseconds from a leader's resignation until a candidate of another client leads.
pub async fn resign(url: &str, prefix: &str, after_millis: &[u64]) -> Result<u64> {
    let (first, second) = (Client::connect(url).await?, Client::connect(url).await?);
    let election = async |(number, &millis)| {
        let key = format!("{prefix}{number}");
        let leader = first.election(&key).campaign("first").await?;
        let resign = async {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            let resigned = Instant::now();
            leader.unlock().await.map(|()| resigned)
        };
        let succeed = async {
            let _successor = second.election(&key).campaign("second").await?;
            Ok(Instant::now())
        };
        let (resigned, succeeded) = tokio::try_join!(resign, succeed)?;
        ensure!(succeeded > resigned, "two led at once");
        Ok(succeeded - resigned)
    };
    let mut gaps = try_join_all(after_millis.iter().enumerate().map(election)).await?;
    gaps.sort();
    tokio::join!(first.close(), second.close());
    Ok(gaps[gaps.len() / 2].as_micros() as u64)
}

//! `#[distributed_once]`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use dlock::{Client, Error, Once, distributed_once};
use futures_util::future::join_all;
use tokio::sync::Notify;

use crate::{assert_held, rival};

#[tokio::test(flavor = "multi_thread")]
async fn all_callers_get_the_result_of_one_run() {
    static RUNS: AtomicU32 = AtomicU32::new(0);

    #[distributed_once(key = "once:shared:<id>", keep = "366d", client = locks, guard = lock)]
    async fn work(locks: Client, id: u8) -> Result<(u32, String), Error> {
        assert_held(lock.key()).await;
        Ok((RUNS.fetch_add(1, SeqCst), lock.key().into()))
    }
    let clients = [rival().await, rival().await];
    let calls = (0..40).map(|index| tokio::spawn(work(clients[index % 2].clone(), 1)));
    for result in join_all(calls).await {
        assert_eq!(result.unwrap().unwrap(), (0, "once:shared:1".into()));
    }
    assert_eq!(work(rival().await, 2).await.unwrap().0, 1);
    let kept = Once::new("once:shared:2").get::<(u32, String)>().await;
    assert_eq!(kept.unwrap().unwrap().0, 1);
}

#[tokio::test]
async fn a_failure_is_not_kept() {
    #[distributed_once(key = "once:failure", keep = "1h", on_error = |error| panic!("{error}"))]
    async fn parse(text: &str) -> Result<u8, std::num::ParseIntError> {
        Ok(text.parse::<u8>()? + 1)
    }
    rival().await;
    assert!(parse("x").await.is_err());
    assert_eq!(parse("1").await, Ok(2));
    assert_eq!(parse("x").await, Ok(2));
}

#[tokio::test]
async fn a_result_lasts_as_long_as_keep_says() {
    #[distributed_once(key = "once:expiry", keep = keep)]
    async fn work(keep: Duration, value: u8) -> Result<u8, Box<dyn std::error::Error>> {
        Ok(value)
    }
    rival().await;
    assert_eq!(work(Duration::from_millis(50), 1).await.unwrap(), 1);
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!(work(Duration::from_secs(60), 2).await.unwrap(), 2);
}

#[tokio::test]
async fn a_fingerprint_tells_a_retry_from_another_request() {
    #[distributed_once(key = "once:fingerprint", keep = "1h", fingerprint = (cents, &basket))]
    async fn charge(cents: u64, basket: HashMap<u32, u32>) -> Result<usize, Error> {
        Ok(basket.len())
    }
    // Each of these lists its entries in another order.
    let basket = |items| (0..items).map(|item| (item, 1)).collect();
    rival().await;
    assert_eq!(charge(500, basket(50)).await.unwrap(), 50);
    assert_eq!(charge(500, basket(50)).await.unwrap(), 50);
    for other in [charge(900, basket(50)).await, charge(500, basket(49)).await] {
        assert!(matches!(other, Err(Error::FingerprintMismatch { .. })));
    }
}

#[tokio::test]
async fn a_fingerprint_that_is_not_json_runs_no_body() {
    #[distributed_once(key = "once:unwritable", keep = "1h", fingerprint = seats)]
    async fn book(seats: HashMap<(u8, u8), u8>) -> Result<(), Error> {
        panic!("the body ran")
    }
    rival().await;
    let error = book([((1, 2), 3)].into()).await.unwrap_err();
    assert!(error.to_string().contains("fingerprint"), "{error}");
}

#[tokio::test]
async fn a_result_that_is_too_large_is_never_made_again() {
    #[distributed_once(key = "once:large", keep = "1h")]
    async fn work(runs: &AtomicU32) -> Result<String, Error> {
        runs.fetch_add(1, SeqCst);
        Ok("x".repeat(300 * 1024))
    }
    rival().await;
    let runs = AtomicU32::new(0);
    let _first = work(&runs).await;
    assert!(matches!(
        work(&runs).await,
        Err(Error::ResultNotKept { .. })
    ));
    assert_eq!(runs.into_inner(), 1);
}

#[tokio::test]
async fn a_function_that_borrows_nothing_finishes_for_the_retry() {
    #[distributed_once(key = "once:dropped", keep = "1h")]
    async fn charge(steps: Arc<[Notify; 2]>, attempt: u8) -> Result<u8, Error> {
        steps[0].notify_one();
        steps[1].notified().await;
        Ok(attempt)
    }
    rival().await;
    let steps = Arc::new([Notify::new(), Notify::new()]);
    tokio::select! {
        _ = charge(steps.clone(), 1) => panic!("the call ended"),
        () = steps[0].notified() => steps[1].notify_one(),
    }
    assert_eq!(charge(steps, 2).await.unwrap(), 1);
}

//! Kept results, and locks that are handed to another client.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{assert_granted_after, millis, pair, pass};
use crate::{Client, Error, Once};

fn job(client: &Client) -> Once {
    Once::new("job").client(client).keep(millis(60_000))
}

async fn give<T>(value: T) -> Result<T, Error> {
    Ok(value)
}

#[tokio::test(start_paused = true)]
async fn one_attempt_succeeds_and_everyone_gets_its_result_until_it_expires() {
    let (first, second) = pair();
    let (attempts, started) = (AtomicU32::new(0), Instant::now());
    let attempt = async |_| {
        pass(500).await;
        match attempts.fetch_add(1, SeqCst) {
            0 => Err(Error::Closed { key: None }),
            count => Ok(count),
        }
    };
    let calls = (0..900).map(|index| job([&first, &second][index % 2]).run(attempt));
    let results: Vec<_> = join_all(calls).await.into_iter().flatten().collect();
    assert_eq!(results, [1; 899]);
    assert!(started.elapsed() < millis(1020));
    assert_eq!(job(&second).get().await.unwrap(), Some(1));
    assert!(first.mutex("job").try_lock().await.unwrap().is_none());

    pass(60_010).await;
    assert_eq!(job(&first).run(attempt).await.unwrap(), 2);
    assert!(job(&second).forget().await.unwrap());
    assert_eq!(job(&first).get::<u32>().await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_result_that_cannot_be_given_never_causes_a_second_run() {
    let (client, _) = pair();
    let again = async |_| -> Result<u32, Error> { panic!("it ran again") };
    let is_not_kept = |error| matches!(error, Error::ResultNotKept { .. });

    let huge = job(&client).run(|_| give("x".repeat(256 * 1024))).await;
    assert!(is_not_kept(huge.unwrap_err()));
    assert!(is_not_kept(job(&client).run(again).await.unwrap_err()));

    job(&client).forget().await.unwrap();
    let secret = job(&client)
        .fingerprint("a")
        .run(|_| give("secret".to_owned()));
    secret.await.unwrap();
    let other_type = job(&client).run(again).await.unwrap_err();
    assert!(!other_type.to_string().contains("secret") && is_not_kept(other_type));
    let other_request = job(&client).fingerprint("b").run(again).await;
    assert!(matches!(
        other_request,
        Err(Error::FingerprintMismatch { .. })
    ));

    let no_keep = Once::new("other").client(&client).run(again).await;
    assert!(no_keep.unwrap_err().to_string().contains("`keep`"));
}

#[tokio::test(start_paused = true)]
async fn a_token_hands_over_once_with_no_gap_and_a_greater_fence() {
    let (client, worker) = pair();
    let keys = ["a.b-c", "é %"];
    let guard = client.mutex_all(keys).lock().await.unwrap();
    let fence = guard.fence();
    let waiters = [&client, &worker].map(|waiter| tokio::spawn(waiter.mutex(keys[0]).lock()));
    pass(10).await;
    let token = guard.into_token().await.unwrap();
    pass(5000).await;

    for index in 0..token.len() {
        let damaged = [&token[..index], "~", &token[index + 1..]].concat();
        assert!(matches!(
            worker.resume(&damaged).await,
            Err(Error::Config { .. })
        ));
    }
    let resumed = worker.resume(&format!(" {token}\n")).await.unwrap();
    assert!(resumed.fence() > fence && resumed.fences().map(|(key, _)| key).eq(keys));
    for again in [&client, &worker] {
        assert!(again.resume(&token).await.unwrap_err().is_lost());
    }
    pass(5000).await;
    assert!(resumed.is_held() && !waiters.iter().any(|waiter| waiter.is_finished()));
}

#[tokio::test(start_paused = true)]
async fn a_token_lapses_with_its_lease_and_needs_the_only_guard() {
    let (client, worker) = pair();
    let guard = client
        .mutex("key")
        .lease(millis(6000))
        .lock()
        .await
        .unwrap();
    let shared = guard.reenter().into_token().await;
    assert!(matches!(shared, Err(Error::Unsupported { .. })));
    pass(1000).await;
    let token = guard.into_token().await.unwrap();
    assert_granted_after(&worker, "key", 6000).await;
    assert!(worker.resume(&token).await.unwrap_err().is_lost());
}

#[tokio::test(start_paused = true)]
async fn a_result_of_256_kib_is_kept() {
    let (client, _) = pair();
    // Its JSON has two quotes.
    let largest = "x".repeat(256 * 1024 - 2);
    assert_eq!(
        job(&client).run(|_| give(largest.clone())).await.unwrap(),
        largest
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_cannot_be_run_once_inside_a_hold_of_its_key() {
    let (client, _) = pair();
    let inside = client
        .mutex("job")
        .run(|_| job(&client).run(|_| give(1)))
        .await;
    assert!(
        matches!(inside, Err(Error::Unsupported { .. })),
        "{inside:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_token_whose_keys_no_guard_could_have_is_damaged() {
    let (client, _) = pair();
    let checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);
    for keys in [vec![1, 1], vec![2, 1], (0..=crate::MAX_KEYS).collect()] {
        let parts = keys.iter().map(|key| format!(".{:032x}-30000-{key:04}", 7));
        let text = "dlock1".to_owned() + &String::from_iter(parts);
        let token = format!("{text}.{:08x}", checksum.checksum(text.as_bytes()));
        assert!(matches!(
            client.resume(&token).await,
            Err(Error::Config { .. })
        ));
    }
}

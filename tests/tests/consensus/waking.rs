//! Watches, by the servers' own counts.

use std::time::{Duration, Instant};

use dlock::LossReason;
use dlock_tests::process::{PATIENCE, wait_until};
use dlock_tests::servers::ensemble::Setup;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::support::{Store, assert_busy, connect, queue, soon, wait_for_waiters};

on_both![
    one_release_wakes_one_waiter_of_fifty,
    contention_on_ten_thousand_keys_leaves_nothing,
    a_holder_hears_of_its_removal_before_its_renewal,
    a_waiter_whose_entry_is_removed_queues_again,
    a_holds_age_leaves_out_its_wait,
    a_listing_of_many_pages_is_complete,
];

async fn one_release_wakes_one_waiter_of_fifty<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let client = connect(&store.url()).await;
    let holder = client.mutex("a").lock().await.unwrap();
    let mut waiters = Vec::new();
    for place in 1..=50 {
        waiters.push(queue(&connect(&store.url()).await, "a", place).await);
    }
    wait_until("all to watch", || store.figure(S::WATCHES) > 50.0);
    let before = store.figure(S::NOTICES);

    holder.unlock().await.unwrap();
    let _heir = soon(waiters.remove(0)).await.unwrap();
    sleep(Duration::from_millis(500)).await;
    let notices = store.figure(S::NOTICES) - before;
    // The holder watched its own entry too.
    assert!((1.0..=2.0).contains(&notices), "{notices} were told");
    assert!(!waiters.iter().any(|waiter| waiter.is_finished()));
}

async fn contention_on_ten_thousand_keys_leaves_nothing<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let (a, b) = (connect(&store.url()).await, connect(&store.url()).await);
    let contend = async |index: usize| {
        let (key, brief) = (index.to_string(), Duration::from_millis(index as u64 % 7));
        let guard = a.mutex(&key).lock().await.unwrap();
        match index % 3 {
            0 => drop(b.mutex(&key).wait(brief).lock().await.unwrap_err()),
            1 => drop(timeout(brief, b.mutex(&key).lock()).await.unwrap_err()),
            _ => {
                let (heir, ()) = tokio::join!(b.mutex(&key).lock(), async {
                    sleep(brief).await;
                    drop(guard);
                });
                drop(heir.unwrap());
            }
        }
    };
    for start in (0..10_000).step_by(250) {
        join_all((start..start + 250).map(&contend)).await;
    }
    // On etcd each client's stream keeps one watch, and a lease that has had a time-out keeps one key.
    wait_until("the entries to go", || {
        store.contents().iter().all(|name| name.contains("%lease-"))
    });
    wait_until("the watches to go", || store.figure(S::WATCHES) <= 2.0);
}

async fn a_holder_hears_of_its_removal_before_its_renewal<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let client = connect(&store.url()).await;
    let guard = client.mutex("a").lease(PATIENCE * 5).lock().await.unwrap();
    store.delete(store.contents().last().unwrap());
    assert_eq!(soon(guard.lost()).await, LossReason::Removed);
}

async fn a_waiter_whose_entry_is_removed_queues_again<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let (a, b) = (connect(&store.url()).await, connect(&store.url()).await);
    let holder = a.mutex("a").lock().await.unwrap();
    let before = store.contents();
    let waiter = queue(&b, "a", 1).await;
    let is_new = |name: &String| !before.contains(name) && name.contains("lock:a/");
    store.delete(&store.contents().into_iter().find(is_new).unwrap());

    let overtaker = queue(&connect(&store.url()).await, "a", 1).await;
    holder.unlock().await.unwrap();
    let overtaker = soon(overtaker).await.unwrap();
    wait_for_waiters(&a, "a", 1).await;
    assert!(!waiter.is_finished(), "a guard with no entry");
    drop(overtaker);
    let _guard = soon(waiter).await.unwrap();
    assert_busy(&a, "a").await;
}

async fn a_holds_age_leaves_out_its_wait<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let (a, b) = (connect(&store.url()).await, connect(&store.url()).await);
    let holder = a.mutex("a").lock().await.unwrap();
    let waiter = queue(&b, "a", 1).await;
    sleep(Duration::from_millis(300)).await;
    let released = Instant::now();
    drop(holder);
    let _guard = soon(waiter).await.unwrap();
    soon(async {
        while a.holders("a").await.unwrap()[0].age.unwrap() > released.elapsed() {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

async fn a_listing_of_many_pages_is_complete<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let client = connect(&store.url()).await;
    let keys: Vec<_> = (0..4200).map(|index| format!("{index:04}")).collect();
    // The readers of one key fill more than one of etcd's pages.
    let shared = std::iter::repeat_n(&keys[100], 200);
    let mut guards = Vec::new();
    for keys in keys.iter().chain(shared).collect::<Vec<_>>().chunks(250) {
        guards.extend(join_all(keys.iter().map(|key| client.rwlock(key).read())).await);
    }
    assert!(guards.iter().all(Result::is_ok));

    let mut listing = client.list("");
    let first = listing.next_page().await.unwrap().unwrap();
    assert!(first.len() < keys.len());
    let locks = [first, listing.collect().await.unwrap()].concat();
    assert!(locks.iter().map(|lock| &lock.key).eq(&keys));
    assert_eq!(locks[100].holders.len(), 201);
}

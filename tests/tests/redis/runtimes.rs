//! Under steady traffic, the caller's runtime sends the requests. Nothing that then happens to that runtime
//! may cost a hold, leave a key or stop a call.

use std::cell::Cell;
use std::thread::sleep as block;
use std::time::{Duration, Instant};

use dlock::{Client, Guard};
use dlock_tests::process::wait_until;
use dlock_tests::runtimes::{borrow_driver, both_flavours, on, one_thread};
use dlock_tests::servers::redis::RedisServer;
use tokio::runtime::{Builder, Handle};

use crate::support::{LONG_LEASE, SOON, connect, is_busy, lock, stored_names};

const LEASE: Duration = Duration::from_secs(1);

async fn short_hold(client: &Client, key: &str) -> Guard {
    client.mutex(key).lease(LEASE).lock().await.unwrap()
}

#[test]
#[ignore = "needs redis-server"]
fn a_blocked_runtime_keeps_its_holds_and_sends_its_releases() {
    for runtime in both_flavours() {
        let server = RedisServer::start();
        on(&runtime, async move {
            let client = connect(&server.url()).await;
            let kept = short_hold(&client, "kept").await;
            let dropped = client.mutex("dropped").lease(LONG_LEASE).lock().await;
            borrow_driver(&client).await;
            drop(dropped.unwrap());
            wait_until("the release", || stored_names(&server) == ["lock:kept"]);
            block(2 * LEASE);
            assert!(kept.is_held());
            kept.unlock().await.unwrap();
        });
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_runtime_that_is_too_busy_to_look_at_its_sockets_keeps_its_holds() {
    let server = RedisServer::start();
    let mut builder = Builder::new_current_thread();
    let runtime = builder.event_interval(u32::MAX).enable_all().build();
    on(&runtime.unwrap(), async move {
        let client = connect(&server.url()).await;
        let kept = short_hold(&client, "kept").await;
        borrow_driver(&client).await;
        // Each new call has the driver polled, but the runtime always has a task to run.
        let (start, mut calls) = (Instant::now(), Vec::new());
        while start.elapsed() < 2 * LEASE {
            let mutex = client.mutex(format!("key{}", calls.len()));
            calls.push(tokio::spawn(mutex.lock()));
            let work = tokio::spawn(async { block(Duration::from_millis(2)) });
            work.await.unwrap();
        }
        assert!(kept.is_held());
        for call in calls {
            call.await.unwrap().unwrap().unlock().await.unwrap();
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn the_connection_and_the_holds_outlive_the_runtime() {
    for runtime in both_flavours() {
        let server = RedisServer::start();
        let client = runtime.block_on(connect(&server.url()));
        let kept = on(&runtime, {
            let client = client.clone();
            async move {
                let kept = short_hold(&client, "kept").await;
                borrow_driver(&client).await;
                kept
            }
        });
        let before = server.call::<u64>(&["CLIENT", "ID"]);
        drop(runtime);
        block(2 * LEASE);
        assert!(kept.is_held());
        one_thread().block_on(kept.unlock()).unwrap();
        let after = server.call::<u64>(&["CLIENT", "ID"]);
        assert_eq!(after, before + 1, "the client connected again");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_blocks_the_runtime_is_answered() {
    let server = RedisServer::start();
    on(&one_thread(), async move {
        let client = connect(&server.url()).await;
        borrow_driver(&client).await;
        let guard = client.mutex("blocking").blocking_lock().unwrap();
        borrow_driver(&client).await;
        // This one does not say that it blocks.
        let mut unlock = std::pin::pin!(guard.unlock());
        let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
        let give_up = Instant::now() + SOON;
        while unlock
            .as_mut()
            .poll(context)
            .map(Result::unwrap)
            .is_pending()
        {
            assert!(Instant::now() < give_up);
            block(Duration::from_millis(1));
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_second_runtime_is_served_while_the_first_is_blocked() {
    let server = RedisServer::start();
    on(&one_thread(), async move {
        let client = connect(&server.url()).await;
        let _held = lock(&client, "held").await;
        borrow_driver(&client).await;
        let other = std::thread::spawn(move || {
            on(&one_thread(), async move {
                assert!(is_busy(&client, "held").await);
                borrow_driver(&client).await;
            });
        });
        other.join().unwrap();
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_runtime_without_io_or_timers_can_lock_and_sees_no_panic() {
    thread_local! {
        static PANICS: Cell<u32> = const { Cell::new(0) };
    }
    let harness = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        PANICS.set(PANICS.get() + 1);
        harness(info);
    }));
    let server = RedisServer::start();
    on(
        &Builder::new_current_thread().build().unwrap(),
        async move {
            let (client, start) = (connect(&server.url()).await, Instant::now());
            while start.elapsed() < LEASE {
                lock(&client, "bare").await.unlock().await.unwrap();
                assert_eq!(Handle::current().metrics().num_alive_tasks(), 1);
            }
        },
    );
    assert_eq!(PANICS.get(), 0);
    assert!(std::panic::catch_unwind(|| panic!("the hook is back")).is_err());
    assert_eq!(PANICS.get(), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_runtime_whose_time_is_paused_gives_the_driver_back() {
    let server = RedisServer::start();
    on(&one_thread(), async move {
        let client = connect(&server.url()).await;
        borrow_driver(&client).await;
        tokio::time::pause();
        let paused_at = tokio::time::Instant::now();
        let start = Instant::now();
        while start.elapsed() < LEASE {
            lock(&client, "paused").await.unlock().await.unwrap();
        }
        assert_eq!(Handle::current().metrics().num_alive_tasks(), 1);
        // Only the timer that the driver had left there may have moved the clock.
        assert!(paused_at.elapsed() <= 2 * LEASE);
    });
}

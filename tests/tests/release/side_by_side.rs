//! A fleet in the middle of an upgrade: old and new processes exclude each other, on every store.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::time::{Duration, Instant};

use dlock::{Client, Error, Guard, Once};
use dlock_tests::servers::ensemble::{Ensemble, Setup};
use dlock_tests::servers::redis::{
    RedisCluster, RedisConfig, RedisSentinel, RedisServer, RedlockNodes, with_parameters,
};
use dlock_tests::servers::sql::{Engine, SqlServer};
use dlock_tests::servers::zookeeper::ZooKeeper;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::worker::Kind::{self, MinHold, Mutex, Permit, Read};
use crate::worker::OldWorker;

#[tokio::test]
#[ignore = "needs git and redis-server"]
async fn redis() {
    let server = RedisServer::start();
    upgrade(&server.url(), &[]).await;
}

#[tokio::test]
#[ignore = "needs git and redis-server"]
async fn redis_that_may_evict() {
    let config = RedisConfig::default().set("maxmemory 100mb");
    let server = RedisServer::start_with(&config.set("maxmemory-policy volatile-lru"));
    upgrade(&with_parameters(&server.url(), "eviction=allow"), &[]).await;
}

#[tokio::test]
#[ignore = "needs git and redis-server"]
async fn redis_in_the_redisson_layout() {
    let server = RedisServer::start();
    upgrade(
        &with_parameters(&server.url(), "layout=redisson"),
        &[Read, Permit],
    )
    .await;
}

#[tokio::test]
#[ignore = "needs git and redis-server"]
async fn sentinel() {
    let servers = RedisSentinel::start(&RedisConfig::default(), 1);
    upgrade(&servers.url(), &[]).await;
}

#[tokio::test]
#[ignore = "needs git and redis-server"]
async fn cluster() {
    let servers = RedisCluster::start(&RedisConfig::default(), 0);
    upgrade(&servers.url(), &[]).await;
}

#[tokio::test]
#[ignore = "needs git and redis-server"]
async fn redlock() {
    let servers = RedlockNodes::start(&RedisConfig::default(), 3);
    upgrade(&servers.url(), &[Permit]).await;
}

#[tokio::test]
#[ignore = "needs git and PostgreSQL"]
async fn postgres() {
    let server = SqlServer::start(Engine::Postgres);
    upgrade(&server.url(), &[]).await;
}

#[tokio::test]
#[ignore = "needs git and MariaDB"]
async fn mysql() {
    let server = SqlServer::start(Engine::MySql);
    upgrade(&server.url(), &[]).await;
}

#[tokio::test]
#[ignore = "needs git"]
async fn sqlite() {
    let file = SqlServer::start(Engine::Sqlite);
    upgrade(&file.url(), &[]).await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
#[ignore = "needs git and etcd"]
async fn etcd() {
    let server = dlock_tests::servers::etcd::Etcd::start(Setup::SINGLE);
    upgrade(&server.url(), &[]).await;
}

#[tokio::test]
#[ignore = "needs git and ZooKeeper"]
async fn zookeeper() {
    let server = ZooKeeper::start(Setup::SINGLE);
    upgrade(&server.url(), &[MinHold]).await;
}

async fn upgrade(url: &str, unsupported: &[Kind]) {
    // The release has the store to itself at first, so the new code opens what it left.
    let mut first = OldWorker::start(url);
    let fence = first.lock(Mutex, "early").await;
    let new = Client::connect(url).await.unwrap();
    assert!(try_lock(&new, Mutex, "early").await.is_none());
    let holders = new.holders("early").await.unwrap();
    assert!(
        holders.len() == 1 && holders[0].fence.is_none_or(|it| it == fence),
        "{holders:?}"
    );
    first.unlock("early").await;
    assert!(new.mutex("early").lock().await.unwrap().fence() > fence);

    // These start on a store that the new code has written to.
    let old = || OldWorker::start(url);
    let supports = |kind: &Kind| !unsupported.contains(kind);
    let kinds = Vec::from_iter([Mutex, Read, Permit].into_iter().filter(supports));
    tokio::join!(
        kinds_exclude_each_other(old(), &new, &kinds),
        waiters_take_turns_with_rising_fences(old(), &new),
        a_delay_holds_back_the_release(old(), &new),
        a_grace_period_holds_back_the_release(old(), &new, url),
        a_kept_value_is_a_taken_key(old(), &new),
        async {
            if supports(&MinHold) {
                minimum_holds_are_kept_to(old(), &new).await;
            }
        },
    );
}

async fn try_lock(client: &Client, kind: Kind, key: &str) -> Option<Guard> {
    // The note is a field that the release does not know.
    let (mutex, note) = (client.mutex(key), "a note: with; separators");
    let outcome = match kind {
        Mutex => mutex.note(note).try_lock().await,
        MinHold => {
            mutex
                .note(note)
                .min_hold(Duration::from_secs(50))
                .try_lock()
                .await
        }
        Read => client.rwlock(key).note(note).try_read().await,
        Permit => client.semaphore(key, 2).note(note).try_acquire().await,
    };
    outcome.unwrap()
}

async fn kinds_exclude_each_other(mut old: OldWorker, new: &Client, kinds: &[Kind]) {
    for (&held, &asked) in kinds.iter().flat_map(|a| kinds.iter().map(move |b| (a, b))) {
        let may_share = held == asked && held != Mutex;

        let key = &format!("old-{held:?}-new-{asked:?}");
        old.lock(held, key).await;
        let second = try_lock(new, asked, key).await;
        assert_eq!(second.is_some(), may_share, "{key}");
        if may_share && held == Permit {
            assert!(
                try_lock(new, Permit, key).await.is_none(),
                "{key}: a third permit"
            );
        }

        let key = &format!("new-{held:?}-old-{asked:?}");
        let _first = try_lock(new, held, key).await.expect("a free key");
        assert_eq!(old.count_holders(key).await, 1, "{key}");
        assert_eq!(old.try_lock(asked, key).await.is_some(), may_share, "{key}");
        if may_share && held == Permit {
            assert_eq!(
                old.try_lock(Permit, key).await,
                None,
                "{key}: a third permit"
            );
        }
    }
}

async fn waiters_take_turns_with_rising_fences(mut old: OldWorker, new: &Client) {
    let (is_taken, fences) = (Cell::new(false), RefCell::new(Vec::new()));
    let visit = async |fence| {
        assert!(!is_taken.replace(true), "two holders at once");
        fences.borrow_mut().push(fence);
        sleep(Duration::from_millis(20)).await;
        is_taken.set(false);
    };
    let old_turns = async {
        for _ in 0..10 {
            visit(old.lock(Mutex, "turns").await).await;
            old.unlock("turns").await;
        }
    };
    let new_turns = async || {
        for _ in 0..10 {
            let guard = new.mutex("turns").lock().await.unwrap();
            visit(guard.fence()).await;
        }
    };
    tokio::join!(old_turns, new_turns(), new_turns());
    let fences = fences.into_inner();
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

async fn a_delay_holds_back_the_release(mut old: OldWorker, new: &Client) {
    let delay = Duration::from_secs(2);
    let (started, has_started) = oneshot::channel();
    let call = new
        .mutex("delay")
        .lock_delay(delay)
        .run(async |guard: Guard| {
            let _ = started.send(guard.fence());
            pending::<Result<(), Error>>().await
        });
    let mut call = Box::pin(call);
    let fence = tokio::select! {
        outcome = &mut call => panic!("the body ended with {outcome:?}"),
        fence = has_started => fence.unwrap(),
    };
    let dropped = Instant::now();
    drop(call);
    assert!(old.lock(Mutex, "delay").await > fence);
    assert!(
        dropped.elapsed() > delay * 9 / 10,
        "{:?}",
        dropped.elapsed()
    );
}

async fn a_grace_period_holds_back_the_release(mut old: OldWorker, new: &Client, url: &str) {
    let mutex = new.mutex("forced").lease(Duration::from_secs(6));
    let guard = mutex.lock().await.unwrap();
    let successor = async {
        // The release goes by etcd's revisions alone, so there it is held back only if it asks afterwards.
        while url.starts_with("etcd") && guard.is_held() {
            sleep(Duration::from_millis(10)).await;
        }
        assert!(old.lock(Mutex, "forced").await > guard.fence());
        assert!(guard.confirmed_for().is_zero(), "two holders at once");
        Instant::now()
    };
    let force = async {
        sleep(Duration::from_millis(300)).await;
        let start = Instant::now();
        assert!(new.force_unlock("forced").await.unwrap());
        (start, start.elapsed())
    };
    let (granted, (start, took)) = tokio::join!(successor, force);
    // The call waits out the grace period, so this fails if the release takes that for a free key.
    let least = (took / 2).min(dlock::backend::DEFAULT_GRACE / 2);
    assert!(
        granted - start >= least,
        "granted {:?} into {took:?}",
        granted - start
    );
}

async fn a_kept_value_is_a_taken_key(mut old: OldWorker, new: &Client) {
    let once = Once::new("done").client(new).keep(Duration::from_secs(50));
    match once
        .run(async |_| Ok::<_, Error>("a result".to_owned()))
        .await
    {
        Err(Error::Unsupported { .. }) => return,
        outcome => outcome.unwrap(),
    };
    assert_eq!(old.try_lock(Mutex, "done").await, None);
    assert_eq!(old.count_holders("done").await, 1);
    // What the release wrote while it tried must not have cost the value.
    assert_eq!(
        once.get::<String>().await.unwrap().as_deref(),
        Some("a result")
    );
}

async fn minimum_holds_are_kept_to(mut old: OldWorker, new: &Client) {
    old.lock(MinHold, "old-tick").await;
    old.unlock("old-tick").await;
    assert!(try_lock(new, Mutex, "old-tick").await.is_none());

    let guard = try_lock(new, MinHold, "new-tick")
        .await
        .expect("a free key");
    guard.unlock().await.unwrap();
    assert_eq!(old.try_lock(Mutex, "new-tick").await, None);
}

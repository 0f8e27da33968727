//! When the lock is taken and released.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use async_trait::async_trait;
use dlock::{Client, Error, Guard, distributed_lock};
use dlock_tests::block_on;
use futures_util::future::join_all;
use tokio::sync::oneshot;

use crate::rival;

#[tokio::test(flavor = "multi_thread")]
async fn racing_calls_lose_no_update() {
    static COUNT: AtomicU32 = AtomicU32::new(0);

    #[distributed_lock(key = "race", client = locks, wait = "forever")]
    async fn increment(locks: Client) -> Result<(), Error> {
        let read = COUNT.load(SeqCst);
        tokio::task::yield_now().await;
        COUNT.store(read + 1, SeqCst);
        Ok(())
    }
    let clients = [rival().await, rival().await];
    // Calls joined in one task are strangers too.
    let task = |index: usize| join_all([0, 1].map(|_| increment(clients[index % 2].clone())));
    for results in join_all((0..100).map(|index| tokio::spawn(task(index)))).await {
        results.unwrap().into_iter().for_each(Result::unwrap);
    }
    assert_eq!(COUNT.load(SeqCst), 200);
}

#[tokio::test]
async fn nested_calls_re_enter_and_spawned_ones_do_not() {
    #[distributed_lock(key = "nested", wait = "0s", guard = lock)]
    async fn fences(depth: u8) -> Result<Vec<u64>, Error> {
        let mut found = match depth {
            0 => Vec::new(),
            _ => Box::pin(fences(depth - 1)).await?,
        };
        assert!(
            tokio::spawn(stranger())
                .await
                .unwrap()
                .unwrap_err()
                .is_busy()
        );
        found.push(lock.fence());
        Ok(found)
    }
    #[distributed_lock(key = "nested", wait = "0s")]
    async fn stranger() -> Result<(), Error> {
        Ok(())
    }
    rival().await;
    let found = fences(3).await.unwrap();
    assert_eq!(found, [found[0]; 4]);
    stranger().await.unwrap();
}

#[tokio::test]
async fn every_way_out_releases() {
    #[distributed_lock(key = "exit", wait = "0s", on_cancel = "release")]
    async fn work(body: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
        body.await
    }
    let is_free = async || work(async { Ok(()) }).await.is_ok();
    rival().await;

    let failed = work(async { Err(Error::Closed { key: None }) }).await;
    assert!(matches!(failed, Err(Error::Closed { .. })));
    assert!(is_free().await);

    let panicked = tokio::spawn(work(async { panic!("on purpose") })).await;
    assert!(panicked.unwrap_err().is_panic());
    assert!(is_free().await);

    let (started, has_started) = oneshot::channel();
    let task = tokio::spawn(work(async {
        started.send(()).unwrap();
        std::future::pending().await
    }));
    has_started.await.unwrap();
    assert!(!is_free().await);
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    assert!(is_free().await);
}

/// Records, as it is dropped, its name and whether its key is still held.
struct Witness<'a> {
    name: &'static str,
    key: &'static str,
    drops: &'a Mutex<Vec<(&'static str, bool)>>,
}

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        // On another thread, so that it does not re-enter. A try is ordered after any earlier release.
        let taken: Option<Guard> =
            block_on(async { dlock::Mutex::new(self.key).try_lock().await.unwrap() });
        self.drops
            .lock()
            .unwrap()
            .push((self.name, taken.is_none()));
    }
}

const LAST_TO_FIRST: [(&str, bool); 3] = [("c", true), ("b", true), ("a", true)];

#[tokio::test]
async fn parameters_are_dropped_in_order_before_the_release() {
    #[distributed_lock(key = "drops")]
    async fn work(_a: Witness<'_>, _: Witness<'_>, (_c,): (Witness<'_>,)) -> Result<(), Error> {
        Ok(())
    }
    rival().await;
    let drops = Mutex::default();
    let [a, b, c] = ["a", "b", "c"].map(|name| Witness {
        name,
        key: "drops",
        drops: &drops,
    });
    work(a, b, (c,)).await.unwrap();
    assert_eq!(*drops.lock().unwrap(), LAST_TO_FIRST);
}

#[tokio::test]
async fn so_are_those_of_an_async_trait_method() {
    #[async_trait]
    trait Work: Sized {
        async fn work(self, b: Witness<'_>, c: (Witness<'_>,)) -> Result<(), Error>;
    }
    #[async_trait]
    impl Work for Witness<'_> {
        #[distributed_lock(key = "<self.key>")]
        async fn work(self, _: Witness<'_>, (_c,): (Witness<'_>,)) -> Result<(), Error> {
            Ok(())
        }
    }
    rival().await;
    let drops = Mutex::default();
    let [a, b, c] = ["a", "b", "c"].map(|name| Witness {
        name,
        key: "drops:trait",
        drops: &drops,
    });
    a.work(b, (c,)).await.unwrap();
    assert_eq!(*drops.lock().unwrap(), LAST_TO_FIRST);
}

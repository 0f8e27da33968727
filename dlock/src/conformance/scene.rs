//! What a case works with: clients, keys of its own, and checks that hold on a loaded machine.
//!
//! Cases assert that nothing happens too early, which load cannot break. What must happen is given
//! [`PATIENCE`], which is less than the default lease, so that expiry never stands in for a release.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Link, Suite};
use crate::backend::ForceUnlock;
use crate::{Client, Error, Guard, HoldState, LossReason};

pub(super) const PATIENCE: Duration = Duration::from_secs(20);
/// Long enough for a wrong grant to show.
pub(super) const MOMENT: Duration = Duration::from_millis(300);
/// Long enough for a loaded store to answer, so that the wait ends in `Busy` and not in `Unavailable`.
pub(super) const SHORT_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Scene {
    /// Three clients that all cases share. To the store, each is a process.
    pub a: Client,
    pub b: Client,
    pub c: Client,
    /// The key of a case that needs only one.
    pub key: String,
    /// A lease short enough to wait out.
    pub lease: Duration,
    pub suite: Arc<Suite>,
    pub prefix: String,
    used: Arc<Mutex<Used>>,
}

#[derive(Default)]
struct Used {
    keys: BTreeSet<String>,
    clients: Vec<Client>,
    links: Vec<Arc<dyn Link>>,
}

impl Scene {
    pub fn new(suite: Arc<Suite>, [a, b, c]: [Client; 3]) -> Self {
        let prefix = format!("case-{:012x}:", fastrand::u64(..) >> 16);
        let (key, lease, used) = (String::new(), suite.short_lease, Arc::default());
        let mut scene = Self {
            a,
            b,
            c,
            key,
            lease,
            suite,
            prefix,
            used,
        };
        scene.key = scene.named("key");
        scene
    }

    /// A key that must be free when the case ends.
    pub fn named(&self, name: impl ToString) -> String {
        let key = format!("{}{}", self.prefix, name.to_string());
        self.used.lock().unwrap().keys.insert(key.clone());
        key
    }

    pub fn clients(&self) -> [&Client; 3] {
        [&self.a, &self.b, &self.c]
    }

    /// A client that has not connected yet, behind a link of its own.
    pub fn cold_link(&self) -> (Client, Arc<dyn Link>) {
        let (store, link) = self.suite.link.as_ref().expect("the case needs a link")();
        let client = store.client();
        let mut used = self.used.lock().unwrap();
        used.clients.push(client.clone());
        used.links.push(Arc::clone(&link));
        (client, link)
    }

    /// A client that has already locked through a link of its own.
    pub async fn link(&self) -> (Client, Arc<dyn Link>) {
        let (client, link) = self.cold_link();
        let guard = granted(client.mutex(self.named("warm-up")).lock()).await;
        guard.unlock().await.unwrap();
        (client, link)
    }

    /// Gives `count` waiters time to reach the store. Not every store can say when they have.
    pub async fn let_queue(&self, key: &str, count: usize) {
        let start = Instant::now();
        while start.elapsed() < MOMENT * 3 && self.c.inspect(key).await.unwrap().waiters < count {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Asserts that the store refuses `key` to a client that has nothing to do with it.
    pub async fn assert_taken(&self, key: &str) {
        let guard = self.c.mutex(key).try_lock().await.unwrap();
        assert!(guard.is_none(), "{key:?} should be held, but was granted");
    }

    /// Asserts that the store grants `key` at the first try.
    pub async fn assert_free(&self, key: &str) {
        let guard = self.c.mutex(key).try_lock().await.unwrap();
        let guard = guard.unwrap_or_else(|| panic!("{key:?} should be free, but was busy"));
        guard.unlock().await.unwrap();
    }

    /// Asserts that `key` has no live holder but stays taken, and that the store says why and for how long.
    pub async fn assert_kept(&self, key: &str, state: HoldState, length: Duration) {
        let holders = self.c.holders(key).await.unwrap();
        let states: Vec<_> = holders.iter().map(|holder| holder.state).collect();
        assert_eq!(states, [state], "{holders:?}");

        let result = soon(self.c.mutex(key).wait(Duration::ZERO).lock()).await;
        // A store may round up to whole seconds.
        let expected = length.saturating_sub(PATIENCE)..=length + Duration::from_secs(2);
        assert!(
            matches!(result, Err(Error::Busy { retry_after: Some(time), .. }) if expected.contains(&time)),
            "expected Busy for about {length:?}, got {result:?}"
        );
    }

    /// Takes `key` from its holders with no grace period, so that they are unlikely to know yet.
    pub async fn snatch(&self, key: &str) {
        let how = ForceUnlock::default().immediate();
        let was_held = self.c.force_unlock_with(key, how).await.unwrap();
        assert!(was_held, "{key:?} should have been held");
    }

    /// Waits until `key` has no holder and no waiter.
    pub async fn vacated(&self, key: &str) {
        eventually(&format!("{key:?} is vacant"), || async {
            let info = self.c.inspect(key).await.unwrap();
            (info.holders.is_empty() && info.waiters == 0)
                .then_some(())
                .ok_or(info)
        })
        .await;
    }

    /// The end of every case. Clients are closed last, since that could sweep away a leak.
    pub async fn finish(self) {
        let used = std::mem::take(&mut *self.used.lock().unwrap());
        used.links.iter().for_each(|link| link.heal());
        for key in &used.keys {
            self.vacated(key).await;
        }
        for client in &used.clients {
            client.close().await;
        }
    }
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.expect("build a runtime").block_on(future)
}

/// Polls `check` until it is `Ok`. The last `Err` goes in the failure.
pub(super) async fn eventually<T, E: Debug, F: Future<Output = Result<T, E>>>(
    what: &str,
    mut check: impl FnMut() -> F,
) -> T {
    let start = Instant::now();
    loop {
        match check().await {
            Ok(value) => return value,
            Err(last) => assert!(
                start.elapsed() < PATIENCE,
                "never saw that {what}: {last:?}"
            ),
        }
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(5), MOMENT)).await;
    }
}

/// Awaits what must end within [`PATIENCE`]. A failure names the caller's line.
#[track_caller]
pub(super) fn soon<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let caller = std::panic::Location::caller();
    async move {
        let result = timeout(PATIENCE, future).await;
        result.unwrap_or_else(|_| panic!("still waiting after {PATIENCE:?} at {caller}"))
    }
}

/// Awaits a call that must get its lock within [`PATIENCE`].
#[track_caller]
pub(super) fn granted(
    call: impl Future<Output = Result<Guard, Error>>,
) -> impl Future<Output = Guard> {
    let (caller, call) = (std::panic::Location::caller(), soon(call));
    async move {
        call.await
            .unwrap_or_else(|error| panic!("no grant at {caller}: {error}"))
    }
}

/// Starts a call that must get its lock, in a task of its own.
#[track_caller]
pub(super) fn waiter(
    call: impl Future<Output = Result<Guard, Error>> + Send + 'static,
) -> Task<Guard> {
    spawn(granted(call))
}

pub(super) fn spawn<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> Task<T> {
    Task(tokio::spawn(future))
}

/// A task whose panic becomes the case's, with its message.
pub(super) struct Task<T>(tokio::task::JoinHandle<T>);

impl<T> Task<T> {
    pub async fn join(self) -> T {
        self.0
            .await
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    pub async fn abort(self) {
        self.0.abort();
        drop(self.0.await);
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

pub(super) async fn join_all<T>(tasks: impl IntoIterator<Item = Task<T>>) -> Vec<T> {
    futures_util::future::join_all(tasks.into_iter().map(Task::join)).await
}

#[track_caller]
pub(super) fn assert_lost<T: Debug>(result: Result<T, Error>, expected: LossReason) {
    let as_expected = matches!(&result, Err(Error::Lost { reason, .. }) if *reason == expected);
    assert!(
        as_expected,
        "expected a loss with the reason {expected:?}, got {result:?}"
    );
}

/// Asserts that a wait of a few milliseconds ran out, whether or not the store had answered by then.
#[track_caller]
pub(super) fn assert_timed_out(error: Error) {
    assert!(
        matches!(error, Error::Busy { .. } | Error::Unavailable { .. }),
        "{error}"
    );
}

/// Asserts that `least` has passed, less what a store's rounding may take off.
#[track_caller]
pub(super) fn assert_lasted(start: Instant, least: Duration) {
    let took = start.elapsed();
    assert!(
        took + Duration::from_millis(20) >= least,
        "it took {took:?}, less than {least:?}"
    );
}

/// Counts who is inside a critical section.
#[derive(Clone, Default)]
pub(super) struct Room(Arc<AtomicUsize>);

impl Room {
    /// Stays long enough for others to run, and asserts that at most `capacity` are inside.
    pub async fn visit(&self, capacity: usize) {
        let inside = self.0.fetch_add(1, SeqCst) + 1;
        assert!(inside <= capacity, "{inside} holders were inside at once");
        sleep(Duration::from_millis(2)).await;
        self.0.fetch_sub(1, SeqCst);
    }

    pub fn is_empty(&self) -> bool {
        self.0.load(SeqCst) == 0
    }
}

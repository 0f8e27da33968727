//! What several of these tests need.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use dlock::{Client, Error, Guard, Once};
use dlock_tests::servers::redis::RedisServer;
use redis::FromRedisValue;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// Long enough for a loaded machine, and shorter than the default lease, so that expiry hides nothing.
pub const SOON: Duration = Duration::from_secs(20);

/// Too long for a renewal or an expiry to come during a test.
pub const LONG_LEASE: Duration = Duration::from_secs(3600);

pub const MARKER: &[u8] = b"lock:\xffmarker";
pub const LEDGER: &[u8] = b"lock:\xffmarker:holds";
pub const COUNTER: &[u8] = b"lock:\xfffence";

/// The ACL rule that the manual gives.
pub fn smallest_rule() -> String {
    let manual = include_str!("../../../docs/redis.md");
    let (_, rule) = manual.split_once("ACL SETUSER locks on >secret ").unwrap();
    rule.lines().next().unwrap().to_owned()
}

pub async fn connect(url: &str) -> Client {
    Client::builder(url).wait(SOON).connect().await.unwrap()
}

pub async fn lock(client: &Client, key: &str) -> Guard {
    client.mutex(key).lock().await.unwrap()
}

pub async fn is_busy(client: &Client, key: &str) -> bool {
    client.mutex(key).try_lock().await.unwrap().is_none()
}

/// Keeps `value` on a key, unless it has one, and returns the one that it has.
pub async fn keep_value(client: &Client, key: &str, value: &str, keep: Duration) -> String {
    let once = Once::new(key).client(client).keep(keep);
    let kept = once.run(async |_| Ok::<_, Error>(value.to_owned())).await;
    kept.unwrap()
}

/// The text of the `Config` error with which connecting fails.
pub async fn refusal(url: &str) -> String {
    match Client::connect(url).await {
        Err(error @ Error::Config { .. }) => {
            assert!(!format!("{error:?}").contains("secret"), "{error:?}");
            error.to_string()
        }
        other => panic!("{url}: expected a Config error, got {other:?}"),
    }
}

pub async fn weaknesses(client: &Client) -> String {
    let findings = client.check().await.unwrap().into_iter();
    let weaknesses = findings.filter_map(|finding| finding.is_weakness.then_some(finding.text));
    weaknesses.collect()
}

/// The codes of all findings.
pub async fn finding_codes(url: &str) -> Vec<&'static str> {
    let findings = connect(url).await.check().await.unwrap();
    findings.iter().map(|finding| finding.code).collect()
}

/// Every key but those that a server keeps for good.
pub fn stored_names(server: &RedisServer) -> Vec<String> {
    let permanent =
        ["fence", "marker", "marker:holds", "marker:clock"].map(|end| format!("\u{fffd}{end}"));
    let mut names = server.keys();
    names.retain(|name| !permanent.iter().any(|end| name.ends_with(end)));
    names
}

/// A body that works for as long as it is let, under a lock with a [`LONG_LEASE`].
pub struct Worker {
    pub fence: u64,
    pub task: JoinHandle<Result<(), Error>>,
    steps: Arc<AtomicU64>,
}

impl Worker {
    pub async fn start(client: &Client, key: &str) -> Self {
        let steps = Arc::new(AtomicU64::new(0));
        let (mutex, counted) = (client.mutex(key).lease(LONG_LEASE), steps.clone());
        let (started, fence) = oneshot::channel();
        let task = tokio::spawn(async move {
            let work = async move |guard: Guard| {
                started.send(guard.fence()).unwrap();
                loop {
                    counted.fetch_add(1, SeqCst);
                    sleep(Duration::from_millis(5)).await;
                }
            };
            mutex.run(work).await
        });
        let fence = fence.await.unwrap();
        Self { fence, task, steps }
    }

    /// Whether it takes a step within `period`.
    pub async fn works_within(&self, period: Duration) -> bool {
        let before = self.steps.load(SeqCst);
        let stepped = async {
            while self.steps.load(SeqCst) == before {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(period, stepped).await.is_ok()
    }

    /// Checks that it has stopped by the time `heir` was granted, which has a greater fence.
    pub async fn expect_stopped_for(&self, heir: &Guard, context: &str) {
        assert!(
            !self.works_within(Duration::from_millis(300)).await,
            "{context}: two holders"
        );
        assert!(heir.fence() > self.fence, "{context}: the fence fell");
    }
}

/// Runs a command whose words need not be UTF-8.
pub fn call<T: FromRedisValue>(server: &RedisServer, words: &[&[u8]]) -> T {
    let mut connection = server.connection();
    redis::Cmd::new().arg(words).query(&mut connection).unwrap()
}

/// Starts a task that waits for a held key, and returns once it is in the key's queue.
pub async fn queue_for(client: &Client, key: &str) -> JoinHandle<Result<Guard, Error>> {
    let waiters = async || client.inspect(key).await.unwrap().waiters;
    let before = waiters().await;
    let waiter = tokio::spawn(client.mutex(key).lock());
    let queued = async {
        while waiters().await <= before {
            sleep(Duration::from_millis(2)).await;
        }
    };
    timeout(SOON, queued).await.expect("a place in the queue");
    waiter
}

/// Checks that a key excludes a second client, and then passes to it.
pub async fn expect_working_locks(url: &str) {
    let (first, second) = (connect(url).await, connect(url).await);
    let guard = lock(&first, "probe").await;
    assert!(is_busy(&second, "probe").await);
    let waiter = queue_for(&second, "probe").await;
    let fence = guard.fence();
    guard.unlock().await.unwrap();
    let heir = waiter.await.unwrap().unwrap();
    assert!(heir.fence() > fence);
    heir.unlock().await.unwrap();
}

//! What several of these tests need.

use std::fmt::Debug;
use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

use dlock::{Client, Error, Guard};
use dlock_tests::interop::Peer;
use dlock_tests::process::wait_until;
use dlock_tests::proxy::Proxy;
use dlock_tests::servers::redis::{RedisCluster, RedisConfig, RedisServer};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// Long enough for a loaded machine, and shorter than the default lease, so that expiry hides nothing.
pub const SOON: Duration = Duration::from_secs(25);

/// A lease that a test can wait out, and that a loaded machine can keep renewed.
pub const SHORT_LEASE: Duration = Duration::from_secs(3);

/// Settings under which a dead primary is soon replaced.
pub fn quick_failover() -> RedisConfig {
    RedisConfig::default().failure_timeout(Duration::from_secs(2))
}

pub async fn connect(url: &str) -> Client {
    let client = Client::builder(url).wait(SOON).connect().await;
    client.expect("connect")
}

pub async fn lock(client: &Client, key: &str) -> Guard {
    client.mutex(key).lock().await.expect("lock")
}

/// Checks that someone else has the key, riding out any outage.
pub async fn expect_busy(client: &Client, key: &str) {
    let ask = async {
        loop {
            match client.mutex(key).try_lock().await {
                Ok(guard) => return assert!(guard.is_none(), "{key:?} was granted twice"),
                Err(Error::Unavailable { .. }) => sleep(Duration::from_millis(50)).await,
                Err(error) => panic!("{error}"),
            }
        }
    };
    timeout(SOON, ask).await.expect("an answer from the store");
}

#[track_caller]
pub fn expect_unavailable(outcome: Result<impl Debug, Error>) {
    assert!(
        matches!(outcome, Err(Error::Unavailable { .. })),
        "{outcome:?}"
    );
}

/// The text of a `Config` error.
#[track_caller]
pub fn config_error(outcome: Result<impl Debug, Error>) -> String {
    match outcome {
        Err(error @ Error::Config { .. }) => error.to_string(),
        other => panic!("expected a Config error, got {other:?}"),
    }
}

/// Runs async scenarios on a thread each, since they spend most of their time waiting.
macro_rules! side_by_side {
    ($($scenario:ident),+ $(,)?) => {
        let spawn = |name: &str, scenario: fn()| {
            let thread = std::thread::Builder::new().name(name.into());
            thread.spawn(scenario).expect("spawn a scenario")
        };
        let threads = [$(spawn(stringify!($scenario), || dlock_tests::block_on($scenario()))),+];
        for outcome in threads.map(|thread| thread.join()) {
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    };
}
pub(crate) use side_by_side;

pub fn other_primary<'a>(redis: &'a RedisCluster, than: &RedisServer) -> &'a RedisServer {
    let other = redis.nodes.iter().find(|node| node.port() != than.port());
    other.expect("three primaries")
}

/// One client's own links to several servers.
pub struct Links {
    pub url: String,
    pub proxies: Vec<Proxy>,
}

impl Links {
    /// For servers that `url` names.
    pub fn in_front_of<'a>(servers: impl IntoIterator<Item = &'a RedisServer>, url: &str) -> Self {
        let (mut url, mut proxies) = (url.to_owned(), Vec::new());
        for server in servers {
            let proxy = Proxy::start(server.port());
            url = url.replace(
                &format!(":{}", server.port()),
                &format!(":{}", proxy.port()),
            );
            proxies.push(proxy);
        }
        Self { url, proxies }
    }

    /// Nodes then name only each other's ports, so a client stays on the address of its own links.
    pub fn cluster_config() -> RedisConfig {
        RedisConfig::default().set("cluster-preferred-endpoint-type unknown-endpoint")
    }

    /// For a cluster with [`cluster_config`](Self::cluster_config), on the loopback address `127.0.0.host`.
    pub fn beside(redis: &RedisCluster, host: u8) -> Self {
        let host = Ipv4Addr::new(127, 0, 0, host);
        let proxies = (redis.nodes.iter()).map(|node| Proxy::start_beside(host, node.port()));
        Self {
            url: redis.url().replace("127.0.0.1", &host.to_string()),
            proxies: proxies.collect(),
        }
    }

    pub fn each(&self, change: impl Fn(&Proxy)) {
        self.proxies.iter().for_each(change);
    }
}

/// A task that waits for a held key.
pub struct Waiter(JoinHandle<Result<Guard, Error>>);

impl Waiter {
    /// Returns once the store has the waiter in the key's queue.
    pub async fn queue(client: &Client, key: &str) -> Self {
        let waiter = Self(tokio::spawn(client.mutex(key).wait_forever().lock()));
        let queued = async {
            while client.inspect(key).await.expect("inspect").waiters == 0 {
                assert!(waiter.is_waiting(), "the waiter did not wait");
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(SOON, queued).await.expect("a place in the queue");
        waiter
    }

    pub fn is_waiting(&self) -> bool {
        !self.0.is_finished()
    }

    pub async fn granted(self) -> Guard {
        let outcome = timeout(SOON, self.0).await.expect("the waiter is stuck");
        outcome.expect("the waiter's task").expect("a grant")
    }

    /// Checks that the holder has kept the waiter out until now, and that its release lets it in.
    pub async fn takes_over_from(self, holder: Guard) -> Guard {
        holder.check().expect("the hold has lasted");
        assert!(self.is_waiting(), "the waiter did not wait for the holder");
        let fence = holder.fence();
        holder.unlock().await.expect("unlock");
        let heir = self.granted().await;
        assert!(heir.fence() > fence, "{} after {fence}", heir.fence());
        heir
    }
}

/// Checks that a key excludes a second client, and then passes to it.
pub async fn expect_working_locks(url: &str) {
    let (first, second) = (connect(url).await, connect(url).await);
    let guard = lock(&first, "probe").await;
    let waiter = Waiter::queue(&second, "probe").await;
    let heir = waiter.takes_over_from(guard).await;
    heir.unlock().await.expect("unlock");
}

/// Has a peer and a client add to one unprotected counter under one lock, and checks the sum.
///
/// `name` is what the peer calls the client's `key`.
pub async fn expect_no_lost_update(peer: &Peer, name: &str, client: &Client, key: &str) {
    const TIMES: u32 = 100;
    let pause = || sleep(Duration::from_millis(1));
    let file = tempfile::NamedTempFile::new().expect("make the counter");
    let read = || fs::read_to_string(&file).expect("read the counter");
    fs::write(&file, "0").expect("write the counter");

    peer.send(&format!("count {name} {} {TIMES}", file.path().display()));
    wait_until("the peer to start counting", || read() != "0");
    // Counting for as long as the peer does, so that the two really compete.
    let (mut ours, mut turns, mut last) = (0, 0, 0);
    while peer.answer_within(Duration::ZERO).is_none() {
        let guard = lock(client, key).await;
        let value: u32 = read().parse().expect("a whole number");
        pause().await;
        fs::write(&file, (value + 1).to_string()).expect("write the counter");
        guard.unlock().await.expect("unlock");
        ours += 1;
        turns += u32::from(value != last);
        last = value + 1;
        pause().await;
    }
    assert_eq!(read(), (TIMES + ours).to_string());
    assert!(turns > 1, "the two never took turns");
}

//! What the tests need of each store, beside dlock.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use dlock::{Client, Error, Guard, HoldState};
use dlock_tests::block_on;
use dlock_tests::process::PATIENCE;
use dlock_tests::servers::ensemble::Ensemble;
use dlock_tests::servers::zookeeper::ZooKeeper;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const MARKER: &str = "%marker";

pub trait Store: Ensemble {
    /// The server's count of the watches that it keeps.
    const WATCHES: &str;
    /// The server's count of the deletions that it has told watchers of.
    const NOTICES: &str;
    /// The folder in a member's own that has its data.
    const DATA: &str;

    /// Copies the first member's data, in the store's usual way, to a folder that can replace it.
    fn back_up(&self) -> PathBuf;

    /// One of the first member's figures.
    fn figure(&self, name: &str) -> f64;

    /// The full names of all that clients have stored but the marker, in order.
    fn contents(&self) -> Vec<String>;

    /// Deletes an entry, as an operator would.
    fn delete(&self, name: &str);
}

#[cfg(feature = "etcd")]
impl Store for dlock_tests::servers::etcd::Etcd {
    const WATCHES: &str = "etcd_debugging_mvcc_watcher_total";
    const NOTICES: &str = "etcd_debugging_mvcc_events_total";
    const DATA: &str = "data";

    fn back_up(&self) -> PathBuf {
        let [file, backup] =
            ["snapshot", "backup"].map(|name| self.members()[0].server.dir().join(name));
        let (file, folder) = (file.to_str().unwrap(), backup.to_str().unwrap());
        self.run_ctl(&["snapshot", "save", file]);
        self.run_ctl(&["snapshot", "restore", file, "--data-dir", folder]);
        backup
    }

    fn figure(&self, name: &str) -> f64 {
        figure(|| self.metric(0, name))
    }

    fn contents(&self) -> Vec<String> {
        let listing = self.run_ctl(&["get", "", "--from-key", "--keys-only"]);
        listing
            .lines()
            .filter(|line| !line.is_empty() && !line.ends_with(MARKER))
            .map(Into::into)
            .collect()
    }

    fn delete(&self, name: &str) {
        assert_eq!(self.run_ctl(&["del", name]).trim(), "1");
    }
}

impl Store for ZooKeeper {
    const WATCHES: &str = "zk_watch_count";
    const NOTICES: &str = "zk_sum_node_deleted_watch_count";
    const DATA: &str = "version-2";

    fn back_up(&self) -> PathBuf {
        let server = &self.members()[0].server;
        server.freeze();
        server.run(server.command("cp").args(["-a", Self::DATA, "backup"]));
        server.thaw();
        server.dir().join("backup")
    }

    fn figure(&self, name: &str) -> f64 {
        figure(|| self.metric(0, name))
    }

    fn contents(&self) -> Vec<String> {
        let mut paths = block_on(async {
            let client = raw(self).await;
            let (mut paths, mut unread) = (Vec::new(), vec!["/".to_owned()]);
            while let Some(path) = unread.pop() {
                let children = match client.list_children(&path).await {
                    Err(zookeeper_client::Error::NoNode) => continue,
                    children => children.unwrap(),
                };
                let below = children
                    .iter()
                    .map(|name| format!("{}/{name}", path.trim_end_matches('/')));
                unread.extend(below.filter(|path| path != "/zookeeper" && !path.ends_with(MARKER)));
                paths.push(path);
            }
            paths
        });
        paths.sort();
        paths.split_off(1)
    }

    fn delete(&self, name: &str) {
        block_on(async { raw(self).await.delete(name, None).await.unwrap() });
    }
}

/// A busy server may miss a request for its figures.
fn figure(mut read: impl FnMut() -> Option<f64>) -> f64 {
    let mut figure = None;
    dlock_tests::process::wait_until("the server's figures", || {
        figure = read();
        figure.is_some()
    });
    figure.unwrap()
}

pub async fn raw(zookeeper: &ZooKeeper) -> zookeeper_client::Client {
    let connector = zookeeper_client::Client::connector().with_session_timeout(PATIENCE);
    connector.connect(&zookeeper.hosts()).await.unwrap()
}

/// Connects, riding out a server that has just started and is slow.
pub async fn try_connect(url: &str) -> Result<Client, Error> {
    let start = Instant::now();
    loop {
        match Client::builder(url).wait(PATIENCE).connect().await {
            Err(Error::Unavailable { .. }) if start.elapsed() < PATIENCE => {}
            result => return result,
        }
        sleep(Duration::from_millis(100)).await;
    }
}

pub async fn connect(url: &str) -> Client {
    try_connect(url).await.unwrap()
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("it took too long")
}

/// Starts to wait for `key`, and returns once the store has `waiters` in all.
pub async fn queue(client: &Client, key: &str, waiters: usize) -> JoinHandle<Guard> {
    let call = client.mutex(key).lock();
    let waiter = tokio::spawn(async move { call.await.unwrap() });
    wait_for_waiters(client, key, waiters).await;
    waiter
}

pub async fn wait_for_waiters(client: &Client, key: &str, waiters: usize) {
    soon(async {
        while !client
            .inspect(key)
            .await
            .is_ok_and(|info| info.waiters == waiters)
        {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub async fn wait_for_state(client: &Client, key: &str, state: HoldState) {
    soon(async {
        while !(client.holders(key).await.unwrap().iter()).any(|holder| holder.state == state) {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub async fn assert_busy(client: &Client, key: &str) {
    let result = client.mutex(key).wait(Duration::ZERO).lock().await;
    assert!(
        result.as_ref().is_err_and(Error::is_busy),
        "{key}: {result:?}"
    );
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let Err(error @ Error::Config { .. }) = &result else {
        panic!("expected Config with {words:?}, got {result:?}");
    };
    assert!(
        error.to_string().contains(words),
        "expected {words:?} in: {error}"
    );
    assert!(!format!("{error:?}").contains("s3cret"), "{error:?}");
}

/// Checks the value of an entry of this process.
#[track_caller]
pub fn assert_record(record: &str, mode: &str, value: Option<&str>) {
    let mut lines = record.splitn(2, '\n');
    let words: Vec<_> = lines.next().unwrap().split(' ').collect();
    let ["dlock1", stored_mode, since, pid, host] = words[..] else {
        panic!("{record:?}");
    };
    let now = std::time::UNIX_EPOCH.elapsed().unwrap();
    assert!(now - Duration::from_millis(since.parse().unwrap()) < PATIENCE);
    assert_eq!(
        (stored_mode, pid.parse(), lines.next()),
        (mode, Ok(std::process::id()), value)
    );
    assert!(!host.is_empty());
}

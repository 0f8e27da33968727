//! One queue with other libraries' clients.

use std::fs;
use std::time::Duration;

use dlock::HoldState;
use dlock_tests::interop::{self, Peer};
use dlock_tests::servers::ensemble::{Ensemble, Setup};
use dlock_tests::servers::zookeeper::ZooKeeper;
use futures_util::future::join_all;

use crate::bodies::Body;
use crate::support::{assert_busy, connect, queue, soon, wait_for_state, wait_for_waiters};

const ROUNDS: usize = 100;

/// `name` is what the peers call the key `job`.
async fn assert_shared(url: &str, peers: [Peer; 2], name: &str) {
    let (a, b) = (connect(url).await, connect(url).await);
    let peer = &peers[0];
    let [lock, try_lock, unlock] = ["lock", "try", "unlock"].map(|verb| format!("{verb} {name}"));

    let reader = a.rwlock("job").read().await.unwrap();
    assert_eq!(peer.ask(&try_lock), "busy");
    reader.unlock().await.unwrap();

    let cancelled = Body::spawn(a.mutex("job").lock_delay(Duration::from_secs(20)));
    cancelled.runs().await;
    cancelled.call.abort();
    wait_for_state(&a, "job", HoldState::Delay).await;
    assert_eq!(peer.ask(&try_lock), "busy");
    assert!(a.force_unlock("job").await.unwrap());

    // They are served in the order in which they came.
    let first = a.mutex("job").lock().await.unwrap();
    assert_eq!(peer.ask(&try_lock), "busy");
    peer.send(&lock);
    wait_for_waiters(&a, "job", 1).await;
    let third = queue(&b, "job", 2).await;
    assert_eq!(peer.answer_within(Duration::from_millis(200)), None);
    let fence = first.fence();
    first.unlock().await.unwrap();
    assert_eq!(peer.answer(), "ok");
    assert_busy(&a, "job").await;
    assert!(a.rwlock("job").try_read().await.unwrap().is_none());
    let holders = a.holders("job").await.unwrap();
    assert!(
        matches!(&holders[..], [holder] if holder.process.is_none() && holder.fence > Some(fence))
    );
    assert!(!third.is_finished(), "two holders at once");
    assert_eq!(peer.ask(&unlock), "ok");
    drop(soon(third).await.unwrap());

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("counter");
    fs::write(&file, "0").unwrap();
    let read = || fs::read_to_string(&file).unwrap().parse::<usize>().unwrap();
    for peer in &peers {
        peer.send(&format!("count {name} {ROUNDS} {}", file.display()));
    }
    let count = async |client: &dlock::Client| {
        for _ in 0..ROUNDS {
            let _guard = client.mutex("job").lock().await.unwrap();
            let count = read();
            tokio::time::sleep(Duration::from_millis(1)).await;
            fs::write(&file, (count + 1).to_string()).unwrap();
        }
    };
    join_all([&a, &b].map(count)).await;
    assert_eq!(peers.each_ref().map(Peer::answer), ["ok", "ok"]);
    assert_eq!(read(), 4 * ROUNDS);
}

#[tokio::test]
#[ignore = "needs ZooKeeper and Maven"]
async fn curator_shares_a_mutex() {
    let mut java = interop::java("curator", "Peer");
    let zookeeper = ZooKeeper::start(Setup::SINGLE);
    java.arg(zookeeper.hosts());
    let peers = [(); 2].map(|()| Peer::start(&mut java));
    assert_shared(
        &format!("{}/app?prefix=locks/", zookeeper.url()),
        peers,
        "/app/locks/job",
    )
    .await;
}

#[cfg(feature = "etcd")]
mod etcd {
    use dlock_tests::servers::etcd::Etcd;

    use super::*;

    #[tokio::test]
    #[ignore = "needs etcd and Go"]
    async fn the_concurrency_package_shares_a_mutex() {
        let mut go = interop::go("concurrency");
        let etcd = Etcd::start(Setup::SINGLE);
        go.arg(etcd.hosts());
        let peers = [(); 2].map(|()| Peer::start(&mut go));
        assert_shared(&etcd.url(), peers, "lock:job").await;
    }

    #[tokio::test]
    #[ignore = "needs etcd"]
    async fn etcdctl_lock_shares_a_mutex() {
        let etcd = Etcd::start(Setup::SINGLE);
        let client = connect(&etcd.url()).await;
        let folder = tempfile::tempdir().unwrap();
        let inside = folder.path().join("inside");

        let first = client.mutex("job").lock().await.unwrap();
        // The command holds the lock for as long as its file is there.
        let script = r#": > "$0"; while [ -e "$0" ]; do sleep 0.05; done"#;
        let mut command = tokio::process::Command::from(etcd.ctl());
        command
            .args(["lock", "lock:job", "--", "sh", "-c", script])
            .arg(&inside);
        let mut etcdctl = command.kill_on_drop(true).spawn().unwrap();
        wait_for_waiters(&client, "job", 1).await;
        assert!(!inside.exists(), "two holders at once");

        first.unlock().await.unwrap();
        dlock_tests::process::wait_until("the command to run", || inside.exists());
        let next = queue(&client, "job", 1).await;
        assert!(!next.is_finished(), "two holders at once");
        fs::remove_file(&inside).unwrap();
        soon(next).await.unwrap().check().unwrap();
        assert!(soon(etcdctl.wait()).await.unwrap().success());
    }
}

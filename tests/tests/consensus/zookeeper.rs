//! What only ZooKeeper has: its format, parents, chroots and ACLs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use dlock::Client;
use dlock_tests::process::{find_program, wait_until};
use dlock_tests::servers::ensemble::{Ensemble, Setup};
use dlock_tests::servers::zookeeper::{ZooKeeper, class_path};
use futures_util::future::try_join_all;
use zookeeper_client::{Acls, CreateMode, CreateOptions, Error, LockPrefix};

use crate::support::{
    Store, assert_busy, assert_record, assert_refused, connect, queue, raw, soon, try_connect,
};

const PERSISTENT: CreateOptions<'_> = CreateMode::Persistent.with_acls(Acls::anyone_all());
const EPHEMERAL: CreateOptions<'_> = CreateMode::Ephemeral.with_acls(Acls::anyone_all());

async fn start() -> (ZooKeeper, Client, zookeeper_client::Client) {
    let zookeeper = ZooKeeper::start(Setup::SINGLE);
    let (client, raw) = (connect(&zookeeper.url()).await, raw(&zookeeper).await);
    (zookeeper, client, raw)
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn the_stored_format() {
    let (zookeeper, client, raw) = start().await;
    let holds = [
        (
            client.mutex("order:42").lock().await,
            "/lock:order:42",
            "",
            "write",
            None,
        ),
        (
            client.rwlock("a/b%").read().await,
            "/lock:a%2Fb%25",
            "-read",
            "read",
            None,
        ),
        (
            client.semaphore("s", 5).acquire().await,
            "/lock:s",
            "-permits=5",
            "permits=5",
            None,
        ),
        (
            client.election("e").campaign("x\ny").await,
            "/lock:e",
            "",
            "write",
            Some("x\ny"),
        ),
    ];
    let mut sessions = Vec::new();
    for (guard, parent, marker, mode, value) in &holds {
        let [name] = &raw.list_children(parent).await.unwrap()[..] else {
            panic!("not one entry under {parent}");
        };
        let (uuid, rest) = name.strip_prefix("_c_").unwrap().split_at(36);
        assert!(uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12]), "{name}");
        assert_eq!(rest, format!("{marker}-lock-0000000000"));
        let (data, stat) = raw.get_data(&format!("{parent}/{name}")).await.unwrap();
        assert_record(str::from_utf8(&data).unwrap(), mode, *value);
        assert_eq!(stat.czxid as u64, guard.as_ref().unwrap().fence());
        sessions.push(stat.ephemeral_owner);
    }
    sessions.dedup();
    assert!(
        matches!(sessions[..], [session] if session != 0),
        "the holds share a session"
    );

    client.close().await;
    wait_until("the nodes to go", || zookeeper.contents().is_empty());
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn foreign_children_block_and_permanent_ones_are_kept() {
    let (zookeeper, _, raw) = start().await;
    let client = connect(&format!("{}?grace=100ms", zookeeper.url())).await;
    raw.create("/lock:a", b"", &PERSISTENT).await.unwrap();
    raw.create("/lock:%zz", b"", &PERSISTENT).await.unwrap();
    for name in [
        "0",
        "zzz",
        "\u{e9}\u{e9}\u{e9}\u{e9}\u{e9}x",
        "_c_x-read-lock-0000000000",
        "x-lock--000000001",
    ] {
        raw.create(&format!("/lock:a/{name}"), b"\xff", &EPHEMERAL)
            .await
            .unwrap();
        assert_busy(&client, "a").await;
        assert!(client.rwlock("a").try_read().await.unwrap().is_none());
        assert_eq!(client.list("").collect().await.unwrap().len(), 1);
        let waiter = queue(&client, "a", 1).await;
        assert!(client.force_unlock("a").await.unwrap());
        soon(waiter).await.unwrap().unlock().await.unwrap();
    }

    raw.mkdir("/lock:b/settings", &PERSISTENT).await.unwrap();
    assert_busy(&client, "b").await;
    assert_refused(client.force_unlock("b").await, "permanent");
    client.close().await;
    for kept in ["/lock:a", "/lock:b/settings"] {
        assert!(
            raw.check_stat(kept).await.unwrap().is_some(),
            "{kept} was removed"
        );
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn leases_beyond_the_servers_limit_share_a_session() {
    let (zookeeper, client, raw) = start().await;
    let mut guards = Vec::new();
    for hours in 1..=3 {
        let lease = Duration::from_secs(hours * 3600);
        guards.push(
            client
                .mutex(hours.to_string())
                .lease(lease)
                .lock()
                .await
                .unwrap(),
        );
    }
    let mut sessions = Vec::new();
    for path in zookeeper
        .contents()
        .iter()
        .filter(|path| path.contains("/_c_"))
    {
        sessions.push(raw.check_stat(path).await.unwrap().unwrap().ephemeral_owner);
    }
    assert_eq!(sessions, [sessions[0]; 3]);
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn parents_may_vanish_at_any_time() {
    let (zookeeper, _, raw) = start().await;
    let client = connect(&format!("{}/app?grace=0s", zookeeper.url())).await;
    let removals = std::cell::Cell::new(0);
    let remove = async {
        loop {
            for path in ["/app/lock:a", "/app"] {
                match raw.delete(path, None).await {
                    Ok(()) => removals.set(removals.get() + 1),
                    Err(error) => assert!(matches!(error, Error::NoNode | Error::NotEmpty)),
                }
            }
        }
    };
    let lock = async {
        let mut fence = 0;
        while removals.get() < 50 {
            let guard = client.mutex("a").lock().await.unwrap();
            assert!(guard.fence() > fence);
            fence = guard.fence();
            guard.unlock().await.unwrap();
            tokio::time::sleep(Duration::from_millis(fence % 3)).await;
        }
    };
    tokio::select! {
        () = remove => {}
        () = soon(lock) => {}
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_chroot_is_made_and_only_its_user_may_touch_it() {
    let (zookeeper, outsider, raw) = start().await;
    let url = |login: &str| format!("zk://{login}{}/apps/shop/", zookeeper.hosts());
    let client = connect(&url("app:s3cret@")).await;
    let _guard = client.mutex("a").lock().await.unwrap();
    assert_busy(&connect(&url("app:s3cret@")).await, "a").await;
    let _elsewhere = outsider.mutex("a").lock().await.unwrap();

    assert_eq!(
        raw.list_children("/apps/shop/lock:a").await,
        Err(Error::NoAuth)
    );
    for login in ["app:s3cret!@", ""] {
        assert_refused(try_connect(&url(login)).await, "not authorized");
        let lazy = Client::builder(url(login)).connect_lazy().unwrap();
        for key in ["a", "fresh"] {
            assert_refused(lazy.mutex(key).lock().await, "not authorized");
        }
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn no_session_has_more_paths_than_its_end_can_record() {
    let (_zookeeper, client, raw) = start().await;
    let (long, escaped) = ("%".repeat(1000), "%25".repeat(1000));
    let calls = (0..400).map(|number| client.mutex(format!("{number}{long}")).lock());
    let _guards = try_join_all(calls).await.unwrap();
    let mut loads = HashMap::<i64, usize>::new();
    for number in 0..400 {
        let parent = format!("/lock:{number}{escaped}");
        let path = format!("{parent}/{}", raw.list_children(&parent).await.unwrap()[0]);
        let stat = raw.check_stat(&path).await.unwrap().unwrap();
        *loads.entry(stat.ephemeral_owner).or_default() += path.len();
    }
    assert_eq!(loads.len(), 3, "{loads:?}");
    assert!(loads.values().all(|&load| load < 530_000), "{loads:?}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn readers_join_queues_that_another_client_made() {
    let (zookeeper, client, _raw) = start().await;
    let other = connect(&zookeeper.url()).await;
    let keys = ["a", "b"];
    let _first = try_join_all(keys.map(|key| other.rwlock(key).read()))
        .await
        .unwrap();
    let calls = (0..60).map(|number| client.rwlock(["a", "b", "new"][number % 3]).read());
    let _guards = try_join_all(calls).await.unwrap();
    for (key, holders) in [("a", 21), ("b", 21), ("new", 20)] {
        assert_eq!(other.holders(key).await.unwrap().len(), holders);
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper and a JDK"]
async fn a_queue_keeps_its_order_after_its_counter_has_run_out() {
    let zookeeper = ZooKeeper::start(Setup::SINGLE);
    let server = &zookeeper.members()[0].server;
    server.kill();
    std::fs::remove_dir_all(server.dir().join(ZooKeeper::DATA)).unwrap();
    let source = server.write("Saturate.java", include_str!("Saturate.java"));
    let mut java = server.command(find_program("java"));
    server.run(
        java.args(["-cp", &class_path()])
            .arg(source)
            .args([".", "/lock:a"]),
    );
    server.restart();
    zookeeper.wait_for(0);
    let url = format!("{}?grace=0s", zookeeper.url());
    let mut clients = Vec::new();
    for _ in 0..6 {
        clients.push(connect(&url).await);
    }

    // A reader counts as one, and a writer as a hundred.
    let (inside, last_fence) = (AtomicUsize::new(0), std::cell::Cell::new(0));
    let visit = async |weight: usize, most: usize| {
        assert!(
            inside.fetch_add(weight, SeqCst) + weight <= most,
            "too many holders"
        );
        tokio::time::sleep(Duration::from_millis(3)).await;
        inside.fetch_sub(weight, SeqCst);
        Ok::<_, dlock::Error>(())
    };
    let read_and_write = async |client: &Client| {
        for _ in 0..10 {
            client.rwlock("a").run_read(|_| visit(1, 99)).await?;
            let write = client.rwlock("a").run_write(|guard| {
                assert!(last_fence.replace(guard.fence()) < guard.fence());
                visit(100, 100)
            });
            write.await?;
        }
        Ok::<_, dlock::Error>(())
    };
    soon(try_join_all(clients.iter().map(read_and_write)))
        .await
        .unwrap();
    let permits = (0..60).map(|turn| clients[turn % 6].semaphore("a", 2).run(|_| visit(1, 2)));
    soon(try_join_all(permits)).await.unwrap();

    let _guard = clients[0].mutex("a").lock().await.unwrap();
    let names = raw(&zookeeper)
        .await
        .list_children("/lock:a")
        .await
        .unwrap();
    assert!(
        names.iter().any(|name| name.ends_with("2147483647")),
        "{names:?}"
    );
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_hot_key_passes_locally_with_fences_that_compare_with_other_libraries() {
    const TURNS: usize = 100;
    let (zookeeper, client, raw) = start().await;
    let clients = [client, connect(&zookeeper.url()).await];
    raw.create("/lock:hot", &[], &PERSISTENT).await.unwrap();
    let fences = std::sync::Mutex::new(Vec::new());
    let hold = async |fence: u64| {
        fences.lock().unwrap().push(fence);
        tokio::task::yield_now().await;
        assert_eq!(fences.lock().unwrap().last(), Some(&fence));
    };
    let task = async |index: usize| {
        for _ in 0..TURNS {
            let guard = clients[index % 2].mutex("hot").lock().await.unwrap();
            hold(guard.fence()).await;
        }
    };
    // It follows Curator's recipe, and takes its node's zxid for its fence.
    let stranger = async {
        for _ in 0..TURNS {
            let prefix = LockPrefix::new_curator("/lock:hot", "lock-").unwrap();
            let lock = raw.lock(prefix, &[], Acls::anyone_all()).await.unwrap();
            let node = raw.check_stat(lock.lock_path()).await.unwrap().unwrap();
            hold(node.czxid.cast_unsigned()).await;
            raw.delete(lock.lock_path(), None).await.unwrap();
        }
    };
    let start = std::time::Instant::now();
    tokio::join!(futures_util::future::join_all((0..16).map(task)), stranger);

    let fences = fences.into_inner().unwrap();
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
    // Each entry changes its parent's children twice.
    let entries = raw.check_stat("/lock:hot").await.unwrap().unwrap().cversion as usize / 2;
    println!(
        "{} holds, {entries} entries, {:?}",
        fences.len(),
        start.elapsed()
    );
    assert!(entries < fences.len() / 2, "{entries} entries");
}

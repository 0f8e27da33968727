//! Stores that take a key from a holder who cannot hear of it.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use dlock::backend::DEFAULT_GRACE;
use dlock::{Client, ForceUnlock, HoldState};
use dlock_tests::process::PATIENCE;
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::ensemble::Setup;
use tokio::time::sleep;

use crate::bodies::Body;
use crate::support::{Store, assert_busy, connect, soon, wait_for_state, wait_for_waiters};

on_both![
    a_forced_holder_stops_first_even_if_cut_off,
    a_forced_unlock_can_name_one_permit,
    a_wipe_gives_no_second_holder,
    a_restore_gives_no_second_holder,
    a_restore_does_not_bring_a_released_hold_back,
    only_the_first_client_of_a_server_waits_out_its_grace,
];

async fn holder_behind_link<S: Store>(store: &S) -> (Proxy, Body) {
    let link = Proxy::start(store.members()[0].port);
    let client = connect(&S::url_at(link.port())).await;
    let body = Body::spawn(client.mutex("a").lease(PATIENCE));
    body.runs().await;
    (link, body)
}

async fn a_forced_holder_stops_first_even_if_cut_off<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let (link, old) = holder_behind_link(&store).await;
    let client = connect(&store.url()).await;
    let new = Body::spawn(client.mutex("a"));
    wait_for_waiters(&client, "a", 1).await;

    link.silence(Direction::Both);
    assert!(client.force_unlock("a").await.unwrap());
    let steps = new.succeeds(&old).await;
    assert!(steps.fence > old.steps().unwrap().fence);
    link.heal();
    assert!(soon(old.call).await.unwrap().unwrap_err().is_lost());
}

async fn a_forced_unlock_can_name_one_permit<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let client = connect(&format!("{}?grace=4s", store.url())).await;
    let permit = |note| client.semaphore("a", 2).note(note);
    let stays = permit("stays").acquire().await.unwrap();
    let goes = permit("goes").acquire().await.unwrap();
    let holders = client.holders("a").await.unwrap();
    assert_eq!(holders[1].note.as_deref(), Some("goes"));

    let how = ForceUnlock::default().holder(holders[1].id.clone().unwrap());
    let forcer = client.clone();
    let forcing = tokio::spawn(async move { forcer.force_unlock_with("a", how).await });
    wait_for_state(&client, "a", HoldState::Grace).await;
    soon(goes.lost()).await;
    assert!(soon(forcing).await.unwrap().unwrap());
    let _heir = permit("heir").acquire().await.unwrap();
    stays.check().unwrap();

    let at_once = ForceUnlock::default().immediate();
    assert!(client.force_unlock_with("a", at_once).await.unwrap());
    assert_eq!(client.holders("a").await.unwrap(), []);
}

/// Restarts the server after `change` to its data, and returns when it was started.
fn restart_after<S: Store>(store: &S, change: impl FnOnce(&Path)) -> Instant {
    let server = &store.members()[0].server;
    server.kill();
    let data = server.dir().join(S::DATA);
    std::fs::remove_dir_all(&data).unwrap();
    change(&data);
    let started = Instant::now();
    server.restart();
    store.wait_for(0);
    started
}

async fn assert_takes_over<S: Store>(store: &S, restarted: Instant, link: Proxy, old: Body) {
    let client = connect(&store.url()).await;
    let serving = restarted.elapsed();
    let steps = Body::spawn(client.mutex("a")).succeeds(&old).await;
    assert!(
        steps.first - restarted >= DEFAULT_GRACE,
        "it served after {serving:?}"
    );
    link.heal();
}

async fn a_wipe_gives_no_second_holder<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let (link, old) = holder_behind_link(&store).await;
    link.silence(Direction::Both);
    let restarted = restart_after(&store, |_| {});
    assert_takes_over(&store, restarted, link, old).await;
}

async fn a_restore_gives_no_second_holder<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let client = connect(&store.url()).await;
    client
        .mutex("a")
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    let backup = store.back_up();
    let (link, old) = holder_behind_link(&store).await;
    link.silence(Direction::Both);
    let restarted = restart_after(&store, |data| restore(&backup, data));
    assert_takes_over(&store, restarted, link, old).await;
}

async fn a_restore_does_not_bring_a_released_hold_back<S: Store>() {
    let store = S::start(Setup::SINGLE);
    let client = connect(&store.url()).await;
    let lock =
        async |client: &Client, key| client.mutex(key).lease(PATIENCE / 2).lock().await.unwrap();
    let (released, held) = (lock(&client, "released").await, lock(&client, "held").await);
    let backup = store.back_up();
    released.unlock().await.unwrap();
    restart_after(&store, |data| restore(&backup, data));

    let other = connect(&store.url()).await;
    // ZooKeeper turns a client away until it has as many transactions as that client has seen.
    for _ in 0..100 {
        lock(&other, "filler").await.unlock().await.unwrap();
    }
    drop(lock(&other, "released").await);
    held.check().unwrap();
    assert_busy(&other, "held").await;
}

fn restore(backup: &Path, data: &Path) {
    let copied = Command::new("cp").arg("-a").args([backup, data]).status();
    assert!(copied.unwrap().success());
}

async fn only_the_first_client_of_a_server_waits_out_its_grace<S: Store>() {
    let (grace, start) = (Duration::from_secs(5), Instant::now());
    let store = S::start(Setup::SINGLE);
    let url = format!("{}?grace=5s", store.url());
    let first = connect(&url).await;
    let _guard = first.mutex("a").try_lock().await.unwrap().unwrap();
    assert!(start.elapsed() >= grace);

    sleep(Duration::from_secs(1)).await;
    let second = Client::builder(url).connect_lazy().unwrap();
    drop(second.mutex("b").wait(grace * 9 / 10).lock().await.unwrap());
}

/// etcd 3.4.23 is one of the versions whose leader, once its disk is back, revokes the leases that it saw run out.
#[cfg(feature = "etcd")]
#[tokio::test]
#[ignore = "needs etcd and strace"]
async fn an_etcd_leader_whose_disk_stalls_takes_no_key_away() {
    use dlock_tests::process::{Server, find_program};
    use dlock_tests::servers::ensemble::Ensemble;
    use dlock_tests::servers::etcd::Etcd;

    let etcd = Etcd::start(Setup {
        stock: true,
        ..Setup::THREE
    });
    let leader = etcd.leader();
    let follower = etcd.members()[(leader + 1) % 3].port;
    let link = Proxy::start(follower);
    link.delay(Direction::Both, Duration::from_millis(50));
    let (far, near) = (
        connect(&Etcd::url_at(link.port())).await,
        connect(&Etcd::url_at(follower)).await,
    );
    let old = Body::spawn(far.mutex("a").lease(Duration::from_secs(10)));
    old.runs().await;
    let new = Body::spawn(near.mutex("a").lease(PATIENCE));
    wait_for_waiters(&near, "a", 1).await;

    let strace = Server::new("strace");
    let mut command = strace.command(find_program("strace"));
    command.args([
        "-f",
        "-e",
        "trace=fdatasync",
        "-e",
        "inject=fdatasync:delay_enter=15000000",
        "-p",
    ]);
    command.arg(etcd.members()[leader].server.pid().unwrap().to_string());
    strace.start(command);
    strace.wait_until(|| strace.log().contains("attached"));
    // A write makes the leader use its disk.
    tokio::spawn(near.mutex("write").lock());
    sleep(Duration::from_secs(14)).await;
    strace.kill();
    sleep(Duration::from_secs(3)).await;
    assert_ne!(etcd.leader(), leader, "the leader did not stall");

    // On a very slow machine the election can outlast the lease.
    if old.call.is_finished() {
        new.succeeds(&old).await;
        let error = old.call.await.unwrap().unwrap_err();
        assert!(
            matches!(
                error,
                dlock::Error::Lost {
                    reason: dlock::LossReason::Expired,
                    ..
                }
            ),
            "{error}"
        );
    } else {
        old.runs().await;
        assert!(new.steps().is_none(), "two holders at once");
    }
}

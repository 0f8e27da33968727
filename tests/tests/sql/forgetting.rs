//! Databases that forget a hold. In each case the old body has stopped before the new one starts.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dlock::backend::DEFAULT_GRACE;
use dlock::{Client, Error};
use dlock_tests::proxy::{Direction, Proxy};
use dlock_tests::servers::sql::{Engine, Setup, SqlServer};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::support::{PATIENCE, Table, connect, until};

/// No renewal is due within a test, so only the grace period can protect the holder.
const LEASE: Duration = Duration::from_secs(1800);

/// A body that runs under `run` until it is stopped.
struct Holder {
    fence: u64,
    last_step: Arc<Mutex<Instant>>,
    task: JoinHandle<Result<(), Error>>,
}

impl Holder {
    async fn start(url: &str) -> Self {
        let mutex = connect(url).await.mutex("key").lease(LEASE);
        let last_step = Arc::new(Mutex::new(Instant::now()));
        let (started, fence) = oneshot::channel();
        let step = last_step.clone();
        let task = tokio::spawn(mutex.run(async move |guard| {
            started.send(guard.fence()).unwrap();
            loop {
                *step.lock().unwrap() = Instant::now();
                sleep(Duration::from_millis(2)).await;
            }
        }));
        let fence = fence.await.unwrap();
        Self {
            fence,
            last_step,
            task,
        }
    }

    async fn expect_progress(&self) {
        let now = Instant::now();
        until(async || *self.last_step.lock().unwrap() > now).await;
    }

    /// Has `rival` try the key, which must succeed. `heal` then lets the holder learn of its loss.
    async fn give_way_to(self, rival: &Client, heal: impl FnOnce()) {
        let mutex = rival.mutex("key");
        let ran = mutex.try_run(async |guard| Ok::<_, Error>((Instant::now(), guard.fence())));
        let (started, fence) = ran.await.unwrap().expect("a grace period is not `Busy`");
        sleep(Duration::from_millis(100)).await;
        heal();
        let ended = timeout(PATIENCE, self.task).await.unwrap().unwrap();
        assert!(matches!(ended, Err(Error::Lost { .. })), "{ended:?}");
        let last_step = *self.last_step.lock().unwrap();
        assert!(
            last_step < started,
            "they overlapped for {:?}",
            last_step - started
        );
        assert!(fence > self.fence);
    }
}

/// A holder that reaches a server through a proxy, so that it can be kept from hearing of a fault.
async fn holder_behind_proxy(table: &Table) -> (Holder, Proxy) {
    let proxy = Proxy::start(table.server.port());
    (Holder::start(&table.url_through(proxy.port())).await, proxy)
}

fn mend(proxy: &Proxy) {
    proxy.heal();
    proxy.cut();
}

pub async fn an_emptied_or_dropped_table_has_no_second_holder(engine: Engine) {
    let wipe = async |statement: &str| {
        let table = Table::new(engine).with_default_grace();
        let (holder, rival) = (Holder::start(&table.url()).await, table.client().await);
        (table.server.execute(&format!("{statement} {}", table.name))).await;
        holder.give_way_to(&rival, || ()).await;
    };
    tokio::join!(wipe("DELETE FROM"), wipe("DROP TABLE"));
}

pub async fn a_forced_key_has_no_second_holder(engine: Engine) {
    let table = Table::new(engine).with_default_grace();
    let (holder, proxy) = holder_behind_proxy(&table).await;
    let rival = table.client().await;
    // A SQLite holder cannot be cut off.
    proxy.silence(Direction::Both);
    assert!(rival.force_unlock("key").await.unwrap());
    until(async || rival.holders("key").await.unwrap().is_empty()).await;
    holder.give_way_to(&rival, || mend(&proxy)).await;
}

/// A backup from before the grant is restored, marker and all.
pub async fn a_restore_has_no_second_holder(engine: Engine) {
    let table = Table::on(SqlServer::start(engine).into()).with_default_grace();
    let (server, name) = (&table.server, &table.name);
    let rival = table.client().await;
    (server.execute(&format!("CREATE TABLE backup AS SELECT * FROM {name}"))).await;
    let (holder, proxy) = holder_behind_proxy(&table).await;
    proxy.silence(Direction::Both);
    let empty = match engine {
        Engine::Postgres => format!("TRUNCATE {name}"),
        _ => format!("DELETE FROM {name}"),
    };
    let restore = format!("{empty}; INSERT INTO {name} SELECT * FROM backup; DROP TABLE backup");
    server.execute(&format!("BEGIN; {restore}; COMMIT")).await;
    if engine == Engine::MySql {
        // As with a backup of its files.
        server.restart();
        mend(&proxy);
    }
    holder.give_way_to(&rival, || mend(&proxy)).await;
}

pub async fn a_hold_survives_a_restart_and_a_forced_neighbour(engine: Engine) {
    let server = SqlServer::start(engine);
    let (holder, rival) = (
        Holder::start(&server.url()).await,
        connect(&server.url()).await,
    );
    let _neighbour = rival.mutex("neighbour").lock().await.unwrap();
    assert!(rival.force_unlock("neighbour").await.unwrap());
    server.restart();
    assert!(rival.mutex("key").try_lock().await.unwrap().is_none());
    sleep(DEFAULT_GRACE).await;
    holder.expect_progress().await;
}

pub async fn only_a_new_marker_makes_a_client_wait(engine: Engine) {
    let table = Table::new(engine);
    let url = |grace| format!("{}?table={}&grace={grace}", table.server.url(), table.name);
    let lock = async |grace| {
        let client = connect(&url(grace)).await;
        let locked = client
            .mutex(grace)
            .wait(Duration::from_secs(3))
            .lock()
            .await
            .map(drop);
        client.close().await;
        locked
    };
    lock("0s").await.unwrap();
    let young = lock("1h").await;
    assert!(matches!(young, Err(Error::Unavailable { .. })), "{young:?}");

    let marker = table.cell("", "journal").await.unwrap();
    let written = marker.split(' ').nth(1).unwrap();
    let (name, floor) = (&table.name, table.bytes(""));
    let old = marker.replace(written, "1000");
    let backdate = format!("UPDATE {name} SET journal = '{old}' WHERE name = {floor}");
    table.server.execute(&backdate).await;
    lock("59m").await.unwrap();
}

pub async fn a_holder_keeps_fences_rising_across_a_wipe(engine: Engine) {
    let table = Table::new(engine).with_default_grace();
    table.client().await;
    // As if the clock had once been far ahead.
    let ahead = 1_i64 << 52;
    table
        .insert("lock:key", ahead, ahead, &format!("1 5 0 {ahead}\n"))
        .await;
    let holder = Holder::start(&table.url()).await;
    assert!(holder.fence > ahead.unsigned_abs());
    (table.server.execute(&format!("DELETE FROM {}", table.name))).await;
    until(async || holder.task.is_finished()).await;
    holder.give_way_to(&table.client().await, || ()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_deleted_or_replaced_sqlite_file_has_no_second_holder() {
    let displace = async |removed: &[&str], is_replaced: bool| {
        let server = SqlServer::start(Engine::Sqlite);
        let file = |suffix: &str| server.process().dir().join(format!("dlock.db{suffix}"));
        // The copy has a marker, and no hold.
        connect(&server.url()).await.close().await;
        server.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
        fs::copy(file(""), file(".copy")).unwrap();
        let idle = connect(&server.url()).await;
        let holder = Holder::start(&server.url()).await;

        for suffix in removed {
            fs::remove_file(file(suffix)).unwrap();
        }
        if is_replaced {
            fs::rename(file(".copy"), file("")).unwrap();
        }
        let rival = connect(&server.url()).await;
        holder.give_way_to(&rival, || ()).await;
        let _guard = rival.mutex("key").lock().await.unwrap();
        assert!(idle.mutex("key").try_lock().await.unwrap().is_none());
    };
    tokio::join!(
        displace(&["", "-wal", "-shm"], false),
        displace(&[""], false),
        displace(&["-wal", "-shm"], true),
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_long_write_to_the_sqlite_file_pauses_no_holder() {
    let server = SqlServer::start(Engine::Sqlite);
    let holder = Holder::start(&server.url()).await;
    let mut writer = server.connect().await;
    sqlx::raw_sql("BEGIN IMMEDIATE")
        .execute(&mut writer)
        .await
        .unwrap();
    sleep(DEFAULT_GRACE).await;
    holder.expect_progress().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn a_failover_to_a_stale_standby_has_no_second_holder() {
    let table = Table::on(SqlServer::start(Engine::Postgres).into()).with_default_grace();
    let primary = &table.server;
    table.client().await.close().await;
    let standby = primary.start_standby();
    standby
        .execute("ALTER SYSTEM SET primary_conninfo = ''")
        .await;
    standby.restart();
    let (holder, proxy) = holder_behind_proxy(&table).await;

    proxy.silence(Direction::Both);
    primary.crash();
    standby.promote().await;
    let rival = connect(&table.url_through(standby.port())).await;
    proxy.retarget(standby.port());
    holder.give_way_to(&rival, || mend(&proxy)).await;
}

/// The second server stands for a replica that has the marker but not the hold. The first stays up,
/// read-only, as in a switchover.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs MariaDB or MySQL"]
async fn a_switchover_to_a_stale_mysql_has_no_second_holder() {
    let [old, new] = [(); 2].map(|()| Table {
        name: "locks".into(),
        ..Table::on(SqlServer::start(Engine::MySql).into()).with_default_grace()
    });
    new.server.execute("SET GLOBAL server_id = 2").await;
    let rival = new.client().await;
    let holder = Holder::start(&old.url()).await;
    let marker = old.cell("", "journal").await.unwrap();
    (new.server
        .execute(&format!("UPDATE locks SET journal = '{marker}'")))
    .await;

    old.server.execute("SET GLOBAL read_only = 1").await;
    let refusal = Client::connect(&old.url()).await.unwrap_err().to_string();
    assert!(refusal.contains("read_only"), "{refusal}");
    let rejoin = || {
        dlock_tests::block_on(
            old.server
                .execute("DELETE FROM locks; SET GLOBAL read_only = 0"),
        )
    };
    holder.give_way_to(&rival, rejoin).await;
}

fn postgres_with_a_fake_clock() -> Table {
    let setup = Setup {
        fake_clock: true,
        ..Setup::default()
    };
    Table::on(SqlServer::start_with(Engine::Postgres, setup).into()).with_default_grace()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and libfaketime"]
async fn a_clock_that_jumps_forward_makes_no_second_holder() {
    let jump = async |is_swept: bool| {
        let table = postgres_with_a_fake_clock();
        let holder = Holder::start(&table.url()).await;
        table.server.shift_clock(3600);
        if is_swept {
            // A sweep is overdue by that clock, so this client's first call makes one.
            let sweeper = table.client().await;
            sweeper
                .mutex("other")
                .run(async |_| Ok::<_, Error>(()))
                .await
                .unwrap();
            sweeper.close().await;
        }
        holder.give_way_to(&table.client().await, || ()).await;
    };
    tokio::join!(jump(false), jump(true));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and libfaketime"]
async fn a_clock_that_steps_back_leaves_no_dead_waiter_in_the_way() {
    let table = postgres_with_a_fake_clock();
    let (client, proxy) = (table.client().await, Proxy::start(table.server.port()));
    let guard = client.mutex("key").lock().await.unwrap();
    let doomed = connect(&table.url_through(proxy.port())).await;
    let _waiting = tokio::spawn(doomed.mutex("key").lock());
    until(async || client.inspect("key").await.unwrap().waiters == 1).await;
    proxy.refuse();
    let fence = guard.fence();
    guard.unlock().await.unwrap();
    table.server.shift_clock(-3600);

    let guard = table.client().await.mutex("key").lock().await.unwrap();
    assert!(guard.fence() > fence);
}

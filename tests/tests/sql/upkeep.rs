//! Sweeping, notifications, and what `check` reports.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use dlock::{Client, Error, LossReason, Once};
use dlock_tests::servers::sql::Engine;
use futures_util::future::join_all;
use sqlx::AssertSqlSafe;
use tokio::sync::Barrier;
use tokio::time::{sleep, timeout};

use crate::support::{PATIENCE, Table, shared_server, until, warm_up, weaknesses};

pub async fn fences_rise_across_a_sweep_with_a_clock_that_went_back(engine: Engine) {
    let table = Table::new(engine);
    let client = table.client().await;
    // This client has read the floor before it is raised.
    let live = client.mutex("live").lock().await.unwrap();
    let ahead = 1_i64 << 52;
    let journal = format!("1 5 0 {ahead}\n");
    table.insert("lock:key", 5, ahead, &journal).await;

    let swept = async {
        while table.cell("lock:key", "fence").await.is_some() {
            table.sweep().await;
        }
    };
    timeout(PATIENCE, swept).await.unwrap();
    let guard = client.mutex("key").lock().await.unwrap();
    assert!(guard.fence() > ahead.unsigned_abs());
    live.unlock().await.unwrap();
}

pub async fn a_write_that_waits_for_a_sweep_sees_its_floor(engine: Engine) {
    let table = Table::new(engine);
    let client = table.client().await;
    let mut sweeper = table.server.connect().await;
    let mut run = async |script: String| {
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        script.execute(&mut sweeper).await.unwrap();
    };
    // Small and large batches have different statements.
    for (round, count) in [1, 1, 40, 40].into_iter().enumerate() {
        warm_up(&client).await;
        let ahead = (1_i64 << 51) + ((round as i64) << 40);
        let key = |index| format!("{round}:{index:02}");
        let swept = format!("lock:{}", key(count / 2));
        let journal = format!("1 5 0 {ahead}\n");
        table.insert(&swept, 1 << 52, ahead, &journal).await;

        let (name, swept, floor) = (&table.name, table.bytes(&swept), table.bytes(""));
        run(format!("BEGIN; DELETE FROM {name} WHERE name = {swept}")).await;
        let locks = join_all((0..count).map(|index| client.mutex(key(index)).lock()));
        let finish = async {
            sleep(Duration::from_millis(200)).await;
            let raise = format!("UPDATE {name} SET fence = {ahead} WHERE name = {floor}");
            run(format!("{raise}; COMMIT")).await;
        };
        let (guards, ()) = tokio::join!(locks, finish);
        let guards: Vec<_> = guards.into_iter().map(Result::unwrap).collect();
        assert!(guards[count / 2].fence() > ahead.unsigned_abs());
    }
}

pub async fn a_running_client_sweeps_what_it_released(engine: Engine) {
    let table = Table::new(engine);
    let client = table.client().await;
    let mutex = client.mutex("key").lease(Duration::from_secs(3600));
    mutex.lock().await.unwrap().unlock().await.unwrap();
    let swept = async {
        while table.cell("lock:key", "fence").await.is_some() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENCE, swept).await.unwrap();
}

pub async fn many_large_values_are_kept_at_once(engine: Engine) {
    let table = Table::new(engine).with_default_grace();
    let client = table.client().await;
    let value = "'".repeat(250 << 10);
    let all_running = Barrier::new(24);
    let once = |index: usize| {
        Once::new(index.to_string())
            .client(&client)
            .keep(PATIENCE * 10)
    };
    let body = async |_| {
        all_running.wait().await;
        Ok::<_, Error>(value.clone())
    };
    for kept in join_all((0..24).map(|index| once(index).run(body))).await {
        assert!(kept.unwrap() == value);
    }
    assert!(once(23).get::<String>().await.unwrap() == Some(value));
}

pub async fn an_idle_client_sweeps_a_value_that_has_expired(engine: Engine) {
    let table = Table::new(engine);
    let client = table.client().await;
    let once = Once::new("key")
        .client(&client)
        .keep(Duration::from_millis(500));
    once.run(async |_| Ok::<_, Error>(1)).await.unwrap();
    assert!(table.cell("lock:key", "fence").await.is_some());
    until(async || table.cell("lock:key", "fence").await.is_none()).await;
}

pub async fn a_first_call_sweeps_a_neglected_table(engine: Engine) {
    let _server = shared_server(engine);
    let swept_at_once = async || {
        let table = Table::new(engine);
        let client = table.client().await;
        table.insert("lock:old", 5, 5, "1 5 0 5\n").await;
        let (name, floor) = (&table.name, table.bytes(""));
        let long_ago = format!("UPDATE {name} SET stamp = 9, expires_at = 9 WHERE name = {floor}");
        table.server.execute(&long_ago).await;
        let start = Instant::now();
        let _guard = client.mutex("key").lock().await.unwrap();
        // No other sweep starts within a second.
        table.cell("lock:old", "fence").await.is_none() && start.elapsed() < Duration::from_secs(1)
    };
    // On a loaded machine, the call may stop waiting first.
    until(swept_at_once).await;
}

pub async fn sweeps_that_race_acquires_fail_nobody(engine: Engine) {
    let table = Table::new(engine);
    let clients = [table.client().await, table.client().await];
    let fences = [const { AtomicU64::new(0) }; 40];
    let done = AtomicBool::new(false);
    let contend = async |client: &Client, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        while !done.load(Ordering::Relaxed) {
            let key = random.usize(..fences.len());
            let guard = client.mutex(key.to_string()).lock().await.unwrap();
            assert!(fences[key].swap(guard.fence(), Ordering::Relaxed) < guard.fence());
            guard.unlock().await.unwrap();
            sleep(Duration::from_millis(2)).await;
        }
    };
    let sweep = async {
        let mut floors = Vec::new();
        while floors.len() < 15 {
            table.sweep().await;
            floors.push(table.cell("", "fence").await);
            floors.dedup();
        }
        done.store(true, Ordering::Relaxed);
    };
    let contenders = join_all((0..8).map(|seed| contend(&clients[seed % 2], seed as u64)));
    let race = async { tokio::join!(contenders, sweep) };
    timeout(PATIENCE, race).await.unwrap();
}

pub async fn check_tells_how_waiters_wake_and_what_a_crash_loses(engine: Engine) {
    let table = Table::new(engine);
    let client = table.client().await;
    // The servers of these tests do not wait for the disk.
    let (guarantees, expected): (&[_], &[_]) = match engine {
        Engine::Postgres => (&["push"], &["not-durable"]),
        Engine::PgBouncer => (&[], &["not-durable", "no-push"]),
        Engine::MySql => (&["polling"], &["not-durable"]),
        Engine::Sqlite => (&["polling", "durable"], &[]),
    };
    assert_eq!(weaknesses(&client).await, expected);
    let findings = client.check().await.unwrap();
    let find = |code: &str| findings.iter().find(|finding| finding.code == code);
    assert!(
        guarantees.iter().all(|code| find(code).is_some()),
        "{findings:?}"
    );
    let resolved = match engine {
        Engine::Postgres | Engine::PgBouncer => format!("public.{}", table.name),
        Engine::MySql => format!("dlock.{}", table.name),
        Engine::Sqlite => "/dlock.db".into(),
    };
    assert!(
        find("table").unwrap().text.contains(&resolved),
        "{findings:?}"
    );
}

pub async fn a_forced_unlock_is_pushed_to_the_holder(engine: Engine) {
    let table = Table::new(engine);
    // With a grace period, the holder would find out by itself.
    let table = Table {
        grace: Duration::ZERO,
        ..table
    };
    let (holder, operator) = (table.client().await, table.client().await);
    // No renewal is due within the test. A client also renews when it starts to listen, which can
    // explain one of these losses at most.
    let mutex = holder.mutex("key").lease(Duration::from_secs(3600));
    for _ in 0..3 {
        let guard = mutex.lock().await.unwrap();
        assert!(operator.force_unlock("key").await.unwrap());
        let reason = timeout(PATIENCE, guard.lost()).await.unwrap();
        assert_eq!(reason, LossReason::Removed);
    }
}

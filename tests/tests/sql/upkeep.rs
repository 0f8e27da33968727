//! Sweeping, notifications, and what `check` reports.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use dlock::{Client, LossReason};
use dlock_tests::servers::sql::Engine;
use futures_util::future::join_all;
use sqlx::AssertSqlSafe;
use tokio::time::{sleep, timeout};

use crate::support::{PATIENCE, Table, shared_server, warm_up};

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

pub async fn a_first_call_sweeps_a_neglected_table(engine: Engine) {
    let _server = shared_server(engine);
    let swept_at_once = async |has_floor| {
        let table = Table::new(engine);
        let client = table.client().await;
        table.insert("lock:old", 5, 5, "1 5 0 5\n").await;
        if has_floor {
            table.insert("", 5, 0, "").await;
        }
        let start = Instant::now();
        let _guard = client.mutex("key").lock().await.unwrap();
        // No other sweep starts within a second.
        table.cell("lock:old", "fence").await.is_none() && start.elapsed() < Duration::from_secs(1)
    };
    for has_floor in [false, true] {
        // On a loaded machine, the call may stop waiting first.
        let once = async { while !swept_at_once(has_floor).await {} };
        timeout(PATIENCE, once).await.unwrap();
    }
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
    let findings = table.client().await.check().await.unwrap();
    // The servers of these tests do not wait for the disk.
    let (guarantees, weaknesses): (&[_], &[_]) = match engine {
        Engine::Postgres => (&["told at once"], &["`fsync`"]),
        Engine::PgBouncer => (&[], &["`fsync`", "LISTEN does not work"]),
        Engine::MySql => (&["poll"], &["`innodb_flush_log_at_trx_commit`"]),
        Engine::Sqlite => (&["poll", "survive a crash"], &[]),
    };
    let (mut good, mut bad) = (String::new(), Vec::new());
    for finding in findings {
        match finding.is_weakness {
            false => good += &finding.text,
            true => bad.push(finding.text),
        }
    }
    assert!(guarantees.iter().all(|part| good.contains(part)), "{good}");
    assert_eq!(bad.len(), weaknesses.len(), "{bad:?}");
    for (text, part) in bad.iter().zip(weaknesses) {
        assert!(text.contains(part), "{text}");
    }
}

pub async fn a_forced_unlock_is_pushed_to_the_holder(engine: Engine) {
    let table = Table::new(engine);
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

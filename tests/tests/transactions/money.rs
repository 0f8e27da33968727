//! Tests with several processes. Each starts itself again, and its twins play the children.

use std::env;
use std::process::Stdio;
use std::time::Duration;

use dlock::Client;
use dlock::sql::{Error, Fences, Optimistic};
use dlock_tests::process::PATIENCE;
use dlock_tests::servers::sql::{Engine, SqlServer};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use crate::database::{Db, OPENING_BALANCE, PARENT_URL, Tx, balance, set_balance};
use crate::pessimistic::{hold, is_free};

const SEED: &str = "DLOCK_TEST_SEED";
const READY: &str = "the child is ready";

#[derive(Clone, Copy)]
struct Transfer {
    from: i64,
    to: i64,
    amount: i64,
}

impl Transfer {
    fn all_of(seed: u64) -> impl Iterator<Item = Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..25).map(move |_| {
            let from = random.i64(0..4);
            let (to, amount) = ((from + random.i64(1..4)) % 4, random.i64(1..100));
            Self { from, to, amount }
        })
    }

    fn keys(self) -> [String; 2] {
        [self.from, self.to].map(|id| format!("account:{id}"))
    }

    async fn read_and_write(self, mut tx: Tx) {
        let read = (
            balance(&mut tx, self.from).await,
            balance(&mut tx, self.to).await,
        );
        sleep(Duration::from_millis(2)).await;
        self.write(tx, read).await;
    }

    async fn write(self, mut tx: Tx, (payer, payee): (i64, i64)) {
        set_balance(&mut tx, self.from, payer - self.amount).await;
        set_balance(&mut tx, self.to, payee + self.amount).await;
        tx.commit().await.unwrap();
    }
}

pub async fn four_processes_conserve_money_pessimistically(db: Db) {
    let Some(seed) = seed() else {
        return four_processes(&db, "").await;
    };
    let locks = db.locks().await;
    report_and_await_parent().await;
    for transfer in Transfer::all_of(seed) {
        let mut tx = db.begin().await;
        locks.lock_all(&mut tx, transfer.keys()).await.unwrap();
        transfer.read_and_write(tx).await;
    }
}

pub async fn four_processes_conserve_money_optimistically(db: Db) {
    let Some(seed) = seed() else {
        return four_processes(&db, "").await;
    };
    let accounts = Optimistic::new("accounts").attempts(100);
    report_and_await_parent().await;
    for transfer @ Transfer { from, to, .. } in Transfer::all_of(seed) {
        let read = || async { Ok::<_, Error>((db.balance(from).await, db.balance(to).await)) };
        let (tx, read) = accounts
            .update_all(&db.pool, [from, to], read)
            .await
            .unwrap();
        transfer.write(tx, read).await;
    }
}

/// Every hold ends right after its check, as if it had lapsed, so only the fences keep order.
pub async fn four_processes_conserve_money_behind_fences(db: Db) {
    let Some(seed) = seed() else {
        return four_processes(&db, &SqlServer::start(Engine::Sqlite).url()).await;
    };
    let fences = Fences::open(&db.pool).await.unwrap();
    let client = Client::global().unwrap();
    report_and_await_parent().await;
    for transfer in Transfer::all_of(seed) {
        let guard = client
            .mutex_all(transfer.keys())
            .wait(PATIENCE)
            .lock()
            .await
            .unwrap();
        let tx = fences.check(db.begin().await, &guard).await.unwrap();
        guard.unlock().await.unwrap();
        transfer.read_and_write(tx).await;
    }
}

pub async fn a_killed_holder_releases_and_writes_nothing(db: Db) {
    let locks = db.locks().await;
    if seed().is_some() {
        let mut tx = hold(&db, &locks, "k").await;
        set_balance(&mut tx, 0, 1).await;
        return report_and_await_parent().await;
    }
    let mut holder = Twin::start(&db, 0, "");
    holder.ready().await;
    assert!(!is_free(&db, &locks, "k").await);
    holder.process.start_kill().unwrap();
    assert_eq!(
        balance(&mut *hold(&db, &locks, "k").await, 0).await,
        OPENING_BALANCE
    );
}

async fn four_processes(db: &Db, lock_url: &str) {
    let mut twins = [0, 1, 2, 3].map(|seed| Twin::start(db, seed, lock_url));
    for twin in &mut twins {
        twin.ready().await;
    }
    for twin in &mut twins {
        twin.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(b"!")
            .await
            .unwrap();
    }
    for twin in &mut twins {
        let status = timeout(PATIENCE, twin.process.wait()).await.unwrap();
        assert!(status.unwrap().success());
    }

    // Each balance, and not just their total, which whole lost transfers would conserve.
    let mut expected = [OPENING_BALANCE; 4];
    for Transfer { from, to, amount } in (0..4).flat_map(Transfer::all_of) {
        expected[from as usize] -= amount;
        expected[to as usize] += amount;
    }
    for (id, expected) in (0..).zip(expected) {
        assert_eq!(db.balance(id).await, expected, "account {id}");
    }
}

/// Another process that runs the current test.
struct Twin {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Twin {
    fn start(db: &Db, seed: u64, lock_url: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([db.test, "--exact", "--include-ignored", "--nocapture"]);
        command
            .env(PARENT_URL, &db.url)
            .env(SEED, seed.to_string())
            .env("DLOCK_URL", lock_url);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    async fn ready(&mut self) {
        while let Some(line) = self.output.next_line().await.unwrap() {
            if line.ends_with(READY) {
                return;
            }
        }
        panic!("a child ended before it was ready");
    }
}

/// `None` in the parent.
fn seed() -> Option<u64> {
    Some(env::var(SEED).ok()?.parse().unwrap())
}

async fn report_and_await_parent() {
    println!("{READY}");
    tokio::io::stdin().read_u8().await.unwrap();
}

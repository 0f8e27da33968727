//! The SQL databases.

use std::fs;
use std::sync::Mutex;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection};

use super::StoreFault::{ClockJump, Crash, Freeze, PromoteStale, Wipe};
use super::{Blow, Links, Store, StoreFault, crash, freeze, pick};
use crate::block_on;
use crate::process::wait_until;
use crate::servers::sql::{Engine, Setup, SqlServer};

/// One server, or one file.
pub struct Database {
    server: SqlServer,
    /// How many seconds the server's clock is ahead.
    clock_offset: AtomicI64,
}

impl Database {
    pub fn start(engine: Engine) -> Self {
        let setup = Setup {
            fake_clock: engine == Engine::Postgres,
            ..Setup::default()
        };
        Self {
            server: SqlServer::start_with(engine, setup),
            clock_offset: AtomicI64::new(0),
        }
    }

    fn crash_or_freeze(&self, blow: Blow<StoreFault>) {
        let pooler = *pick(&[None, self.server.pooler()], blow);
        let victim = pooler.unwrap_or(self.server.process());
        if blow.fault == Freeze {
            return freeze(victim, blow.length);
        }
        crash(victim, blow.length);
        match pooler {
            Some(pooler) => {
                pooler.restart();
                pooler.wait_for_port(self.server.port());
            }
            None => self.server.restart(),
        }
    }

    /// A file is frozen by a stranger's long transaction, if that can get in.
    async fn keep_write_lock(&self, blow: Blow<StoreFault>) {
        let mut connection = self.server.connect().await;
        let _ = sqlx::raw_sql("BEGIN IMMEDIATE")
            .execute(&mut connection)
            .await;
        tokio::time::sleep(blow.length).await;
        let _ = connection.close().await;
    }

    fn remove_file(&self) {
        for suffix in ["", "-wal", "-shm"] {
            let _ = fs::remove_file(
                self.server
                    .process()
                    .dir()
                    .join(format!("dlock.db{suffix}")),
            );
        }
    }

    fn wipe_table(&self, verb: &str) {
        // Under libfaketime, PostgreSQL's timers ring late by as much as its clock is ahead, so it would
        // not break a deadlock. Locking the whole table first makes none.
        let script = match self.server.engine() {
            Engine::Postgres => format!("BEGIN; LOCK dlock_locks; {verb} dlock_locks; COMMIT"),
            _ => format!("{verb} dlock_locks"),
        };
        // It can deadlock with a worker, or come before any worker has made the table.
        wait_until("the table to be wiped", || {
            block_on(async {
                let mut connection = self.server.connect().await;
                let wipe = sqlx::raw_sql(AssertSqlSafe(script.clone()));
                wipe.execute(&mut connection).await.is_ok()
            })
        });
    }
}

impl Store for Database {
    fn ports(&self) -> Vec<u16> {
        Vec::from_iter((self.server.engine() != Engine::Sqlite).then(|| self.server.port()))
    }

    fn url(&self, ports: &[u16]) -> String {
        (ports.first()).map_or_else(|| self.server.url(), |&port| self.server.url_through(port))
    }

    fn faults(&self) -> Vec<StoreFault> {
        match self.server.engine() {
            Engine::Sqlite => vec![Freeze, Wipe],
            Engine::Postgres => vec![Crash, Freeze, Wipe, ClockJump],
            _ => vec![Crash, Freeze, Wipe],
        }
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        let verbs = ["DELETE FROM", "DROP TABLE", "TRUNCATE TABLE"];
        match (blow.fault, self.server.engine()) {
            (Wipe, Engine::Sqlite) if blow.target.is_multiple_of(3) => {
                self.wipe_table(verbs[blow.target % 2])
            }
            (Wipe, Engine::Sqlite) => self.remove_file(),
            (Wipe, _) => self.wipe_table(verbs[blow.target % verbs.len()]),
            (ClockJump, _) => {
                let step = *pick(&[1, 2, 3600, 3600, -5], blow);
                // Fences may fall if the clock is behind while a wipe is yet to be noticed, so no wipe
                // comes just before a step back, or until the clock has made it up.
                let pause =
                    |seconds: i64| sleep(Duration::from_secs(seconds.max(0).unsigned_abs()));
                pause(if step < 0 { 2 } else { 0 });
                self.server
                    .shift_clock(self.clock_offset.fetch_add(step, Relaxed) + step);
                pause(-step);
            }
            (_, Engine::Sqlite) => block_on(self.keep_write_lock(blow)),
            _ => self.crash_or_freeze(blow),
        }
    }

    fn names(&self) -> Vec<String> {
        names(&self.server)
    }
}

/// PostgreSQL's primary of the moment, and its asynchronous standby.
pub struct WithStandby(Mutex<[SqlServer; 2]>);

impl WithStandby {
    pub fn start() -> Self {
        let primary = SqlServer::start(Engine::Postgres);
        let standby = primary.start_standby();
        Self([primary, standby].into())
    }
}

impl Store for WithStandby {
    fn ports(&self) -> Vec<u16> {
        vec![self.0.lock().unwrap()[0].port()]
    }

    fn url(&self, ports: &[u16]) -> String {
        self.0.lock().unwrap()[0].url_through(ports[0])
    }

    fn faults(&self) -> Vec<StoreFault> {
        vec![PromoteStale]
    }

    /// The primary goes on until the standby is ready, so that holds are still running when it takes over.
    fn strike(&self, blow: Blow<StoreFault>, links: &Links) {
        let mut servers = self.0.lock().unwrap();
        let [primary, standby] = &*servers;
        block_on(standby.promote());
        std::thread::sleep(blow.length);
        primary.crash();
        links.retarget(standby.port());
        servers.swap(0, 1);
        servers[1] = servers[0].start_standby();
    }

    fn names(&self) -> Vec<String> {
        names(&self.0.lock().unwrap()[0])
    }
}

fn names(server: &SqlServer) -> Vec<String> {
    block_on(server.query("SELECT name FROM dlock_locks")).concat()
}

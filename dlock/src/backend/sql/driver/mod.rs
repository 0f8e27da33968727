//! Runs scripts on the database, over a few connections that are kept between requests.
//!
//! sqlx's pool is not used: it spends a round trip on every connection that it takes back, and waits
//! for ever on a silent one.

#[cfg(any(feature = "postgres", feature = "mysql"))]
mod connect;
mod connection;
mod failure;
#[cfg(feature = "sqlite")]
mod file;
mod target;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

#[cfg(feature = "postgres")]
pub use self::connect::Postgres;
use self::connection::Connection;
use self::failure::{Cause, Failure};
pub use self::target::Target;
use super::append::Appends;
use super::dialect::{Dialect, TAG};
use super::request::{Ability, Access, Cells, Request};
use super::shortcut::Shortcut;
use super::table::{Row, Table};
use crate::backend::{CONNECT_TIMEOUT, REQUEST_TIMEOUT, StoreError, locked};

/// Ends the PostgreSQL sessions of dlock that have waited for a standby for longer than their clients do.
/// Such a session never notices that its client has gone, and no setting limits its wait.
const END_ABANDONED_SESSIONS: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
    WHERE wait_event = 'SyncRep' AND usename = session_user \
    AND query_start < now() - interval '1.5 s' AND query LIKE";

pub struct Driver {
    pub table: Table,
    pub target: Arc<Target>,
    shortcut: Shortcut,
    /// Whether new connections are opened as sessions of their own.
    own_sessions: AtomicBool,
    idle: Mutex<Vec<Connection>>,
    /// The one connection for sweeps and inspection. Batches have their own, and so never queue.
    side: Semaphore,
    /// The one connection for reading the marker.
    urgent: Semaphore,
    /// The SQLite file that was opened last.
    file_id: AtomicU64,
    /// Whether a SQLite file or its log has been found replaced, which can undo recent writes.
    was_displaced: AtomicBool,
    /// Whether a request has timed out, and may have left its session behind.
    has_abandoned: AtomicBool,
}

impl Driver {
    pub fn new(table: Table, target: Target) -> Self {
        Self {
            shortcut: Shortcut::new(&table),
            own_sessions: AtomicBool::new(false),
            table,
            target: Arc::new(target),
            idle: Mutex::default(),
            side: Semaphore::new(1),
            urgent: Semaphore::new(1),
            file_id: AtomicU64::new(0),
            was_displaced: AtomicBool::new(false),
            has_abandoned: AtomicBool::new(false),
        }
    }

    /// Runs a script for a batch.
    pub async fn run(&self, access: Access, script: &str) -> Result<Vec<Cells>, StoreError> {
        let is_repeatable = matches!(access, Access::Read | Access::Rehearse);
        let request = |_| Request::new(access, script);
        self.send(request, is_repeatable).await
    }

    /// Writes a batch's records by the [`Shortcut`].
    pub async fn append(&self, appends: &Appends<'_>) -> Result<Vec<Cells>, StoreError> {
        let request = |ability| self.shortcut.request(&self.table, appends, ability);
        self.send(request, false).await
    }

    async fn send<'a>(
        &self,
        request: impl Fn(Ability) -> Request<'a>,
        is_repeatable: bool,
    ) -> Result<Vec<Cells>, StoreError> {
        let start = Instant::now();
        let mut created = false;
        loop {
            let reused = !self.idle().is_empty();
            let failure = match self.attempt(&request).await {
                Ok(rows) => return Ok(rows),
                Err(failure) => failure,
            };
            self.was_displaced
                .fetch_or(failure.cause == Cause::Displaced, Relaxed);
            match failure.cause {
                Cause::MissingTable if !created => {
                    created = self.create_table().await?;
                    if !created && start.elapsed() >= REQUEST_TIMEOUT {
                        return Err(StoreError::timed_out());
                    }
                }
                _ if start.elapsed() >= REQUEST_TIMEOUT => return Err(failure.error),
                // While an old connection is still closing, SQLite would give a new one its index.
                Cause::Displaced => sleep(Duration::from_millis(100)).await,
                Cause::Contention | Cause::Preparation => {
                    sleep(Duration::from_millis(fastrand::u64(..4))).await
                }
                // The server may have closed the connection while it was idle.
                Cause::Outage if reused && is_repeatable => {}
                _ => return Err(failure.error),
            }
        }
    }

    /// Runs a script for anything but a batch.
    pub async fn run_aside(&self, access: Access, script: &str) -> Result<Vec<Cells>, StoreError> {
        let _permit = self.side.acquire().await;
        self.run(access, script).await
    }

    /// Runs a script that must queue neither behind batches nor behind sweeps.
    pub async fn run_urgently(
        &self,
        access: Access,
        script: &str,
    ) -> Result<Vec<Cells>, StoreError> {
        let _permit = self.urgent.acquire().await;
        self.run(access, script).await
    }

    /// Tells the SQLite file from others that have had its path. It is zero for a server.
    pub fn file_id(&self) -> u64 {
        self.file_id.load(Relaxed)
    }

    /// Whether the SQLite file or its log has been replaced since the last call.
    pub fn take_displacement(&self) -> bool {
        self.was_displaced.swap(false, Relaxed)
    }

    /// As [`run_aside`](Self::run_aside), for a script that selects whole rows.
    pub async fn rows_aside(&self, access: Access, script: &str) -> Result<Vec<Row>, StoreError> {
        Row::parse_all(self.run_aside(access, script).await?)
    }

    /// Changes to sessions that can take the [`Shortcut`], and again whenever a failure has undone that.
    /// It ends at a refusal.
    #[cfg(feature = "postgres")]
    pub async fn keep_own_sessions(&self) {
        while self.own_sessions.load(Relaxed) || self.try_own_session().await {
            sleep(Duration::from_secs(5)).await;
        }
    }

    #[cfg(feature = "postgres")]
    async fn try_own_session(&self) -> bool {
        // This makes room for the new connection.
        let _permit = self.side.acquire().await;
        let mut spare = std::mem::take(&mut *self.idle());
        self.idle().extend(spare.pop());
        join_all(spare.into_iter().map(Connection::close)).await;
        match self.connecting(Connection::open(&self.target, true)).await {
            Ok(connection) if connection.ability == Ability::Prepared => {
                self.own_sessions.store(true, Relaxed);
                let others = std::mem::replace(&mut *self.idle(), vec![connection]);
                join_all(others.into_iter().map(Connection::close)).await;
                true
            }
            _ => false,
        }
    }

    pub async fn close(&self) {
        if self.has_abandoned.load(Relaxed) {
            let _ = self.run(Access::Read, "").await;
        }
        let idle = std::mem::take(&mut *self.idle());
        join_all(idle.into_iter().map(Connection::close)).await;
    }

    /// Says whether the table is there now. If not, another client is making it.
    async fn create_table(&self) -> Result<bool, StoreError> {
        let statement = self.table.create();
        let script = (self.table.dialect).create_with_care(&self.table.name, &statement);
        let request = |_| Request::new(Access::Write, &script);
        let Err(Failure { cause, error }) = self.attempt(request).await else {
            return Ok(true);
        };
        match cause {
            Cause::Contention | Cause::Displaced => Ok(false),
            Cause::Outage | Cause::Full | Cause::Preparation | Cause::OtherTable => Err(error),
            Cause::Config | Cause::MissingTable => Err(StoreError::with_source(
                error.kind(),
                format!(
                    "the lock table is missing and could not be created ({error}); \
                     have this run: {statement}"
                ),
                error,
            )),
        }
    }

    /// If this is dropped, so is its connection.
    async fn attempt<'a>(
        &self,
        request: impl Fn(Ability) -> Request<'a>,
    ) -> Result<Vec<Cells>, Failure> {
        let idle = self.idle().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.open().await?,
        };
        let result = self.run_on(&mut connection, &request).await;
        if matches!(&result, Err(failure) if failure.cause == Cause::Preparation) {
            connection.ability = Ability::Returning;
        }
        let sound = match result.as_ref().map_err(|failure| failure.cause) {
            Ok(_) => true,
            Err(Cause::Contention | Cause::MissingTable | Cause::Preparation) => {
                timeout(REQUEST_TIMEOUT, connection.roll_back())
                    .await
                    .is_ok()
            }
            Err(
                Cause::Config | Cause::OtherTable | Cause::Outage | Cause::Full | Cause::Displaced,
            ) => false,
        };
        if sound {
            if connection.ability != Ability::Scripts || !self.own_sessions.load(Relaxed) {
                self.idle().push(connection);
            }
        } else {
            // The others lead to the same server, which may have died or been demoted, or they
            // were idle for as long, and a NAT has dropped them too.
            self.idle().clear();
        }
        result
    }

    async fn run_on<'a>(
        &self,
        connection: &mut Connection,
        request: impl Fn(Ability) -> Request<'a>,
    ) -> Result<Vec<Cells>, Failure> {
        if connection.is_displaced() {
            return Err(Failure::displaced());
        }
        let request = request(connection.ability);
        let run = async {
            if self.has_abandoned.swap(false, Relaxed) {
                let script = format!("{END_ABANDONED_SESSIONS} '{TAG}%';");
                // If the connection is at fault, the request will say so.
                let _ = connection.run(&Request::new(Access::Read, script)).await;
            }
            connection.run(&request).await
        };
        let result = timeout(REQUEST_TIMEOUT, run).await.map_err(|_| {
            (self.has_abandoned).store(self.table.dialect == Dialect::Postgres, Relaxed);
            Failure::timed_out()
        })?;
        // What a file says counts only if it was still in place afterwards.
        if connection.is_displaced() {
            return Err(Failure::displaced());
        }
        result.map_err(|error| Failure::new(&self.target, error))
    }

    async fn open(&self) -> Result<Connection, Failure> {
        let own_session = self.own_sessions.load(Relaxed);
        // A task runs on the client's own thread. A login computes, reads files and yields, none of which
        // may happen on a caller's runtime.
        let target = self.target.clone();
        let task = tokio::spawn(async move { Connection::open(&target, own_session).await });
        let task = AbortOnDropHandle::new(task);
        let opening = async { task.await.unwrap_or(Err(sqlx::Error::WorkerCrashed)) };
        let opened = self.connecting(opening).await;
        // Something else may stand at that address now.
        if own_session && !matches!(&opened, Ok(opened) if opened.ability == Ability::Prepared) {
            self.own_sessions.store(false, Relaxed);
        }
        opened.inspect(|opened| self.file_id.store(opened.file_id(), Relaxed))
    }

    /// Opening a connection takes many round trips, so it has longer than a request.
    pub async fn connecting<T>(
        &self,
        open: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, Failure> {
        let result = timeout(CONNECT_TIMEOUT + REQUEST_TIMEOUT, open).await;
        let result = result.map_err(|_| Failure::timed_out())?;
        result.map_err(|error| Failure::new(&self.target, error))
    }

    /// Gives up on a request after the time-out.
    #[cfg(feature = "postgres")]
    pub async fn bounded<T>(
        &self,
        request: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, Failure> {
        let result = timeout(REQUEST_TIMEOUT, request).await;
        result
            .map_err(|_| Failure::timed_out())?
            .map_err(|error| Failure::new(&self.target, error))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        locked(&self.idle)
    }
}

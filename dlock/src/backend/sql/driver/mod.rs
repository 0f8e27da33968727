//! Runs scripts on the database, over a few connections that are kept between requests.
//!
//! sqlx's pool is not used: it spends a round trip on every connection that it takes back, and waits
//! for ever on a silent one.

mod connection;
mod failure;
mod target;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod tls;

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use self::connection::Connection;
pub use self::connection::{Access, Cells};
use self::failure::{Cause, Failure};
pub use self::target::Target;
use super::prepared::Prepared;
use super::table::{Row, Table};
use crate::backend::{REQUEST_TIMEOUT, StoreError, locked};

/// The connections that sweeps and inspection may use. Batches have their own, and so never queue.
const SIDE_CONNECTIONS: usize = 2;

pub struct Driver {
    pub table: Table,
    pub prepared: Prepared,
    pub target: Target,
    idle: Mutex<Vec<Connection>>,
    side: Semaphore,
}

impl Driver {
    pub fn new(table: Table, target: Target) -> Self {
        Self {
            prepared: Prepared::new(&table),
            table,
            target,
            idle: Mutex::default(),
            side: Semaphore::new(SIDE_CONNECTIONS),
        }
    }

    /// Runs a script for a batch.
    pub async fn run(&self, access: Access, script: &str) -> Result<Vec<Cells>, StoreError> {
        let start = Instant::now();
        let mut created = false;
        loop {
            let reused = !self.idle().is_empty();
            let failure = match self.attempt(access, script).await {
                Ok(rows) => return Ok(rows),
                Err(failure) => failure,
            };
            match failure.cause {
                Cause::MissingTable if !created => {
                    created = self.create_table().await?;
                    if !created && start.elapsed() >= REQUEST_TIMEOUT {
                        return Err(StoreError::timed_out());
                    }
                }
                _ if start.elapsed() >= REQUEST_TIMEOUT => return Err(failure.error),
                Cause::Contention | Cause::Preparation => {
                    sleep(Duration::from_millis(fastrand::u64(..4))).await
                }
                // The server may have closed the connection while it was idle.
                Cause::Outage if reused && matches!(access, Access::Read | Access::Rehearse) => {}
                _ => return Err(failure.error),
            }
        }
    }

    /// Runs a script for anything but a batch.
    pub async fn run_aside(&self, access: Access, script: &str) -> Result<Vec<Cells>, StoreError> {
        let _permit = self.side.acquire().await;
        self.run(access, script).await
    }

    /// As [`run_aside`](Self::run_aside), for a script that selects whole rows.
    pub async fn rows_aside(&self, access: Access, script: &str) -> Result<Vec<Row>, StoreError> {
        let rows = self.run_aside(access, script).await?;
        rows.into_iter().map(Row::parse).collect()
    }

    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle());
        futures_util::future::join_all(idle.into_iter().map(Connection::close)).await;
    }

    /// Says whether the table is there now. If not, another client is making it.
    async fn create_table(&self) -> Result<bool, StoreError> {
        let statement = self.table.create();
        let Err(Failure { cause, error }) = self.attempt(Access::Write, &statement).await else {
            return Ok(true);
        };
        match cause {
            Cause::Contention => Ok(false),
            Cause::Outage | Cause::Preparation => Err(error),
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
    async fn attempt(&self, access: Access, script: &str) -> Result<Vec<Cells>, Failure> {
        let idle = self.idle().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.bounded(Connection::open(&self.target)).await?,
        };
        let prepares = access == Access::Prepared && !connection.is_prepared;
        let script = match prepares {
            true => &[&self.prepared.definitions, script].concat(),
            false => script,
        };
        let result = self.bounded(connection.run(access, script)).await;
        match result.as_ref().map_err(|failure| failure.cause) {
            Ok(_) => connection.is_prepared |= prepares,
            Err(Cause::Preparation) => connection.is_prepared = prepares,
            Err(_) => {}
        }
        let sound = match result.as_ref().map_err(|failure| failure.cause) {
            Ok(_) => true,
            Err(Cause::Contention | Cause::MissingTable | Cause::Preparation) => {
                timeout(REQUEST_TIMEOUT, connection.roll_back())
                    .await
                    .is_ok()
            }
            Err(Cause::Config | Cause::Outage) => false,
        };
        if sound {
            self.idle().push(connection);
        } else {
            // The others lead to the same server, which may have died or been demoted.
            self.idle().clear();
        }
        result
    }

    /// Gives up on a request after the time-out.
    pub async fn bounded<T>(
        &self,
        request: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, Failure> {
        let result = timeout(REQUEST_TIMEOUT, request).await;
        result
            .map_err(|_| Failure::timed_out())?
            .map_err(|error| Failure::new(self.table.dialect, error))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        locked(&self.idle)
    }
}

//! Receives PostgreSQL's notifications, on a connection of its own.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use sqlx::Executor;
use sqlx::postgres::PgListener;
use tokio::time::{sleep, timeout};

use super::dialect::from_hex;
use super::driver::Postgres;
use super::news::{channel, deliver};
use super::request::Access;
use super::store::SqlStore;
use crate::backend::{REQUEST_TIMEOUT, StoreError};

/// How long a silent connection is trusted.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// Listens until the client ends, or until it is clear that nothing can be heard.
pub async fn run(store: Arc<SqlStore>) {
    let Some(server) = store.postgres() else {
        return;
    };
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(2))
        .without_max_times()
        .with_jitter();
    let mut delays = backoff.build();
    loop {
        let error = match subscribe(&store, server).await {
            Ok(Some(listener)) => {
                store.listening.store(true, Ordering::Relaxed);
                store.context.reconnected();
                // Notifications arrive, so no pooler shares our sessions.
                let own_sessions = store.driver.keep_own_sessions().then(|()| pending());
                let Err(error) = tokio::select! {
                    ended = relay(&store, listener) => ended,
                    never = own_sessions => never,
                };
                store.listening.store(false, Ordering::Relaxed);
                delays = backoff.build();
                error
            }
            Ok(None) => {
                crate::observe::store_lacks(DEAF);
                return;
            }
            Err(error) => error,
        };
        tracing::debug!(%error, "not listening to the database; waiters poll meanwhile");
        sleep(delays.next().unwrap_or(HEARTBEAT)).await;
    }
}

pub const DEAF: &str = "LISTEN does not work on this connection, as behind PgBouncer in transaction \
    mode, so waiters poll and a forced unlock is noticed at the next renewal; connect to PostgreSQL \
    itself to be told at once.";

/// Connects, and tests whether notifications arrive.
///
/// A pooler accepts `LISTEN` and then lends that session to someone else. So the test uses a channel
/// on which nothing will be sent again.
pub async fn probe(store: &SqlStore, server: &Postgres) -> Result<Option<PgListener>, StoreError> {
    let listener = store.driver.connecting(server.listener()).await;
    let mut listener = listener.map_err(|failure| failure.error)?;

    let probe = format!("{}_{}", channel(store.context.client()), fastrand::u32(..));
    request(store, listener.listen(&probe)).await?;
    let script = format!("NOTIFY {probe};");
    store.driver.run_aside(Access::Write, &script).await?;
    let heard = match timeout(REQUEST_TIMEOUT, listener.try_recv()).await {
        Ok(Ok(Some(_))) => true,
        Ok(_) => return Err(broken()),
        Err(_) => false,
    };
    // This also tells a pooler from a server that is slow, which delivers before it answers, or dead.
    request(store, listener.unlisten(&probe)).await?;
    Ok((heard || listener.next_buffered().is_some()).then_some(listener))
}

async fn subscribe(store: &SqlStore, server: &Postgres) -> Result<Option<PgListener>, StoreError> {
    let mut listener = probe(store, server).await?;
    if let Some(listener) = &mut listener {
        request(store, listener.listen(&channel(store.context.client()))).await?;
    }
    Ok(listener)
}

async fn relay(store: &SqlStore, mut listener: PgListener) -> Result<Infallible, StoreError> {
    loop {
        match timeout(HEARTBEAT, listener.try_recv()).await {
            Ok(Ok(Some(notification))) => {
                let mut payload = notification.payload().chars();
                if let Some(kind) = payload.next()
                    && let Some(key) = from_hex(payload.as_str())
                    && let Ok(key) = str::from_utf8(&key)
                {
                    deliver(&store.context, kind, key);
                }
            }
            Ok(_) => return Err(broken()),
            Err(_) => {
                request(store, listener.execute("SELECT 1")).await?;
            }
        }
    }
}

async fn request<T>(
    store: &SqlStore,
    request: impl Future<Output = sqlx::Result<T>>,
) -> Result<T, StoreError> {
    let result = store.driver.bounded(request).await;
    result.map_err(|failure| failure.error)
}

fn broken() -> StoreError {
    StoreError::unavailable("the listening connection broke")
}

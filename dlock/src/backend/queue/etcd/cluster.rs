//! One connection at a time, to a member that has shown that it reaches a majority.
//!
//! The driver would spread requests over all members, dead ones too.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etcd_client::{Client, Error, GetOptions, KvClient, Txn, TxnResponse};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::dial::{Dialer, is_logged_out};
use super::error::translate;
use super::layout::Layout;
use super::watches::Watches;
use crate::backend::queue::store::bounded;
use crate::backend::queue::{Result, locked};
use crate::backend::race::first_to_connect;
use crate::backend::{CONNECT_TIMEOUT, StoreError, StoreErrorKind};

/// How long one member has to itself before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(150);

/// How many watches may be starting at once. All start again after a failed request, and together they
/// would time out, fail the next connection too, and starve the heartbeats.
const STARTING_WATCHES: usize = 64;

pub(super) struct Cluster {
    pub layout: Layout,
    pub watch_starts: Semaphore,
    dialer: Dialer,
    current: Mutex<Option<Arc<Connection>>>,
    connecting: tokio::sync::Mutex<()>,
    /// The member to try first.
    next: AtomicUsize,
}

pub(super) struct Connection {
    pub client: Client,
    pub kv: KvClient,
    pub watches: Watches,
    /// The Raft term that this member last reported.
    pub term: AtomicU64,
}

impl Cluster {
    pub fn new(dialer: Dialer, layout: Layout) -> Self {
        Self {
            layout,
            watch_starts: Semaphore::new(STARTING_WATCHES),
            current: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            next: AtomicUsize::new(fastrand::usize(..dialer.member_count())),
            dialer,
        }
    }

    pub fn endpoint_count(&self) -> usize {
        self.dialer.member_count()
    }

    /// Makes a request, and leaves a member that fails it.
    pub async fn call<T, F>(&self, request: impl FnOnce(Arc<Connection>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let connection = self.connection().await?;
        let request = request(connection.clone());
        let translate = |error| match is_logged_out(&error) {
            true => StoreError::unavailable("etcd wants a new login"),
            false => translate(error),
        };
        let result = bounded(async { request.await.map_err(translate) }).await;
        if matches!(&result, Err(error) if error.kind() == StoreErrorKind::Unavailable) {
            locked(&self.current).take_if(|current| Arc::ptr_eq(current, &connection));
            connection.watches.close();
        }
        result
    }

    pub async fn txn(&self, txn: Txn) -> Result<TxnResponse> {
        self.call(|connection| async move { connection.kv.clone().txn(txn).await })
            .await
    }

    pub async fn connection(&self) -> Result<Arc<Connection>> {
        let current = || locked(&self.current).clone();
        if let Some(connection) = current() {
            return Ok(connection);
        }
        timeout(CONNECT_TIMEOUT, async {
            let _turn = self.connecting.lock().await;
            if let Some(connection) = current() {
                return Ok(connection);
            }
            let connection = Arc::new(self.connect_any().await?);
            *locked(&self.current) = Some(connection.clone());
            Ok(connection)
        })
        .await
        .map_err(|_| StoreError::timed_out())?
    }

    async fn connect_any(&self) -> Result<Connection> {
        let login = self.dialer.settings.user_and_password().await?;
        let (first, count) = (self.next.fetch_add(1, Relaxed), self.dialer.member_count());
        let connect = |member| self.connect(member, login.as_ref());
        let connected = first_to_connect(count, first, HEAD_START, connect).await;
        connected.map_err(|errors| {
            let errors = errors.into_iter().map(translate);
            let telling = errors.min_by_key(|error| error.kind() == StoreErrorKind::Unavailable);
            telling.unwrap_or_else(StoreError::timed_out)
        })
    }

    async fn connect(
        &self,
        member: usize,
        login: Option<&(String, String)>,
    ) -> Result<Connection, Error> {
        let client = self.dialer.connect(member, login).await?;
        let connection = Connection {
            kv: client.kv_client().max_decoding_message_size(usize::MAX),
            watches: Watches::new(client.watch_client(), self.layout.private("probe")),
            term: AtomicU64::new(0),
            client,
        };
        self.ask_majority(&connection).await?;
        Ok(connection)
    }

    /// Makes a linearizable read, and returns the Raft term.
    pub async fn ask_majority(&self, connection: &Connection) -> Result<u64, Error> {
        let (key, options) = (
            self.layout.private("probe"),
            GetOptions::new().with_count_only(),
        );
        let reply = connection.kv.clone().get(key, Some(options)).await?;
        let term = reply.header().map_or(0, |header| header.raft_term());
        connection.term.fetch_max(term, Relaxed);
        Ok(term)
    }
}

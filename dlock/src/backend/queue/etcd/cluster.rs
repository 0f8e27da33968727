//! One connection at a time, to a member that has shown that it reaches a majority.
//!
//! The driver would spread requests over all members, dead ones too.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, Error, GetOptions, KvClient, Txn, TxnResponse};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::error::translate;
use super::layout::Layout;
use super::watches::Watches;
use crate::backend::queue::settings::Settings;
use crate::backend::queue::store::bounded;
use crate::backend::queue::{Result, locked};
use crate::backend::{REQUEST_TIMEOUT, StoreError, StoreErrorKind};

/// How long one member has to itself before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(150);

/// How many watches may be starting at once. All start again after a failed request, and together they
/// would time out, fail the next connection too, and starve the heartbeats.
const STARTING_WATCHES: usize = 64;

pub(super) struct Cluster {
    pub layout: Layout,
    pub watch_starts: Semaphore,
    endpoints: Vec<String>,
    options: ConnectOptions,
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
    pub fn new(settings: Settings, layout: Layout) -> Self {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(REQUEST_TIMEOUT)
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some((user, password)) = settings.login {
            options = options.with_user(user, password);
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &settings.tls {
            use etcd_client::{Certificate, Identity, TlsOptions};

            let mut secure = match &tls.ca {
                Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(ca)),
                None => TlsOptions::new().with_native_roots(),
            };
            if let Some((cert, key)) = &tls.identity {
                secure = secure.identity(Identity::from_pem(cert, key));
            }
            options = options.with_tls(secure);
        }
        let scheme = if settings.tls.is_some() {
            "https"
        } else {
            "http"
        };
        let endpoint = |address| format!("{scheme}://{address}");
        Self {
            layout,
            watch_starts: Semaphore::new(STARTING_WATCHES),
            endpoints: settings.addresses.iter().map(endpoint).collect(),
            options,
            current: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            next: AtomicUsize::new(fastrand::usize(..settings.addresses.len())),
        }
    }

    pub fn endpoint_count(&self) -> usize {
        self.endpoints.len()
    }

    /// Makes a request, and leaves a member that fails it.
    pub async fn call<T, F>(&self, request: impl FnOnce(Arc<Connection>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let connection = self.connection().await?;
        let request = request(connection.clone());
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
        bounded(async {
            let _turn = self.connecting.lock().await;
            if let Some(connection) = current() {
                return Ok(connection);
            }
            let connection = Arc::new(self.connect_any().await?);
            *locked(&self.current) = Some(connection.clone());
            Ok(connection)
        })
        .await
    }

    async fn connect_any(&self) -> Result<Connection> {
        let (first, count) = (self.next.fetch_add(1, Relaxed), self.endpoints.len());
        let attempt = |turn: usize| async move {
            if turn > 0 {
                sleep(HEAD_START * turn as u32).await;
            }
            self.connect(&self.endpoints[(first + turn) % count]).await
        };
        let mut attempts: FuturesUnordered<_> = (0..count).map(attempt).collect();
        let mut failure = StoreError::timed_out();
        while let Some(result) = attempts.next().await {
            match result.map_err(translate) {
                Ok(connection) => return Ok(connection),
                Err(error) if failure.kind() == StoreErrorKind::Unavailable => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn connect(&self, endpoint: &str) -> Result<Connection, Error> {
        let client = Client::connect([endpoint], Some(self.options.clone())).await?;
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

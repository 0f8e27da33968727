//! One connection at a time, to a member that has shown that it reaches a majority.
//!
//! The driver would spread requests over all members, dead ones too.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etcd_client::{Client, Error, GetOptions, KeyValue, KvClient, Txn, TxnResponse};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::dial::{Dialer, is_logged_out};
use super::error::translate;
use super::layout::Layout;
use super::marker::{self, EtcdMarker};
use super::watches::Watches;
use crate::backend::queue::store::{Evidence, bounded};
use crate::backend::queue::{Result, locked};
use crate::backend::race::first_to_connect;
use crate::backend::{CONNECT_TIMEOUT, Epoch, StoreError, StoreErrorKind};
use crate::clock::Moment;

/// How long one member has to itself before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(150);

/// How many watches may be starting at once. All start again after a failed request, and together they
/// would time out, fail the next connection too, and starve the heartbeats.
const STARTING_WATCHES: usize = 64;

pub(super) struct Cluster {
    pub layout: Layout,
    pub grace: Duration,
    /// As the latest connection found it.
    pub grace_ends: Mutex<Moment>,
    pub watch_starts: Semaphore,
    dialer: Dialer,
    current: Mutex<Option<Arc<Connection>>>,
    connecting: tokio::sync::Mutex<()>,
    /// The member to try first.
    next: AtomicUsize,
}

pub(super) struct Connection {
    /// Greater than that of every earlier connection.
    pub serial: u64,
    /// `None` without a grace period.
    pub marker: Option<EtcdMarker>,
    pub client: Client,
    pub kv: KvClient,
    pub watches: Watches,
    /// The Raft term that this member last reported.
    pub term: AtomicU64,
}

impl Connection {
    /// What the marker proves, as it was read by a request that was sent at `sent`.
    pub fn evidence(&self, stored: Option<&KeyValue>, sent: Moment) -> Result<Evidence> {
        // The driver reconnects without a word, perhaps to a restored cluster, but that ends the stream.
        let known = self.marker.as_ref().filter(|_| self.watches.is_open());
        match known.zip(stored) {
            Some((known, stored)) if known.lease == stored.lease() => {
                let id = self.serial.rotate_right(20) ^ stored.mod_revision() as u64;
                let epoch = Epoch { shard: 0, id };
                Ok(Evidence { epoch, as_of: sent })
            }
            _ => {
                self.watches.close();
                Err(StoreError::unavailable("etcd may have lost its data"))
            }
        }
    }
}

impl Cluster {
    pub fn new(dialer: Dialer, layout: Layout, grace: Duration) -> Self {
        Self {
            layout,
            grace,
            grace_ends: Mutex::new(Moment::ZERO),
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
            connection.watches.close();
        }
        result
    }

    pub async fn txn(&self, txn: Txn) -> Result<TxnResponse> {
        self.call(|connection| async move { connection.kv.clone().txn(txn).await })
            .await
    }

    pub async fn confirm(&self) -> Result<Evidence> {
        let (sent, name) = (Moment::now(), marker::name(&self.layout));
        let read = self.call(|connection| async move {
            Ok((connection.kv.clone().get(name, None).await?, connection))
        });
        let (reply, connection) = read.await?;
        connection.evidence(reply.kvs().first(), sent)
    }

    pub async fn connection(&self) -> Result<Arc<Connection>> {
        let current =
            || (locked(&self.current).clone()).filter(|current| current.watches.is_open());
        if let Some(connection) = current() {
            return Ok(connection);
        }
        timeout(CONNECT_TIMEOUT, async {
            let _turn = self.connecting.lock().await;
            if let Some(connection) = current() {
                return Ok(connection);
            }
            let connection = Arc::new(self.connect_any().await?);
            if let Some(marker) = &connection.marker {
                *locked(&self.grace_ends) = marker.serving_since + self.grace;
            }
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
        // The stream comes first, so that its end shows any break after the marker was read.
        let watches = Watches::open(client.watch_client(), self.layout.private("probe")).await?;
        let mut connection = Connection {
            serial: self.next.load(Relaxed) as u64,
            marker: None,
            kv: client.kv_client().max_decoding_message_size(usize::MAX),
            watches,
            term: AtomicU64::new(0),
            client,
        };
        let load_marker = async {
            match self.grace.is_zero() {
                true => Ok(None),
                false => marker::load(&connection.client, &self.layout)
                    .await
                    .map(Some),
            }
        };
        let (_, marker) = tokio::try_join!(self.ask_majority(&connection), load_marker)?;
        connection.marker = marker;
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

//! The driver's client, which is replaced when it can no longer be trusted.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mongodb::bson::{Document, doc};
use mongodb::error::{Error, ErrorKind};
use mongodb::options::ClientOptions;
use mongodb::{Client, Database};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::failure::failure;
use super::settings::Settings;
use crate::backend::{REQUEST_TIMEOUT, StoreError};
use crate::locked;

/// Just before the caller gives up, so that its next request finds a new client.
pub const PATIENCE: Duration = REQUEST_TIMEOUT.saturating_sub(Duration::from_millis(50));

/// Within the time allowed for connecting, so that the driver gets to say why it found no primary.
const SELECTION_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Connection {
    settings: Settings,
    session: Mutex<Arc<OnceCell<Arc<Session>>>>,
}

pub struct Session {
    pub database: Database,
    pub collection: String,
    /// What the primary said of itself.
    pub hello: Document,
}

impl Session {
    /// Whether this is a replica set or a sharded cluster.
    pub fn is_replicated(&self) -> bool {
        self.hello.contains_key("setName") || self.hello.get_str("msg").ok() == Some("isdbgrid")
    }
}

impl Connection {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            session: Mutex::default(),
        }
    }

    pub async fn connect(&self) -> Result<Arc<Session>, StoreError> {
        let cell = locked(&self.session).clone();
        cell.get_or_try_init(|| self.dial()).await.cloned()
    }

    pub async fn request<T, F>(&self, send: impl FnOnce(Arc<Session>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let cell = locked(&self.session).clone();
        let lost = || StoreError::unavailable("the connection to MongoDB was lost");
        let error = match timeout(PATIENCE, send(cell.get().ok_or_else(lost)?.clone())).await {
            Ok(Ok(reply)) => return Ok(reply),
            // The password may have been changed since it was read.
            Ok(Err(error)) if matches!(*error.kind, ErrorKind::Authentication { .. }) => lost(),
            Ok(Err(error)) => return Err(failure(error)),
            // The pool's other connections may be dead too, and each would cost a time-out.
            Err(_) => StoreError::timed_out(),
        };
        let mut current = locked(&self.session);
        if Arc::ptr_eq(&current, &cell) {
            *current = Arc::default();
        }
        Err(error)
    }

    async fn dial(&self) -> Result<Arc<Session>, StoreError> {
        let address = self.settings.connection_string().await?;
        let mut options = ClientOptions::parse(address).await.map_err(failure)?;
        options.server_selection_timeout = Some(SELECTION_TIMEOUT);
        // The URL may be the application's own, which reads from secondaries.
        (options.selection_criteria, options.read_concern) = (None, None);
        options.app_name.get_or_insert_with(|| "dlock".into());
        let client = Client::with_options(options).map_err(failure)?;
        let database = client.database(&self.settings.database);
        let hello = database.run_command(doc! { "hello": 1 }).await;
        Ok(Arc::new(Session {
            hello: hello.map_err(failure)?,
            collection: self.settings.collection.clone(),
            database,
        }))
    }
}

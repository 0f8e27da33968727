//! A client with defaults of its own.

use std::time::Duration;

use super::{Client, Defaults};
use crate::backend::{self, StoreError, StoreUrl};
use crate::registry::Registry;
use crate::{Error, limits};

/// Builds a [`Client`]. Settings of the store itself are parameters of its URL.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    url: Result<StoreUrl, StoreError>,
    defaults: Defaults,
}

impl ClientBuilder {
    pub(super) fn new(url: &str) -> Self {
        Self {
            url: StoreUrl::parse(url),
            defaults: Defaults::default(),
        }
    }

    /// The lease of locks that do not set one, instead of 30 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.defaults.lease = lease;
        self
    }

    /// The wait of locks that do not set one, instead of 30 s.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.defaults.wait = wait;
        self
    }

    /// Has locks that do not set a wait wait with no time limit.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// Connects, as [`Client::connect`] does.
    pub async fn connect(self) -> Result<Client, Error> {
        let client = self.connect_lazy()?;
        client.ping().await?;
        Ok(client)
    }

    /// Checks the URL, and leaves connecting to the first call. It needs no runtime, and lets a service
    /// start while its store is down.
    pub fn connect_lazy(self) -> Result<Client, Error> {
        limits::check_lease(None, self.defaults.lease)?;
        let client = self.url.and_then(|url| {
            let registry = Registry::start(|context| backend::open(url.clone(), context))?;
            Ok(Client::new(registry, self.defaults, Some(url)))
        });
        client.map_err(|error| Error::from_store(None, error))
    }
}

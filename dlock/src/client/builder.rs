//! A client with defaults of its own.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use super::{Client, Defaults};
use crate::backend::{self, Backend, Context, StoreError, StoreUrl};
use crate::credentials::{Callback, Provider};
use crate::registry::Registry;
use crate::{Credentials, Error, limits};

type OpenBackend = dyn Fn(Context) -> Result<Arc<dyn Backend>, StoreError> + Send + Sync;

/// Builds a [`Client`]. Settings of the store itself are parameters of its URL.
#[derive(Clone)]
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    source: Source,
    defaults: Defaults,
    credentials: Option<Callback>,
}

#[derive(Clone)]
enum Source {
    Url(Result<StoreUrl, StoreError>),
    Backend(Arc<OpenBackend>),
}

impl ClientBuilder {
    pub(super) fn new(url: &str) -> Self {
        Self::from_source(Source::Url(StoreUrl::parse(url)))
    }

    /// Starts a client on a [`Backend`] of your own, which `open` builds. Unlike
    /// [`Client::with_backend`], it lets you set the client's defaults.
    pub fn for_backend<B: Backend>(
        open: impl Fn(Context) -> Result<B, StoreError> + Send + Sync + 'static,
    ) -> Self {
        Self::from_source(Source::Backend(Arc::new(move |context| {
            Ok(Arc::new(open(context)?))
        })))
    }

    fn from_source(source: Source) -> Self {
        Self {
            source,
            defaults: Defaults::default(),
            credentials: None,
        }
    }

    /// Takes the password from `callback`, instead of from the URL. It is asked whenever a connection is
    /// opened, and on Redis also before a token [expires](Credentials::expires_in).
    ///
    /// ```no_run
    /// # async fn fetch_token() -> std::io::Result<String> { Ok(String::new()) }
    /// # async fn connect() -> Result<(), dlock::Error> {
    /// use std::time::Duration;
    ///
    /// use dlock::{Client, Credentials};
    ///
    /// let client = Client::builder("rediss://app@cache.example.com")
    ///     .credentials(async || {
    ///         let token = fetch_token().await?;
    ///         std::io::Result::Ok(Credentials::new(token).expires_in(Duration::from_secs(900)))
    ///     })
    ///     .connect()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// The callback runs on a thread and a Tokio runtime of its own, one call at a time. If it fails, panics
    /// or takes over 2 s, its last answer is used until that expires. Without one, dlock waits 5 s, and then
    /// counts the store as unavailable.
    ///
    /// A store that has no login, such as `memory://` or a backend of your own, never calls it.
    pub fn credentials<E: Display>(
        mut self,
        callback: impl AsyncFn() -> Result<Credentials, E> + Send + Sync + 'static,
    ) -> Self {
        self.credentials = Some(Callback::new(callback));
        self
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
        self.start().map_err(|error| Error::from_store(None, error))
    }

    fn start(self) -> Result<Client, StoreError> {
        let (registry, url) = match self.source {
            Source::Backend(open) => (Registry::start(&*open)?, None),
            Source::Url(url) => {
                let url = url?;
                let mut with_credentials = url.clone();
                with_credentials.credentials = self.credentials.map(Provider::start).transpose()?;
                let open = |context| backend::open(with_credentials, context);
                (Registry::start(open)?, Some(url))
            }
        };
        Ok(Client::new(registry, self.defaults, url))
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("defaults", &self.defaults)
            .finish_non_exhaustive()
    }
}

//! Connecting to a store, and looking into it.

mod builder;
mod global;
mod listing;
mod paused;
mod trial;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::builder::ClientBuilder;
pub use self::global::{init, init_with};
pub use self::listing::Listing;
use self::paused::PausedRegistries;
use crate::backend::{Backend, Context, ForceUnlock, StoreError, StoreUrl};
use crate::registry::Registry;
use crate::{Election, Error, Finding, Holder, LockInfo, Mutex, RwLock, Semaphore, limits};

/// A connection to one store, with a background thread that renews and releases its locks.
///
/// It is cheap to clone and works from any runtime or thread. Two clients are strangers to each other,
/// as two processes are. It stops when its last clone, lock and guard are dropped.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    registry: Registry,
    defaults: Defaults,
    /// `None` for a user's own backend.
    url: Option<StoreUrl>,
    /// Only for `memory://`.
    paused: Option<PausedRegistries>,
}

impl Inner {
    #[inline]
    fn registry(&self) -> Result<Registry, Error> {
        let own = match (&self.paused, &self.url) {
            (Some(paused), Some(url)) => paused.current(url, &self.registry),
            _ => Ok(None),
        };
        let own = own.map_err(|error| Error::from_store(None, error))?;
        Ok(own.unwrap_or_else(|| self.registry.clone()))
    }
}

/// The options of a lock that does not set its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Defaults {
    pub lease: Duration,
    pub wait: Duration,
}

impl Default for Defaults {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            wait: Duration::from_secs(30),
        }
    }
}

impl Client {
    /// Connects to the store at `url`, such as `redis://127.0.0.1`, and checks that locks can work there.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] for a bad URL, password or permission, and [`Error::Unavailable`] if the store
    /// does not answer.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Starts a client with defaults of its own.
    pub fn builder(url: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::new(url.as_ref())
    }

    /// The global client: the one given to [`init`], or else one for the `DLOCK_URL` variable.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if there is neither.
    pub fn global() -> Result<Self, Error> {
        global::global()
    }

    /// Starts a client on a [`Backend`] of your own, which `open` builds.
    pub fn with_backend<B: Backend>(
        open: impl FnOnce(Context) -> Result<B, StoreError>,
    ) -> Result<Self, Error> {
        let registry = Registry::start(|context| Ok(Arc::new(open(context)?)));
        let registry = registry.map_err(|error| Error::from_store(None, error))?;
        Ok(Self::new(registry, Defaults::default(), None))
    }

    /// The [`Mutex`] on `key` in this client's store.
    pub fn mutex(&self, key: impl AsRef<str>) -> Mutex {
        Mutex::new(key).client(self)
    }

    /// The [`Mutex::all`] of `keys` in this client's store.
    pub fn mutex_all(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Mutex {
        Mutex::all(keys).client(self)
    }

    /// The [`RwLock`] on `key` in this client's store.
    pub fn rwlock(&self, key: impl AsRef<str>) -> RwLock {
        RwLock::new(key).client(self)
    }

    /// The [`Semaphore`] on `key` in this client's store.
    pub fn semaphore(&self, key: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore::new(key, permits).client(self)
    }

    /// The [`Election`] on `key` in this client's store.
    pub fn election(&self, key: impl AsRef<str>) -> Election {
        Election::new(key).client(self)
    }

    /// Makes one round trip to the store, and says how long it took. For health checks.
    pub async fn ping(&self) -> Result<Duration, Error> {
        let ping = |backend: Arc<dyn Backend>| async move {
            let sent = Instant::now();
            backend.ping().await.map(|()| sent.elapsed())
        };
        self.registry()?.call(None, ping).await
    }

    /// Reports what this deployment guarantees, and what weakens it.
    ///
    /// It also takes, contends for and releases the key `dlock:check`, and fails if that does not work.
    pub async fn check(&self) -> Result<Vec<Finding>, Error> {
        let check = |backend: Arc<dyn Backend>| async move { backend.check().await };
        let registry = self.registry()?;
        let mut findings = registry.call(None, check).await?;
        findings.insert(0, trial::run(&registry).await?);
        Ok(findings)
    }

    /// Reads who holds `key`. It may have changed by the time that this returns.
    pub async fn holders(&self, key: impl AsRef<str>) -> Result<Vec<Holder>, Error> {
        Ok(self.inspect(key).await?.holders)
    }

    /// Reads who holds `key`, and how many wait for it.
    pub async fn inspect(&self, key: impl AsRef<str>) -> Result<LockInfo, Error> {
        let inspect =
            |backend: Arc<dyn Backend>, key: String| async move { backend.inspect(&key).await };
        self.call_on_key(key.as_ref().into(), inspect).await
    }

    /// Lists the held keys that start with `prefix`, a page at a time.
    pub fn list(&self, prefix: impl AsRef<str>) -> Listing {
        Listing::new(self.clone(), prefix.as_ref())
    }

    /// Frees `key` whoever holds it, and says whether anyone did.
    ///
    /// The key stays taken until its holders must have stopped, which is usually one grace period, and
    /// this call waits for that.
    pub async fn force_unlock(&self, key: impl AsRef<str>) -> Result<bool, Error> {
        self.force_unlock_with(key, ForceUnlock::default()).await
    }

    /// As [`force_unlock`](Self::force_unlock), but for one holder only, or without the wait.
    pub async fn force_unlock_with(
        &self,
        key: impl AsRef<str>,
        how: ForceUnlock,
    ) -> Result<bool, Error> {
        let unlock = |backend: Arc<dyn Backend>, key: String| async move {
            backend.force_unlock(&key, &how).await
        };
        let forced = self.call_on_key(key.as_ref().into(), unlock).await?;
        if !forced.free_in.is_zero() {
            self.registry()?.sleep(forced.free_in).await;
        }
        Ok(forced.removed)
    }

    /// Fails every wait, loses every hold and refuses later calls, for all clones of this client.
    ///
    /// That happens at once. The future waits until the releases are confirmed, or a few seconds if the
    /// store does not answer.
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<> {
        self.stop(Registry::close)
    }

    /// Closes the client gently, as a service should on SIGTERM.
    ///
    /// From now on, waiting calls and new ones fail with [`Error::Closed`]. Bodies that are running go on,
    /// and can still take other locks. When the last of them has ended and the last guard is dropped, the
    /// client closes, which ends any leadership. The future waits for that, with no time limit.
    pub fn drain(&self) -> impl Future<Output = ()> + Send + use<> {
        self.stop(Registry::drain)
    }

    pub(crate) fn new(registry: Registry, defaults: Defaults, url: Option<StoreUrl>) -> Self {
        Self(Arc::new(Inner {
            registry,
            defaults,
            paused: url
                .as_ref()
                .filter(|url| url.scheme == "memory")
                .map(|_| Default::default()),
            url,
        }))
    }

    pub(crate) fn registry(&self) -> Result<Registry, Error> {
        self.0.registry()
    }

    /// What a lock needs of its own client, or else of the global one.
    #[inline]
    pub(crate) fn parts_of(client: Option<&Self>) -> Result<(Registry, Defaults), Error> {
        let parts = |inner: &Inner| Ok((inner.registry()?, inner.defaults));
        match client {
            Some(client) => parts(&client.0),
            None => global::with(parts),
        }
    }

    /// Starts to stop each of the client's registries, and waits for those that can be waited for here.
    fn stop<F>(&self, stop: impl Fn(&Registry) -> F) -> F
    where
        F: Future<Output = ()> + Send,
    {
        let current = self.registry().unwrap_or_else(|_| self.0.registry.clone());
        let paused = self.0.paused.iter().flat_map(PausedRegistries::all);
        for registry in paused.chain([self.0.registry.clone()]) {
            drop(stop(&registry));
        }
        stop(&current)
    }

    pub(crate) async fn call_on_key<T, F>(
        &self,
        key: String,
        call: impl FnOnce(Arc<dyn Backend>, String) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send,
    {
        limits::check_key(&key)?;
        let sent = key.clone();
        let call = move |backend| call(backend, sent);
        self.registry()?.call(Some(&key), call).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("url", &self.0.url)
            .field("defaults", &self.0.defaults)
            .finish_non_exhaustive()
    }
}

//! How the suite reaches the store under test.

use std::fmt;
use std::sync::{Arc, Weak};

use crate::backend::{self, Backend, Context, Event, Listener, StoreError, StoreUrl};
use crate::{Client, Error};

type Connect = dyn Fn() -> Result<Client, Error> + Send + Sync;
type Open = dyn Fn(Context) -> Result<Arc<dyn Backend>, StoreError> + Send + Sync;

/// A way to make any number of clients that share one store.
#[derive(Clone)]
pub struct Store {
    connect: Arc<Connect>,
    open: Arc<Open>,
}

impl Store {
    /// One of dlock's own backends. For memory, name the store, as in `memory://suite`.
    pub fn url(url: impl Into<String>) -> Self {
        let url = url.into();
        let same_url = url.clone();
        Self {
            connect: Arc::new(move || Client::builder(&url).connect_lazy()),
            open: Arc::new(move |context| backend::open(StoreUrl::parse(&same_url)?, context)),
        }
    }

    /// A backend of your own, built as for [`Client::with_backend`].
    pub fn backend<B: Backend>(
        build: impl Fn(Context) -> Result<B, StoreError> + Clone + Send + Sync + 'static,
    ) -> Self {
        let same_build = build.clone();
        Self {
            connect: Arc::new(move || Client::with_backend(build.clone())),
            open: Arc::new(move |context| Ok(Arc::new(same_build(context)?))),
        }
    }

    pub(super) fn client(&self) -> Client {
        (self.connect)().expect("build a client")
    }

    /// The backend alone, on the caller's runtime. Nobody hears its events.
    pub(super) fn open(&self, client: u64) -> Arc<dyn Backend> {
        struct Deaf;

        impl Listener for Deaf {
            fn hear(&self, _: Event<'_>) {}
        }

        let context = Context::new(client, Weak::<Deaf>::new());
        (self.open)(context).expect("build a backend")
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

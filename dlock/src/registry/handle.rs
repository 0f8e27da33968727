//! Starting a client's registry, and the calls that are not about one claim.

use std::ops::Deref;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{mpsc, oneshot};

use super::answer::Answer;
use super::driver::{self, Driver};
use super::loan::Lender;
use super::process;
use super::shared::Shared;
use super::state::RegistryState;
use crate::Error;
use crate::backend::{Backend, Context, Owner, Profile, StoreError};
use crate::clock::{Clock, Moment};
use crate::observe::Forwarding;

/// A handle on one client's registry. When the last is dropped, the driver finishes its releases and stops.
#[derive(Clone)]
pub(crate) struct Registry(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    /// The driver owns the backend, so that it is dropped inside its runtime.
    backend: Weak<dyn Backend>,
    profile: Profile,
    runtime: Handle,
    /// `None` if the driver stays where it is.
    lender: Option<Arc<Lender>>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.shared.close();
    }
}

/// All that is random about a registry.
#[derive(Clone, Copy)]
pub(crate) struct Seed {
    pub client: u64,
    pub first_serial: u64,
}

impl Seed {
    pub fn random() -> Result<Self, StoreError> {
        let random = || getrandom::u64().map_err(cannot_start);
        Ok(Self {
            client: random()?,
            first_serial: random()?,
        })
    }
}

impl Registry {
    /// Builds a backend and starts its driver thread.
    pub fn start(
        open: impl FnOnce(Context) -> Result<Arc<dyn Backend>, StoreError>,
    ) -> Result<Self, StoreError> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = Detached(Some(runtime.map_err(cannot_start)?));
        let handle = runtime.handle().clone();
        let seed = Seed::random()?;
        let (mut inner, driver) = Self::build(handle.clone(), Clock::System, seed, open)?;
        process::register(&inner.shared).map_err(cannot_start)?;
        let lender = Lender::new(
            inner.shared.clone(),
            handle,
            seed.first_serial,
            Box::pin(driver.run()),
        );
        inner.lender = inner.profile.runs_anywhere.then(|| lender.clone());
        let run = move || {
            let (mut forwarding, mut driver) = (Forwarding::default(), pin!(lender.run_at_home()));
            runtime.block_on(std::future::poll_fn(|context| {
                forwarding.engage();
                driver.as_mut().poll(context)
            }));
        };
        let thread = std::thread::Builder::new().name("dlock".into());
        thread.spawn(run).map_err(cannot_start)?;
        Ok(Self(Arc::new(inner)))
    }

    /// Builds a backend whose driver is a task of `runtime`, and follows that runtime's paused clock.
    pub fn start_on(
        runtime: Handle,
        seed: Seed,
        open: impl FnOnce(Context) -> Result<Arc<dyn Backend>, StoreError>,
    ) -> Result<Self, StoreError> {
        let clock = Clock::Runtime(runtime.clone());
        let (inner, driver) = Self::build(runtime.clone(), clock, seed, open)?;
        runtime.spawn(driver.run());
        Ok(Self(Arc::new(inner)))
    }

    fn build(
        runtime: Handle,
        clock: Clock,
        seed: Seed,
        open: impl FnOnce(Context) -> Result<Arc<dyn Backend>, StoreError>,
    ) -> Result<(Inner, Driver), StoreError> {
        let state = RegistryState::new(seed.client, seed.first_serial, clock.now());
        let shared = Arc::new(Shared::new(state, clock.clone()));
        let (opened, connections) = mpsc::unbounded_channel();
        let backend = {
            let _entered = runtime.enter();
            let context = Context::new(seed.client, Arc::<Shared>::downgrade(&shared));
            open(context.on_clock(clock).on_driver(opened))?
        };
        let mut profile = backend.profile();
        profile.batch_size = profile.batch_size.max(1);
        profile.batches_in_flight = profile.batches_in_flight.max(1);
        shared.update(|state| state.profile = profile);
        let inner = Inner {
            shared: shared.clone(),
            backend: Arc::downgrade(&backend),
            profile,
            runtime,
            lender: None,
        };
        let driver = Driver {
            shared,
            backend,
            connections,
        };
        Ok((inner, driver))
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    pub fn now(&self) -> Moment {
        self.shared().now()
    }

    pub fn profile(&self) -> &Profile {
        &self.0.profile
    }

    /// Whether it is closed, or was left behind by a fork.
    pub fn is_finished(&self) -> bool {
        self.is_inherited() || self.shared().update(|state| state.is_closed())
    }

    pub fn is_draining(&self) -> bool {
        self.shared().update(|state| state.is_draining())
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.shared().is_inherited()
    }

    /// An owner id for an operation that the registry does not track.
    pub fn spare_owner(&self) -> Result<Owner, Error> {
        self.refuse_if_inherited(None)?;
        Ok(self.shared().update(RegistryState::new_owner))
    }

    /// Makes a call to the backend on the driver's runtime.
    pub async fn call<T, F>(
        &self,
        key: Option<&str>,
        call: impl FnOnce(Arc<dyn Backend>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send,
    {
        self.refuse_if_inherited(key)?;
        self.note_call(self.now());
        let is_open = !self.is_finished();
        let backend = self.0.backend.clone();
        let task = self.0.runtime.spawn(async move {
            let backend = backend.upgrade().filter(|_| is_open)?;
            Some(driver::contained(call(backend)).await)
        });
        match task.await {
            Ok(Some(outcome)) => outcome.map_err(|error| Error::from_store(key, error)),
            Ok(None) | Err(_) => Err(Error::closed(key)),
        }
    }

    /// Sleeps on the registry's timers, so the caller needs no runtime. It ends early, with `false`, once
    /// the client is closed.
    pub async fn sleep(&self, span: Duration) -> bool {
        struct Cancel<'a>(&'a Shared, (Moment, u64));

        impl Drop for Cancel<'_> {
            fn drop(&mut self) {
                if !self.0.is_inherited() {
                    self.0.update(|state| state.cancel_sleep(self.1));
                }
            }
        }

        if self.is_inherited() {
            return false;
        }
        let (shared, (sleeper, woken)) = (self.shared(), oneshot::channel());
        let id = shared.update(|state| state.start_sleep(sleeper, shared.now() + span));
        let _cancel = Cancel(shared, id);
        matches!(woken.await, Ok(Answer::Yes))
    }

    /// Sees to it that the driver does not depend on this thread, which is about to block.
    pub fn prepare_to_block(&self) {
        if let Some(lender) = self.0.lender.as_ref().filter(|_| !self.is_inherited()) {
            lender.note_call(None, self.now());
        }
        if let Clock::Runtime(_) = self.shared().clock
            && let Some(backend) = self.0.backend.upgrade()
        {
            driver::stand_in(self.shared(), &*backend);
        }
    }

    /// Ends every hold and wait now. The future only waits for the releases to be sent.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        self.shared().close();
        self.stopped()
    }

    /// Fails the calls that have not started their work, and closes once the others have ended.
    pub fn drain(&self) -> impl Future<Output = ()> + use<> {
        if !self.is_inherited() {
            self.shared().update(|state| state.drain(self.now()));
        }
        self.stopped()
    }

    /// Says that the current runtime, if there is one, is about to wait for the store.
    pub(super) fn note_call(&self, now: Moment) {
        if let Some(lender) = self.0.lender.as_ref().filter(|_| !self.is_inherited()) {
            lender.note_call(Handle::try_current().ok(), now);
        }
    }

    fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let shared = self.0.shared.clone();
        async move {
            if !shared.is_inherited() {
                shared.stopped.wait().await;
            }
        }
    }

    #[inline]
    pub(super) fn refuse_if_inherited(&self, key: Option<&str>) -> Result<(), Error> {
        match self.is_inherited() {
            false => Ok(()),
            true => Err(Error::config(
                key,
                "this client was made before the process forked, and works only in the parent; \
                 connect again in the child",
            )),
        }
    }

    #[inline]
    pub(super) fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

fn cannot_start(error: impl std::fmt::Display) -> StoreError {
    StoreError::unavailable(format!("the client could not start: {error}"))
}

/// A runtime that can be dropped anywhere. A plain one panics in async code, and waits for DNS look-ups.
struct Detached(Option<Runtime>);

impl Deref for Detached {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.0.as_ref().expect("taken only when dropped")
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

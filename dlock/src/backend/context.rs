//! What a backend is given when it is built.

use std::fmt;
use std::sync::Weak;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc::UnboundedSender;

use super::Owner;
use crate::clock::Clock;
use crate::info::Process;

/// A backend's view of the client that it serves: who that is, and how to pass it news from the store.
///
/// News only saves time. Exclusion never depends on its arriving.
#[derive(Clone)]
pub struct Context {
    client: u64,
    process: Process,
    listener: Weak<dyn Listener>,
    clock: Clock,
    driver: Option<UnboundedSender<BoxFuture<'static, ()>>>,
}

/// News from the store.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event<'a> {
    Wake(&'a str),
    Doubt(&'a str),
    Lost(&'a str, Owner),
    Reconnected,
}

pub(crate) trait Listener: Send + Sync {
    fn hear(&self, event: Event<'_>);
}

impl Context {
    pub(crate) fn new(client: u64, listener: Weak<dyn Listener>) -> Self {
        Self {
            client,
            process: Process::current(),
            listener,
            clock: Clock::System,
            driver: None,
        }
    }

    pub(crate) fn on_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    pub(crate) fn on_driver(self, driver: UnboundedSender<BoxFuture<'static, ()>>) -> Self {
        let driver = Some(driver);
        Self { driver, ..self }
    }

    /// Has the driver poll a connection's I/O, so that it is done on the thread that makes the requests.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) fn spawn_on_driver(&self, io: impl Future<Output = ()> + Send + 'static) {
        match &self.driver {
            Some(driver) => drop(driver.send(Box::pin(io))),
            None => drop(tokio::spawn(io)),
        }
    }

    /// The client's clock, which is not the system's under a test's paused time.
    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The random id that is [`Owner::client`] in all of this client's owners.
    pub fn client(&self) -> u64 {
        self.client
    }

    /// This process, to be stored with its holds.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Has the owners that wait for `key` ask again now, or as soon as their running request ends.
    pub fn wake(&self, key: &str) {
        self.tell(Event::Wake(key));
    }

    /// Has the holders of `key` renew now, to find out whether they still hold it.
    pub fn doubt(&self, key: &str) {
        self.tell(Event::Doubt(key));
    }

    /// Says that `owner`'s entry is gone. A holder loses its hold, and a waiter starts afresh.
    pub fn lost(&self, key: &str, owner: Owner) {
        self.tell(Event::Lost(key, owner));
    }

    /// Says that news may have been missed: every holder renews and every waiter asks again, now.
    pub fn reconnected(&self) {
        self.tell(Event::Reconnected);
    }

    fn tell(&self, event: Event<'_>) {
        if let Some(listener) = self.listener.upgrade() {
            listener.hear(event);
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("process", &self.process)
            .finish_non_exhaustive()
    }
}

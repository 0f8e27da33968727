//! The registry against the memory store, behind a link that misbehaves, under paused time.

mod cases;
mod doubt;
mod exploration;
mod faulty;
mod simulation;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

pub use self::faulty::Fault;
use self::faulty::{FaultyBackend, Server, Wire};
use super::{Registry, Seed};
use crate::Client;
use crate::client::Defaults;

/// One process of a fleet.
pub struct Peer {
    pub client: Client,
    pub wire: Arc<Wire>,
    pub server: Arc<Server>,
}

impl Peer {
    /// Its driver runs on the test's own runtime, and so on its clock.
    fn new(server: &Arc<Server>, client: u64) -> Self {
        let wire = Arc::new(Wire::default());
        let seed = Seed {
            client,
            first_serial: 0,
        };
        let registry = Registry::start_on(Handle::current(), seed, |context| {
            Ok(Arc::new(FaultyBackend::new(
                server.clone(),
                context,
                wire.clone(),
            )))
        })
        .unwrap();
        let client = Client::new(registry, Defaults::default(), None);
        Self {
            client,
            wire,
            server: server.clone(),
        }
    }

    fn is_idle(&self) -> bool {
        let registry = self.client.registry().unwrap();
        registry
            .shared()
            .update(|state| state.is_empty() && state.releasing() == 0)
    }
}

pub fn fleet<const SIZE: usize>() -> [Peer; SIZE] {
    let server = Arc::default();
    std::array::from_fn(|index| Peer::new(&server, index as u64))
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub async fn pass(milliseconds: u64) {
    tokio::time::sleep(millis(milliseconds)).await;
}

pub fn paused<T>(test: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(test)
}

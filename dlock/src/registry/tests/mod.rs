//! The registry against the memory store, behind a link that misbehaves, under paused time.

mod cases;
mod exploration;
mod link;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;

use self::link::{Fault, Link, Wire};
use super::{Registry, Seed};
use crate::Client;
use crate::backend::memory::{Memory, Store};
use crate::client::Defaults;

/// One process of a fleet.
struct Peer {
    client: Client,
    wire: Arc<Wire>,
}

impl Peer {
    /// Its driver runs on the test's own runtime, and so on its clock.
    fn new(store: &Arc<Mutex<Store>>, client: u64) -> Self {
        let wire = Arc::new(Wire::default());
        let seed = Seed {
            client,
            first_serial: 0,
        };
        let registry = Registry::start_on(Handle::current(), seed, |context| {
            let store = Memory::new(store.clone(), context);
            Ok(Arc::new(Link::new(store, wire.clone())))
        })
        .unwrap();
        let client = Client::new(registry, Defaults::default(), None);
        Self { client, wire }
    }

    fn is_idle(&self) -> bool {
        let registry = self.client.registry().unwrap();
        registry
            .shared()
            .update(|state| state.is_empty() && state.releasing() == 0)
    }
}

fn fleet<const SIZE: usize>() -> [Peer; SIZE] {
    let store = Arc::default();
    std::array::from_fn(|index| Peer::new(&store, index as u64))
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

async fn pass(milliseconds: u64) {
    tokio::time::sleep(millis(milliseconds)).await;
}

//! `memory://` under Tokio's paused time.
//!
//! A paused runtime moves its clock on whenever it has nothing to do, and so cannot wait for another thread.
//! So each one gets a registry whose driver is one of its own tasks, and a store on its own clock.

use std::sync::Mutex;

use tokio::runtime::{Handle, Id, RuntimeFlavor};

use crate::backend::{self, StoreError, StoreUrl};
use crate::clock::is_paused;
use crate::locked;
use crate::registry::{Registry, Seed};

#[derive(Default)]
pub(super) struct PausedRegistries(Mutex<Vec<(Id, Registry)>>);

impl PausedRegistries {
    /// That of the current runtime, if its time is or has been paused.
    pub fn current(&self, url: &StoreUrl, main: &Registry) -> Result<Option<Registry>, StoreError> {
        let runtime = Handle::try_current().ok();
        let can_pause = |runtime: &Handle| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread;
        let Some(runtime) = runtime.filter(can_pause) else {
            return Ok(None);
        };
        let mut registries = locked(&self.0);
        if let Some((_, registry)) = registries.iter().find(|(id, _)| *id == runtime.id()) {
            return Ok(Some(registry.clone()));
        }
        if !is_paused() || main.is_finished() {
            return Ok(None);
        }
        let open = |context| backend::open(url.clone(), context);
        let registry = Registry::start_on(runtime.clone(), Seed::random()?, open)?;
        registries.retain(|(_, other)| !other.is_finished());
        registries.push((runtime.id(), registry.clone()));
        Ok(Some(registry))
    }

    pub fn all(&self) -> Vec<Registry> {
        let registries = locked(&self.0);
        registries
            .iter()
            .map(|(_, registry)| registry.clone())
            .collect()
    }
}

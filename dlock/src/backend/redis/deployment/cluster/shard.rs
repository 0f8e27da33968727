//! One primary of a cluster, kept from holding up the others.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::timeout;

use crate::backend::StoreError;
use crate::backend::redis::config::Address;
use crate::backend::redis::node::{Delivery, Node};
use crate::backend::redis::step::{Outcome, Step};
use crate::backend::redis::{errors, locked};

/// How long a batch waits for one node. Its other steps may be renewals of short leases.
const PATIENCE: Duration = Duration::from_millis(800);

pub(super) struct Shard {
    pub node: Arc<Node>,
    pub address: Address,
    /// Why steps fail at once, until the node has answered again.
    failure: Mutex<Option<StoreError>>,
    is_probing: AtomicBool,
    has_dialled: AtomicBool,
}

impl Shard {
    pub fn new(node: Arc<Node>, address: Address) -> Arc<Self> {
        Arc::new(Self {
            node,
            address,
            failure: Mutex::default(),
            is_probing: AtomicBool::new(false),
            has_dialled: AtomicBool::new(false),
        })
    }

    pub async fn run(
        self: &Arc<Self>,
        steps: Vec<Step>,
        delivery: Delivery,
    ) -> Result<Vec<Outcome>, StoreError> {
        if let Some(error) = locked(&self.failure).clone() {
            self.probe();
            return Err(error);
        }
        self.request(steps, delivery).await.inspect_err(|error| {
            *locked(&self.failure) = Some(error.clone());
            self.probe();
        })
    }

    async fn request(
        &self,
        steps: Vec<Step>,
        delivery: Delivery,
    ) -> Result<Vec<Outcome>, StoreError> {
        // A handshake takes several round trips, so the first has the usual time-outs.
        if !self.has_dialled.load(Relaxed) {
            let session = self.node.session().await;
            self.has_dialled.store(true, Relaxed);
            session?;
        }
        // The request goes on by itself, so that a silent session is still found out and replaced.
        let node = self.node.clone();
        let request = tokio::spawn(async move { node.run(&steps, delivery).await });
        match timeout(PATIENCE, request).await {
            Ok(Ok(outcomes)) => outcomes,
            Ok(Err(_)) | Err(_) => Err(errors::silent(&self.address)),
        }
    }

    fn probe(self: &Arc<Self>) {
        if !self.is_probing.swap(true, Relaxed) {
            let shard = self.clone();
            tokio::spawn(async move {
                let outcome = shard.node.echo().await;
                *locked(&shard.failure) = outcome.err();
                shard.is_probing.store(false, Relaxed);
            });
        }
    }
}

//! One primary of a cluster: its epochs, and keeping it from holding up the others.
//!
//! A hold that moves to another primary is no longer covered by this one's marker. So an epoch also ends
//! whenever the primary's slots may have changed, and the holds are then renewed wherever they are.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::members;
use crate::backend::redis::config::Address;
use crate::backend::redis::deployment::combine_ids;
use crate::backend::redis::node::{Delivery, Node, Report};
use crate::backend::redis::step::{Answer, Step};
use crate::backend::redis::{errors, locked};
use crate::backend::{Confirmation, StoreError};

/// How long a batch waits for one node. Its other steps may be renewals of short leases.
const PATIENCE: Duration = Duration::from_millis(800);

pub(super) struct Shard {
    /// Its [`Epoch::shard`](crate::backend::Epoch::shard), which this client gives to no other.
    pub number: u32,
    pub node: Arc<Node>,
    pub address: Address,
    ownership: Mutex<Ownership>,
    health: Mutex<Health>,
    is_probing: AtomicBool,
    /// How long the first attempt to connect took, if it succeeded.
    handshake: OnceLock<Duration>,
}

/// The slots that the primary is believed to have.
#[derive(Default)]
struct Ownership {
    slots: Vec<RangeInclusive<usize>>,
    /// Shows slots that left and came back while nobody looked.
    config_epoch: Option<u64>,
    /// Rises whenever the slots may have changed.
    version: u64,
}

#[derive(Clone)]
enum Health {
    Up,
    /// A request has failed, perhaps only through its connection. The next one gets a new connection.
    Suspect,
    /// That one failed too. Steps fail at once, until the node has answered a probe.
    Down(StoreError),
}

impl Shard {
    pub fn new(number: u32, node: Arc<Node>, address: Address) -> Arc<Self> {
        Arc::new(Self {
            number,
            node,
            address,
            ownership: Mutex::default(),
            health: Mutex::new(Health::Up),
            is_probing: AtomicBool::new(false),
            handshake: OnceLock::new(),
        })
    }

    /// Takes in what the slot map says of this primary.
    pub fn assign(&self, slots: Vec<RangeInclusive<usize>>) {
        let mut ownership = locked(&self.ownership);
        ownership.version += u64::from(ownership.slots != slots);
        ownership.slots = slots;
    }

    pub async fn run(
        self: &Arc<Self>,
        steps: Vec<Step>,
        delivery: Delivery,
    ) -> Result<Vec<Answer>, StoreError> {
        let health = locked(&self.health).clone();
        if let Health::Down(error) = health {
            self.probe();
            return Err(error);
        }
        let version = locked(&self.ownership).version;
        let report = self.request(steps, delivery, &health).await;
        *locked(&self.health) = match (&report, health) {
            (Ok(_), _) => Health::Up,
            (Err(_), Health::Up) => Health::Suspect,
            (Err(error), _) => {
                self.probe();
                Health::Down(error.clone())
            }
        };
        let report = report?;
        let confirmation = self.confirmation(&report, version);
        Ok(report.into_answers(confirmation))
    }

    /// `None` if the primary may not have exactly the slots that the map gives it.
    pub async fn confirm(&self) -> Result<Option<Confirmation>, StoreError> {
        let session = self.node.session().await?;
        let (members, report) = tokio::join!(members::read(&session), self.node.confirm());
        let myself = members?
            .into_iter()
            .flatten()
            .find(|member| member.is_myself);
        let mut ownership = locked(&self.ownership);
        let is_settled = myself.is_some_and(|myself| {
            let earlier = ownership.config_epoch.replace(myself.config_epoch);
            earlier.is_none_or(|earlier| earlier == myself.config_epoch)
                && myself.slots == ownership.slots
                && !myself.is_migrating
        });
        if !is_settled {
            ownership.version += 1;
            return Ok(None);
        }
        Ok(self.confirmation(&report?, ownership.version))
    }

    fn confirmation(&self, report: &Report, version: u64) -> Option<Confirmation> {
        let mut confirmation = report.confirmation(self.number)?;
        confirmation.epoch.id = combine_ids(confirmation.epoch.id, version);
        Some(confirmation)
    }

    async fn request(
        &self,
        steps: Vec<Step>,
        delivery: Delivery,
        health: &Health,
    ) -> Result<Report, StoreError> {
        // A handshake takes several round trips, so the first has the usual time-outs.
        if self.handshake.get().is_none() {
            let dialled = Instant::now();
            let session = self.node.session().await;
            let took = session.as_ref().map(|_| dialled.elapsed());
            self.handshake.get_or_init(|| took.unwrap_or_default());
            session?;
        }
        let patience = match (health, self.handshake.get()) {
            (Health::Suspect, Some(handshake)) => PATIENCE + *handshake,
            _ => PATIENCE,
        };
        let session = self.node.live_session();
        // The request goes on by itself, so that a slow handshake still ends.
        let node = self.node.clone();
        let request = tokio::spawn(async move { node.perform(&steps, delivery).await });
        if let Ok(Ok(report)) = timeout(patience, request).await {
            return report;
        }
        if let Some(session) = session {
            session.retire();
        }
        Err(errors::silent(&self.address))
    }

    fn probe(self: &Arc<Self>) {
        if !self.is_probing.swap(true, Relaxed) {
            let shard = self.clone();
            tokio::spawn(async move {
                let outcome = shard.node.echo().await;
                *locked(&shard.health) = outcome.map_or_else(Health::Down, |()| Health::Up);
                shard.is_probing.store(false, Relaxed);
            });
        }
    }
}

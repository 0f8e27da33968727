//! Cluster: one script for each node, whatever the slots of its keys.
//!
//! A script may reach keys that it does not declare in any slot of its node, and Redis checks each
//! command for a slot that has moved. A step that fails that way is sent again alone, with its key
//! declared, and is then told where to go.
//!
//! Each primary has one marker, in a slot that every client works out from the slot map.

mod map;
mod members;
mod peers;
mod shard;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use self::map::{Range, SlotMap};
use self::peers::PeerPrimaries;
use self::shard::Shard;
use super::renew_instead;
use crate::backend::redis::config::{Address, Layout};
use crate::backend::redis::names::slot_of;
use crate::backend::redis::node::{Delivery, Location, Node};
use crate::backend::redis::step::{Action, Answer, Step, StepOutcome};
use crate::backend::redis::{Shared, locked};
use crate::backend::{Confirmation, Epoch, StoreError};

/// The least time between two readings of the slot map.
const REFRESH_PAUSE: Duration = Duration::from_millis(200);

pub(in crate::backend::redis) struct Cluster {
    shared: Arc<Shared>,
    seeds: Vec<Address>,
    routes: Mutex<Arc<Routes>>,
    /// Nodes that slots are moving to, and that serve none yet.
    newcomers: Mutex<HashMap<Address, Arc<Shard>>>,
    shards_made: AtomicU32,
    is_refreshing: AtomicBool,
}

#[derive(Default)]
struct Routes {
    map: SlotMap,
    shards: Vec<Arc<Shard>>,
    /// For each of the map's ranges, an index of `shards`.
    owners: Vec<usize>,
}

impl Cluster {
    pub async fn connect(
        shared: &Arc<Shared>,
        seeds: Vec<Address>,
    ) -> Result<Arc<Self>, StoreError> {
        let map = SlotMap::fetch(shared, &seeds).await?;
        let cluster = Arc::new(Self {
            shared: shared.clone(),
            seeds,
            routes: Mutex::default(),
            newcomers: Mutex::default(),
            shards_made: AtomicU32::new(0),
            is_refreshing: AtomicBool::new(false),
        });
        cluster.adopt(map);
        Ok(cluster)
    }

    pub fn primaries(&self) -> Vec<Arc<Node>> {
        self.routes()
            .shards
            .iter()
            .map(|shard| shard.node.clone())
            .collect()
    }

    pub async fn run(self: &Arc<Self>, steps: Vec<Step>) -> Vec<Answer> {
        // Holders learn of a forced unlock from the marker, and an old map may lead to another one.
        if steps.iter().any(|step| step.task.action == Action::Force) {
            self.read_map().await;
        }
        let routes = self.routes();
        let mut outcomes = vec![Answer::from(StepOutcome::Moved); steps.len()];
        let mut shares = vec![Vec::new(); routes.shards.len()];
        let mut name = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            self.shared.config.names.write_lock(&step.key, &mut name);
            let slot = slot_of(&name);
            match (self.check_redisson_slot(step, slot), routes.owner_of(slot)) {
                (Err(error), _) => outcomes[index] = StepOutcome::Failed(error).into(),
                (Ok(()), Some(owner)) => shares[owner].push(index),
                (Ok(()), None) => self.refresh(),
            }
        }
        let busy = routes
            .shards
            .iter()
            .zip(&shares)
            .filter(|(_, share)| !share.is_empty());
        let steps = &steps;
        let answers = join_all(busy.map(|(shard, share)| async move {
            share.iter().zip(self.run_share(shard, steps, share).await)
        }));
        for (&index, outcome) in answers.await.into_iter().flatten() {
            outcomes[index] = outcome;
        }
        outcomes
    }

    pub async fn confirm(self: &Arc<Self>, epoch: Epoch) -> Result<Confirmation, StoreError> {
        let routes = self.routes();
        let Some(shard) = (routes.shards.iter()).find(|shard| shard.number == epoch.shard) else {
            return Ok(renew_instead(epoch));
        };
        let confirmation = shard.confirm().await;
        if !matches!(confirmation, Ok(Some(_))) {
            self.refresh();
        }
        Ok(confirmation?.unwrap_or_else(|| renew_instead(epoch)))
    }

    /// Reads the slot map again, in the background.
    pub fn refresh(self: &Arc<Self>) {
        if self.is_refreshing.swap(true, Relaxed) {
            return;
        }
        let cluster = self.clone();
        tokio::spawn(async move {
            cluster.read_map().await;
            sleep(REFRESH_PAUSE).await;
            cluster.is_refreshing.store(false, Relaxed);
        });
    }

    async fn read_map(self: &Arc<Self>) {
        let routes = self.routes();
        let primaries = routes.shards.iter().map(|shard| &shard.address);
        let known = primaries.chain(&routes.map.replicas).chain(&self.seeds);
        let mut sources: Vec<_> = known.cloned().collect();
        fastrand::shuffle(&mut sources);
        if let Ok(map) = SlotMap::fetch(&self.shared, &sources).await
            && self.adopt(map)
        {
            self.shared.context.reconnected();
        }
    }

    /// Gives the outcomes of the steps at the indices in `share`.
    async fn run_share(
        self: &Arc<Self>,
        shard: &Arc<Shard>,
        steps: &[Step],
        share: &[usize],
    ) -> Vec<Answer> {
        let step = |position: usize| &steps[share[position]];
        let all = (0..share.len()).map(step).cloned().collect();
        let mut outcomes = self.send(shard, all, Delivery::Together).await;
        if !outcomes.iter().any(|answer| answer.outcome.is_failure()) {
            return outcomes;
        }
        let is_aborted =
            |&position: &usize| matches!(outcomes[position].outcome, StepOutcome::Aborted(_));
        let aborted: Vec<_> = (0..share.len()).filter(is_aborted).collect();
        if share.len() > 1 && !aborted.is_empty() {
            let again = aborted
                .iter()
                .map(|&position| step(position).clone())
                .collect();
            let answers = self.send(shard, again, Delivery::Singly).await;
            for (position, outcome) in aborted.into_iter().zip(answers) {
                outcomes[position] = outcome;
            }
        }

        // The slot's fence counter may not have moved yet, so acquires wait for the whole slot.
        let mut following: HashMap<Address, Vec<usize>> = HashMap::new();
        for (position, answer) in outcomes.iter().enumerate() {
            match &answer.outcome {
                StepOutcome::Migrating(target) if !step(position).task.action.acquires() => {
                    following
                        .entry((**target).clone())
                        .or_default()
                        .push(position);
                }
                StepOutcome::Moved => self.refresh(),
                _ => {}
            }
        }
        for (target, positions) in following {
            let again = positions
                .iter()
                .map(|&position| step(position).clone())
                .collect();
            let answers = self
                .send(&self.shard_at(target), again, Delivery::Importing)
                .await;
            for (position, outcome) in positions.into_iter().zip(answers) {
                outcomes[position] = outcome;
            }
        }
        outcomes
    }

    async fn send(
        self: &Arc<Self>,
        shard: &Arc<Shard>,
        steps: Vec<Step>,
        delivery: Delivery,
    ) -> Vec<Answer> {
        let count = steps.len();
        let outcomes = shard.run(steps, delivery).await;
        let outcomes =
            outcomes.unwrap_or_else(|error| vec![StepOutcome::Failed(error).into(); count]);
        // A node that is cut off still answers, with errors, after another has taken its place. So does
        // one whose marker's slot has moved.
        let is_error = |answer: &Answer| {
            matches!(
                answer.outcome,
                StepOutcome::Failed(_) | StepOutcome::Aborted(_)
            )
        };
        if outcomes.iter().any(is_error) {
            self.refresh();
        }
        outcomes
    }

    /// Redisson's name for a fence counter falls in another slot if the lock's has stray braces.
    fn check_redisson_slot(&self, step: &Step, slot: usize) -> Result<(), StoreError> {
        let config = &self.shared.config;
        let counter = || config.names.redisson("redisson_lock_token", &step.key);
        let draws_fence = config.layout == Layout::Redisson && step.task.action.acquires();
        match draws_fence && slot_of(counter().as_bytes()) != slot {
            true => Err(StoreError::unsupported(
                "with layout=redisson on a cluster, a key's braces must form a hash tag",
            )),
            false => Ok(()),
        }
    }

    fn routes(&self) -> Arc<Routes> {
        locked(&self.routes).clone()
    }

    fn shard_at(&self, address: Address) -> Arc<Shard> {
        let routes = self.routes();
        let known = routes.shards.iter().find(|shard| shard.address == address);
        known.cloned().unwrap_or_else(|| {
            let new = |address: &Address| {
                let location = Location::Fixed(address.clone());
                self.new_shard(
                    Node::new(&self.shared, location, String::new(), None),
                    address.clone(),
                )
            };
            locked(&self.newcomers)
                .entry(address)
                .or_insert_with_key(new)
                .clone()
        })
    }

    fn shard_for(self: &Arc<Self>, range: &Range, marker_slot: Option<usize>) -> Arc<Shard> {
        let location = Location::Supervised(Box::new(PeerPrimaries::new(self, range)));
        let node = Node::new(&self.shared, location, range.id.clone(), marker_slot);
        self.new_shard(node, range.primary.clone())
    }

    fn new_shard(&self, node: Arc<Node>, address: Address) -> Arc<Shard> {
        Shard::new(self.shards_made.fetch_add(1, Relaxed), node, address)
    }

    /// Where the primary with these slots keeps its marker: in the one whose number is the roundest in
    /// binary. A marker in a new slot costs a grace period, and the lowest or highest slot would change
    /// with every step of a resharding. If the prefix has a hash tag, only that slot's primary has one.
    fn marker_slot(&self, slots: &[RangeInclusive<usize>]) -> Option<usize> {
        let roundest = (slots.iter().cloned().flatten()).min_by_key(|slot| slot.reverse_bits());
        let slot = slot_of(&self.shared.config.names.marker(roundest));
        slots
            .iter()
            .any(|range| range.contains(&slot))
            .then_some(slot)
    }

    /// Says whether any slot has changed hands or replicas.
    fn adopt(self: &Arc<Self>, map: SlotMap) -> bool {
        let old = self.routes();
        let mut shards: Vec<Arc<Shard>> = Vec::new();
        let mut owners = Vec::new();
        for range in &map.ranges {
            let serves_it =
                |shard: &Arc<Shard>| shard.address == range.primary && shard.node.id() == range.id;
            owners.push(shards.iter().position(serves_it).unwrap_or_else(|| {
                let slots = map.slots_of(&range.id);
                let marker_slot = self.marker_slot(&slots);
                let is_same =
                    |shard: &&Arc<Shard>| serves_it(shard) && shard.node.marker_slot == marker_slot;
                let kept = old.shards.iter().find(is_same).cloned();
                let shard = kept.unwrap_or_else(|| self.shard_for(range, marker_slot));
                shard.assign(slots);
                shards.push(shard);
                shards.len() - 1
            }));
        }
        let has_changed = map.ranges != old.map.ranges;
        if has_changed {
            locked(&self.newcomers).clear();
        }
        *locked(&self.routes) = Arc::new(Routes {
            map,
            shards,
            owners,
        });
        has_changed
    }
}

impl Routes {
    fn owner_of(&self, slot: usize) -> Option<usize> {
        let index = self.map.ranges.partition_point(|range| range.last < slot);
        (self.map.ranges.get(index)?.first <= slot).then(|| self.owners[index])
    }
}

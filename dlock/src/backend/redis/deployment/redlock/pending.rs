//! Releases that one server missed while the majority went ahead.
//!
//! The entry that such a server keeps is a vote against every later owner. It shuts them all out while
//! another server is down, or while grants need every server.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::time::sleep;

use crate::backend::Owner;
use crate::backend::redis::locked;
use crate::backend::redis::node::{Delivery, Node};
use crate::backend::redis::step::{Action, Step};

const RETRY_DELAY: Duration = Duration::from_millis(200);
/// The most releases kept for one server. The entries of any others are left to expire.
const LIMIT: usize = 4096;
const SENT_AT_ONCE: usize = 256;

pub(super) struct PendingReleases {
    node: Arc<Node>,
    max_lease: Duration,
    /// Each release, and when its entry has certainly expired. A task sends them while there are any.
    releases: Mutex<HashMap<Owner, (Step, Instant)>>,
}

impl PendingReleases {
    pub fn new(node: Arc<Node>, max_lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            node,
            max_lease,
            releases: Mutex::default(),
        })
    }

    /// Takes on the releases among these steps.
    pub fn add(self: &Arc<Self>, steps: &[Step]) {
        let mut releases = locked(&self.releases);
        let (was_empty, room) = (releases.is_empty(), LIMIT - releases.len());
        let expiry = Instant::now() + self.max_lease;
        let is_release = |step: &&Step| step.task.action == Action::Release;
        for step in steps.iter().filter(is_release).take(room) {
            releases.insert(step.owner, (step.clone(), expiry));
        }
        if was_empty && !releases.is_empty() {
            tokio::spawn(self.clone().retry());
        }
    }

    async fn retry(self: Arc<Self>) {
        loop {
            let steps: Vec<Step> = {
                let releases = locked(&self.releases);
                let some = releases.values().take(SENT_AT_ONCE);
                some.map(|(step, _)| step.clone()).collect()
            };
            let outcomes = self.node.run(&steps, Delivery::Together).await;
            let mut has_progressed = false;
            {
                let mut releases = locked(&self.releases);
                for (step, outcome) in steps.iter().zip(outcomes.unwrap_or_default()) {
                    if !outcome.is_failure() {
                        releases.remove(&step.owner);
                        has_progressed = true;
                    }
                }
                let now = Instant::now();
                releases.retain(|_, (_, expiry)| now < *expiry);
                if releases.is_empty() {
                    releases.shrink_to_fit();
                    return;
                }
            }
            if !has_progressed {
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

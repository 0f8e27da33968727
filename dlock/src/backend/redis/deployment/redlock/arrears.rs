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

pub(super) struct Arrears {
    node: Arc<Node>,
    max_lease: Duration,
    /// Each release, and when its entry has certainly expired. A task sends them while there are any.
    owed: Mutex<HashMap<Owner, (Step, Instant)>>,
}

impl Arrears {
    pub fn new(node: Arc<Node>, max_lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            node,
            max_lease,
            owed: Mutex::default(),
        })
    }

    /// Takes on the releases among these steps.
    pub fn add(self: &Arc<Self>, steps: &[Step]) {
        let mut owed = locked(&self.owed);
        let (was_empty, room) = (owed.is_empty(), LIMIT - owed.len());
        let expiry = Instant::now() + self.max_lease;
        let is_release = |step: &&Step| step.task.action == Action::Release;
        for step in steps.iter().filter(is_release).take(room) {
            owed.insert(step.owner, (step.clone(), expiry));
        }
        if was_empty && !owed.is_empty() {
            tokio::spawn(self.clone().pay());
        }
    }

    async fn pay(self: Arc<Self>) {
        loop {
            let steps: Vec<Step> = {
                let owed = locked(&self.owed);
                let some = owed.values().take(SENT_AT_ONCE);
                some.map(|(step, _)| step.clone()).collect()
            };
            let outcomes = self.node.run(&steps, Delivery::Together).await;
            let mut has_progressed = false;
            {
                let mut owed = locked(&self.owed);
                for (step, outcome) in steps.iter().zip(outcomes.unwrap_or_default()) {
                    if !outcome.is_failure() {
                        owed.remove(&step.owner);
                        has_progressed = true;
                    }
                }
                let now = Instant::now();
                owed.retain(|_, (_, expiry)| now < *expiry);
                if owed.is_empty() {
                    owed.shrink_to_fit();
                    return;
                }
            }
            if !has_progressed {
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

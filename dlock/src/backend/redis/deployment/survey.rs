//! Questions about a whole deployment: whether it works, what it holds and what it guarantees.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::{Deployment, PING_KEY, most_telling};
use crate::backend::redis::errors;
use crate::backend::redis::node::{Delivery, Node};
use crate::backend::redis::step::{Action, Step, StepOutcome};
use crate::backend::{Forced, Key, Page, StoreError, StoreErrorKind};
use crate::{Finding, LockInfo};

/// The most keys that one script inspects. `SCAN` may return many more than it is asked for.
const INSPECT_BATCH: usize = 256;

impl Deployment {
    pub async fn ping(&self) -> Result<(), StoreError> {
        match self {
            Self::Redlock(redlock) => return redlock.check_servers().await,
            Self::Cluster(cluster) => {
                let nodes = cluster.primaries();
                let reports = join_all(nodes.iter().map(|node| node.confirm())).await;
                let failures: Vec<_> = reports.into_iter().filter_map(Result::err).collect();
                let is_all = failures.len() == nodes.len();
                let error = most_telling(failures);
                if error.kind() == StoreErrorKind::Config {
                    return Err(error);
                }
                // One shard that is down stops only its own keys.
                if !is_all {
                    let outcome = self.inspect(PING_KEY).await.err();
                    let lasting = outcome.filter(|error| error.kind() == StoreErrorKind::Config);
                    return lasting.map_or(Ok(()), Err);
                }
            }
            Self::Primary(_) => {}
        }
        self.inspect(PING_KEY).await.map(drop)
    }

    pub async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError> {
        let found = self.inspect_all(&[key.into()]).await?;
        found
            .into_iter()
            .next()
            .ok_or_else(errors::unexpected_reply)
    }

    pub async fn force_unlock(&self, step: Step) -> Result<Forced, StoreError> {
        match self.run_one(step).await? {
            StepOutcome::Forced(forced) => Ok(forced),
            other => Err(other.into_error()),
        }
    }

    pub async fn kept_value(&self, key: &str) -> Result<Option<Arc<str>>, StoreError> {
        match self.run_one(Step::about(Action::Read, key.into())).await? {
            StepOutcome::Kept(value) => Ok(Some(value)),
            StepOutcome::Missing => Ok(None),
            other => Err(other.into_error()),
        }
    }

    /// Scans one server after another. A cursor is `<server>:<that server's cursor>`.
    pub async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let nodes = self.nodes();
        let (index, node, cursor) = (cursor.unwrap_or("0:0").split_once(':'))
            .and_then(|(index, cursor)| {
                let index: usize = index.parse().ok()?;
                Some((index, nodes.get(index)?, cursor.parse().ok()?))
            })
            .ok_or_else(|| StoreError::unavailable("the servers changed during the listing"))?;
        let (mut keys, next) = match (node.scan(prefix, cursor).await, self) {
            (Ok(page), _) => page,
            // Every hold is on another server too, as long as a majority answers.
            (Err(error), Self::Redlock(redlock)) if error.kind() == StoreErrorKind::Unavailable => {
                redlock.check_servers().await?;
                (Vec::new(), 0)
            }
            (Err(error), Self::Cluster(cluster)) => {
                cluster.refresh();
                return Err(error);
            }
            (Err(error), _) => return Err(error),
        };
        if let Self::Redlock(_) = self {
            for earlier in &nodes[..index] {
                keys = not_held_on(earlier, keys).await;
            }
        }
        let mut locks = Vec::new();
        for keys in keys.chunks(INSPECT_BATCH) {
            locks.extend(self.inspect_all(keys).await?);
        }
        locks.retain(|lock| !lock.holders.is_empty());
        let next = match next {
            0 => (index + 1 < nodes.len()).then(|| format!("{}:0", index + 1)),
            next => Some(format!("{index}:{next}")),
        };
        Ok(Page { locks, next })
    }

    pub async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        self.ping().await?;
        let nodes = self.nodes();
        let mut findings = Vec::new();
        let stands_alone = !matches!(self, Self::Redlock(_));
        for report in join_all(nodes.iter().map(|node| node.check(stands_alone))).await {
            let failed = |error| {
                Finding::weakness(
                    "server-failing",
                    format!("A server needs attention: {error}."),
                )
            };
            for finding in report.unwrap_or_else(|error| vec![failed(error)]) {
                if !findings.contains(&finding) {
                    findings.push(finding);
                }
            }
        }
        if let Self::Redlock(redlock) = self {
            let (count, majority) = (nodes.len(), nodes.len() / 2 + 1);
            findings.push(Finding::guarantee(
                "majority",
                format!(
                    "A grant or renewal counts only once {majority} of the {count} servers have it."
                ),
            ));
            if majority == count {
                let text = "No Redlock server may fail while there are so few; use at least three.";
                findings.push(Finding::weakness("few-members", text));
            }
            let sessions = join_all(nodes.iter().map(|node| node.session())).await;
            for session in sessions
                .iter()
                .flatten()
                .filter(|session| redlock.is_young(session))
            {
                findings.push(Finding::weakness(
                    "young-server",
                    format!(
                        "Redis at {} votes only when all servers agree; wait until it has run for \
                     max_lease.",
                        session.connection.address()
                    ),
                ));
            }
        }
        Ok(findings)
    }

    async fn inspect_all(&self, keys: &[Key]) -> Result<Vec<LockInfo>, StoreError> {
        let outcomes = self
            .run_following_moves(&steps_about(Action::Inspect, keys))
            .await?;
        let describe = |(key, outcome): (&Key, StepOutcome)| match outcome {
            StepOutcome::State(state) => Ok(LockInfo {
                key: key.to_string(),
                holders: state.holds.into_iter().map(|(_, holder)| holder).collect(),
                waiters: state.waiters,
            }),
            other => Err(other.into_error()),
        };
        keys.iter().zip(outcomes).map(describe).collect()
    }

    async fn run_one(&self, step: Step) -> Result<StepOutcome, StoreError> {
        let outcome = self.run_following_moves(&[step]).await?.pop();
        outcome.ok_or_else(errors::unexpected_reply)
    }

    /// Nothing above the backend repeats these calls, so they wait here for a new slot map.
    async fn run_following_moves(&self, steps: &[Step]) -> Result<Vec<StepOutcome>, StoreError> {
        let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(100));
        let mut pauses = pauses.with_max_times(10).build();
        loop {
            let answers = self.run(steps.to_vec()).await?;
            let outcomes: Vec<_> = answers.into_iter().map(|answer| answer.outcome).collect();
            let has_moved = outcomes
                .iter()
                .any(|outcome| matches!(outcome, StepOutcome::Moved));
            match pauses.next().filter(|_| has_moved) {
                Some(pause) => sleep(pause).await,
                None => return Ok(outcomes),
            }
        }
    }
}

fn steps_about(action: Action, keys: &[Key]) -> Vec<Step> {
    keys.iter()
        .map(|key| Step::about(action, key.clone()))
        .collect()
}

/// The keys that a scan of this Redlock server has not already listed.
async fn not_held_on(node: &Node, keys: Vec<Key>) -> Vec<Key> {
    if keys.is_empty() {
        return keys;
    }
    let steps = steps_about(Action::Inspect, &keys);
    let Ok(outcomes) = node.run(&steps, Delivery::Together).await else {
        return keys;
    };
    let is_held = |outcome: &StepOutcome| matches!(outcome, StepOutcome::State(state) if !state.holds.is_empty());
    let unlisted = keys
        .into_iter()
        .zip(outcomes)
        .filter(|(_, outcome)| !is_held(outcome));
    unlisted.map(|(key, _)| key).collect()
}

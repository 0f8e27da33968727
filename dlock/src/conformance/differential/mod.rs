//! Sends the same seeded requests to a store and to dlock's own rules, and compares each reply.

mod player;
mod script;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use self::player::{Clients, Player};
pub use self::script::Difference;
use self::script::{Script, Step};
use super::store::Store;

/// Nothing in a script is meant to expire. Redis gives a waiter half a second to claim its turn, so a
/// mismatch counts only if it shows within this time.
const TIME_LIMIT: Duration = Duration::from_millis(450);

/// How often a script is played again if the machine stalls.
const ATTEMPTS: usize = 20;

/// Plays `scripts` random scripts of acquires, renewals, releases and forced unlocks, from three clients
/// on one key each, and blocks until all have ended. The scripts are the same on every run.
///
/// # Panics
///
/// If a reply differs from that of the rules, other than by these `differences`. The message has the
/// shortest script that shows each kind of difference.
pub fn compare_with_rules(store: &Store, differences: &[Difference], scripts: u64) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let report = runtime.expect("build a runtime").block_on(async {
        let rules = Store::url(format!("memory://rules-{}", fastrand::u64(..)));
        let comparison = Comparison {
            rules: Clients::open(&rules).await,
            store: Clients::open(store).await,
            differences,
        };
        comparison.run(scripts).await
    });
    assert!(
        report.is_empty(),
        "the store departs from the rules:{report}"
    );
}

struct Comparison<'a> {
    rules: Clients,
    store: Clients,
    differences: &'a [Difference],
}

/// The first step whose replies differ.
struct Mismatch {
    index: usize,
    expected: String,
    got: String,
}

impl Comparison<'_> {
    async fn run(&self, scripts: u64) -> String {
        let mut kinds = BTreeMap::new();
        for seed in 0..scripts {
            let script = Script::random(seed, self.differences, self.store.profile());
            if let Some(mismatch) = self.first_mismatch(&script).await {
                let (script, mismatch) = self.shrink(script, mismatch).await;
                let Mismatch { expected, got, .. } = mismatch;
                kinds.entry((expected, got)).or_insert((seed, script));
            }
        }
        let mut report = String::new();
        for ((expected, got), (seed, script)) in kinds {
            let _ = write!(
                report,
                "\n\nscript {seed}:\n{script}  rules: {expected}\n  store: {got}"
            );
        }
        report
    }

    /// Leaves out each step that the mismatch does not need.
    async fn shrink(&self, mut script: Script, mut mismatch: Mismatch) -> (Script, Mismatch) {
        script.steps.truncate(mismatch.index + 1);
        for index in (0..mismatch.index).rev() {
            let mut shorter = script.clone();
            shorter.steps.remove(index.min(shorter.steps.len() - 1));
            if let Some(found) = self.first_mismatch(&shorter).await {
                shorter.steps.truncate(found.index + 1);
                (script, mismatch) = (shorter, found);
            }
        }
        (script, mismatch)
    }

    async fn first_mismatch(&self, script: &Script) -> Option<Mismatch> {
        for _ in 0..ATTEMPTS {
            let start = Instant::now();
            let mut rules = Player::new(&self.rules, script, self.differences);
            let mut store = Player::new(&self.store, script, self.differences);
            let mismatch = self.play(script, &mut rules, &mut store).await;
            let is_timely = start.elapsed() < TIME_LIMIT;
            store.clean_up().await;
            if mismatch.is_none() || is_timely {
                return mismatch;
            }
        }
        panic!("the store departs from the rules, or is too slow to be compared, on:\n{script}");
    }

    async fn play(
        &self,
        script: &Script,
        rules: &mut Player<'_>,
        store: &mut Player<'_>,
    ) -> Option<Mismatch> {
        for (index, &step) in script.steps.iter().enumerate() {
            if !rules.may_take(step) {
                continue;
            }
            let mut steps = vec![step];
            if self.differences.contains(&Difference::GrantsToWaiters) {
                // If every waiter asks again at once, it makes no difference who moves first.
                let waiters = rules.waiters().into_iter();
                steps.extend(waiters.map(Step::Acquire));
            }
            for step in steps {
                if !rules.may_take(step) {
                    continue;
                }
                let (expected, got) = (rules.take(step).await, store.take(step).await);
                if expected != got {
                    return Some(Mismatch {
                        index,
                        expected: format!("{step:?}: {expected}"),
                        got,
                    });
                }
            }
        }
        None
    }
}

//! The suite can fail: a small backend passes some cases, and fails each once it has the matching flaw.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dlock::backend::{
    Acquire, Acquired, Backend, Batch, ForceUnlock, Forced, Grant, Owner, Page, Profile, Release,
    Released, Renewal, Renewed, Replies, StoreError, async_trait,
};
use dlock::conformance::{Fault, Feature, Link, Outcome, Store, Suite};
use dlock::{Finding, Holder, LockInfo};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    GrantsHeldKeys,
    ReleasesForAnyone,
    RepeatsFences,
    OverstatesLeases,
    ForgetsToExtend,
    RefusesRepeats,
    IgnoresCase,
}

const CAUGHT_BY: [(Flaw, &str); 9] = [
    (
        Flaw::GrantsHeldKeys,
        "exclusion::a_key_is_busy_until_it_is_unlocked",
    ),
    (Flaw::GrantsHeldKeys, "rwlock::a_writer_may_read"),
    (
        Flaw::GrantsHeldKeys,
        "semaphore::permits_and_a_mutex_exclude_each_other",
    ),
    (
        Flaw::ReleasesForAnyone,
        "exclusion::a_stale_holder_cannot_release_its_successor",
    ),
    (
        Flaw::RepeatsFences,
        "exclusion::fences_rise_across_clients_and_forced_unlocks",
    ),
    (
        Flaw::OverstatesLeases,
        "leases::a_fixed_lease_ends_and_its_holder_learns_first",
    ),
    (
        Flaw::ForgetsToExtend,
        "leases::a_blocked_executor_loses_no_lock",
    ),
    (
        Flaw::RefusesRepeats,
        "contract::an_exclusive_acquire_may_be_repeated",
    ),
    (
        Flaw::IgnoresCase,
        "keys::different_bytes_are_different_locks",
    ),
];

/// Exclusive holds only, with no queue.
#[derive(Default)]
struct Table {
    flaw: Option<Flaw>,
    holds: BTreeMap<String, (Owner, Instant)>,
    fence: u64,
}

impl Table {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn name(&self, key: &str) -> String {
        if self.has(Flaw::IgnoresCase) {
            key.to_lowercase()
        } else {
            key.into()
        }
    }

    fn owner(&self, key: &str) -> Option<Owner> {
        let &(owner, end) = self.holds.get(&self.name(key))?;
        (Instant::now() < end).then_some(owner)
    }

    fn hold(&mut self, key: &str, owner: Owner, lease: Duration) {
        self.holds
            .insert(self.name(key), (owner, Instant::now() + lease));
    }

    fn remove(&mut self, key: &str) -> bool {
        self.holds.remove(&self.name(key)).is_some()
    }

    fn release(&mut self, Release { key, owner, .. }: &Release) -> Released {
        let allowed = self.owner(key) == Some(*owner) || self.has(Flaw::ReleasesForAnyone);
        if allowed && self.remove(key) {
            Released::Freed
        } else {
            Released::Absent
        }
    }

    fn renew(
        &mut self,
        Renewal {
            key, owner, terms, ..
        }: &Renewal,
    ) -> Renewed {
        if self.owner(key) != Some(*owner) {
            return Renewed::Gone;
        }
        if terms.renew && !self.has(Flaw::ForgetsToExtend) {
            self.hold(key, *owner, terms.lease);
        }
        Renewed::held(terms.lease, None)
    }

    fn acquire(
        &mut self,
        Acquire {
            key, owner, terms, ..
        }: &Acquire,
    ) -> Acquired {
        let busy = self
            .owner(key)
            .is_some_and(|holder| holder != *owner || self.has(Flaw::RefusesRepeats));
        if busy && !self.has(Flaw::GrantsHeldKeys) {
            return Acquired::busy(None, Duration::from_millis(20));
        }
        let share = if self.has(Flaw::OverstatesLeases) {
            8
        } else {
            1
        };
        self.hold(key, *owner, terms.lease / share);
        self.fence += u64::from(!self.has(Flaw::RepeatsFences));
        Acquired::Granted(Grant::new(self.fence, terms.lease))
    }

    fn info(&self, key: &str) -> LockInfo {
        let holders = self
            .owner(key)
            .map(|_| Holder::default())
            .into_iter()
            .collect();
        LockInfo::new(key, holders, 0)
    }
}

struct Shared(Arc<Mutex<Table>>);

#[async_trait]
impl Backend for Shared {
    fn profile(&self) -> Profile {
        Profile::new(16, 1)
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        let mut table = self.0.lock().unwrap();
        Ok(Replies {
            releases: batch
                .releases
                .iter()
                .map(|release| Ok(table.release(release)))
                .collect(),
            renewals: batch
                .renewals
                .iter()
                .map(|renewal| Ok(table.renew(renewal)))
                .collect(),
            acquires: batch
                .acquires
                .iter()
                .map(|acquire| Ok(table.acquire(acquire)))
                .collect(),
        })
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, StoreError> {
        Ok(self.0.lock().unwrap().info(key))
    }

    async fn list(&self, prefix: &str, _: Option<&str>) -> Result<Page, StoreError> {
        let table = self.0.lock().unwrap();
        let keys = table.holds.keys().filter(|key| key.starts_with(prefix));
        Ok(Page {
            locks: keys.map(|key| table.info(key)).collect(),
            next: None,
        })
    }

    async fn force_unlock(&self, key: &str, _: &ForceUnlock) -> Result<Forced, StoreError> {
        Ok(Forced::new(
            self.0.lock().unwrap().remove(key),
            Duration::ZERO,
        ))
    }

    async fn ping(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(vec![Finding::weakness("toy", "It is a toy.")])
    }
}

fn suite(flaw: Option<Flaw>) -> Suite {
    let table = Arc::new(Mutex::new(Table {
        flaw,
        ..Table::default()
    }));
    Suite::new(Store::backend(move |_| Ok(Shared(table.clone()))))
}

#[test]
fn without_a_flaw_it_passes() {
    let report = suite(None).only(CAUGHT_BY.map(|(_, case)| case)).run();
    let passed = report
        .outcomes()
        .filter(|(_, outcome)| **outcome == Outcome::Passed);
    assert_eq!(passed.count(), CAUGHT_BY.len(), "{report}");
}

#[test]
fn each_flaw_fails_its_case() {
    std::thread::scope(|scope| {
        for (flaw, case) in CAUGHT_BY {
            scope.spawn(move || {
                assert_eq!(
                    suite(Some(flaw)).only([case]).run().failures(),
                    [case],
                    "{flaw:?}"
                )
            });
        }
    });
}

#[test]
fn a_feature_that_is_declared_unsupported_must_be_refused() {
    let case = "rwlock::a_writer_may_read";
    let report = suite(None)
        .unsupported([Feature::Readers])
        .only([case])
        .run();
    assert_eq!(report.failures(), [case]);
}

#[test]
fn a_link_that_the_traffic_bypasses_is_noticed() {
    struct Bypassed;
    impl Link for Bypassed {
        fn inflict(&self, _: Fault) {}
        fn heal(&self) {}
    }
    let store = || Store::url("memory://bypassed");
    let cases = [
        "links::a_silent_store_fails_a_try",
        "links::an_outage_is_an_error_that_clears",
    ];
    let suite = Suite::new(store()).link(move || (store(), Bypassed));
    assert_eq!(suite.only(cases).run().failures(), cases);
}

#[test]
fn a_store_that_excludes_no_other_process_is_noticed() {
    let url = "memory://one-process";
    let suite = Suite::new(Store::url(url)).worker(move || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_conformance-worker"));
        command.env("DLOCK_URL", url);
        command
    });
    let case = "processes::a_release_is_sent_before_the_process_exits";
    let report = suite.only([case]).run();
    assert!(report.to_string().contains("should be held"), "{report}");
}

#[test]
fn cases_that_cannot_run_are_not_passed() {
    let report = suite(None)
        .exempt("waiting::a_tight_loop_starves_nobody", "it has no queue")
        .only(["links::", "processes::", "store::", "a_tight_loop"])
        .run();
    assert!(report.outcomes().count() > 20);
    assert!(
        report
            .outcomes()
            .all(|(_, outcome)| matches!(outcome, Outcome::NotApplicable(_))),
        "{report}"
    );
}

#[test]
#[should_panic(expected = "no case matches")]
fn a_filter_that_matches_nothing_is_an_error() {
    drop(suite(None).only(["misspelled"]).run());
}

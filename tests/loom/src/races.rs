//! Each race runs a few threads once, and says whether its promise was kept.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use loom::thread::{self, JoinHandle};

use crate::LossReason;
use crate::clock::Moment;
use crate::status::{ClaimStatus, Deadline};
use crate::sync::{AtomicBool, Bug, PLANTED};

const FENCE: u64 = 7;
const EARLY: Moment = Moment(50);
const DEADLINE: Moment = Moment(100);
const RENEWED: Moment = Moment(200);

/// Runs `race` in every order, and counts those in which it broke its promise.
fn failures(race: fn() -> bool, bug: Option<Bug>) -> usize {
    PLANTED.set(bug);
    let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let counted = counts.clone();
    loom::model(move || {
        counted[usize::from(race())].fetch_add(1, Relaxed);
    });
    let [broken, kept] = [0, 1].map(|index| counts[index].load(Relaxed));
    println!("{bug:?}: {kept} orders kept the promise, and {broken} broke it");
    broken
}

/// Makes a test of each race, which must pass as the code is, and fail with the bug planted.
macro_rules! races {
    ($($race:ident finds $bug:ident),+ $(,)?) => {
        mod tests {
            $(#[test]
            fn $race() {
                assert_eq!(super::failures(super::$race, None), 0);
                assert_ne!(super::failures(super::$race, Some(super::Bug::$bug)), 0);
            })+
        }
    };
}

races![
    a_grant_is_seen_with_its_fence finds RelaxedStores,
    a_late_renewal_never_undoes_a_loss finds SplitUpdates,
    everyone_is_told_the_same_reason finds SplitUpdates,
    a_watcher_is_woken_by_a_loss finds NoFences,
    a_watcher_is_woken_by_the_end_of_a_re_entry finds NoFences,
    the_longest_delay_is_kept_and_only_one_is_the_first finds SplitUpdates,
    a_running_body_is_seen_with_its_delay finds SplitUpdates,
];

fn waiting() -> Arc<ClaimStatus> {
    Arc::new(ClaimStatus::new("key", (), ()))
}

fn held() -> Arc<ClaimStatus> {
    let status = waiting();
    status.grant(FENCE, Deadline::expiry(DEADLINE));
    status
}

fn spawn<S: 'static, T: 'static>(
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    thread::spawn(move || work(&shared))
}

fn a_grant_is_seen_with_its_fence() -> bool {
    let status = waiting();
    let caller = spawn(&status, |status| {
        status.time_left(EARLY).is_zero() || status.fence() == FENCE
    });
    status.grant(FENCE, Deadline::expiry(DEADLINE));
    caller.join().unwrap()
}

/// The driver read its clock before the deadline, and the guard reads its own after it.
fn a_late_renewal_never_undoes_a_loss() -> bool {
    let status = held();
    let guard = spawn(&status, |status| status.loss(DEADLINE));
    let driver = spawn(&status, |status| {
        status.move_deadline(Deadline::expiry(RENEWED), EARLY)
    });
    let (told, renewed) = (guard.join().unwrap(), driver.join().unwrap());
    told == renewed.err() && told == status.loss(DEADLINE)
}

fn everyone_is_told_the_same_reason() -> bool {
    let status = held();
    let end = |reason| {
        spawn(&status, move |status| {
            status.end(reason, EARLY).err().or(Some(reason))
        })
    };
    let threads = [
        end(LossReason::Released),
        end(LossReason::Removed),
        spawn(&status, |status| status.loss(DEADLINE)),
    ];
    let reasons = threads.map(|thread| thread.join().unwrap());
    reasons == [status.loss(EARLY); 3]
}

/// Whether a task that waits for `has_changed` either sees `change` or is woken by it.
fn is_noticed(
    status: &Arc<ClaimStatus>,
    change: impl FnOnce(&ClaimStatus) + 'static,
    has_changed: impl Fn() -> bool,
) -> bool {
    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    let changer = spawn(status, |status| {
        change(status);
        status.notify();
    });
    let wakes = Arc::new(Wakes::default());
    let waker = Waker::from(wakes.clone());
    let mut watcher = pin!(status.until(|| has_changed().then_some(())));
    let poll = watcher.as_mut().poll(&mut Context::from_waker(&waker));
    changer.join().unwrap();
    poll.is_ready() || wakes.0.load(Relaxed) > 0
}

fn a_watcher_is_woken_by_a_loss() -> bool {
    let status = held();
    let remove = |status: &ClaimStatus| status.end(LossReason::Removed, EARLY).unwrap();
    is_noticed(&status, remove, || status.loss(EARLY).is_some())
}

/// A re-entry has a flag of its own, which `lock/key_hold.rs` sets and reads like this.
fn a_watcher_is_woken_by_the_end_of_a_re_entry() -> bool {
    let has_ended = Arc::new(AtomicBool::new(false));
    let flag = has_ended.clone();
    let end = move |_: &ClaimStatus| flag.store(true, Release);
    is_noticed(&held(), end, || has_ended.load(Acquire))
}

fn the_longest_delay_is_kept_and_only_one_is_the_first() -> bool {
    let status = held();
    let delay = |until| spawn(&status, move |status| status.delay_until(until));
    let [one, other] = [delay(RENEWED), delay(DEADLINE)].map(|thread| thread.join().unwrap());
    one != other && status.delayed_until() == RENEWED
}

/// A body comes and goes beside another. The driver may miss that one, but never the one that runs on.
fn a_running_body_is_seen_with_its_delay() -> bool {
    let [short, long] = [1, 3].map(Duration::from_secs);
    let status = held();
    status.body_started(short);
    let visitor = spawn(&status, move |status| {
        status.body_started(long);
        status.body_ended();
    });
    let seen = status.body_delay();
    status.body_ended();
    visitor.join().unwrap();
    seen >= short && status.body_delay().is_zero()
}

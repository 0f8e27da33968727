//! Confirmations, and doubt when there are none.

use super::*;
use crate::backend::{Confirmation, Epoch};
use crate::observe::StoreNotice;

/// How much of a confirmation for 2 s a holder trusts.
const CONFIRMED: Duration = Duration::from_millis(1950);

fn confirmation(shard: u32, id: u64) -> Confirmation {
    Confirmation::new(Epoch { shard, id }, millis(2000))
}

fn hold_in(rig: &mut Rig, key: &str, confirmation: Confirmation) -> Call {
    let grant = grant().with_confirmation(Some(confirmation));
    rig.hold_as(key, terms(Mode::Exclusive), grant)
}

/// Answers the next check, and says how long it was until that was due.
fn answer_check(rig: &mut Rig, outcome: Result<Confirmation, StoreError>) -> Duration {
    let pause = rig.state.epochs.next_check() - rig.now;
    rig.pass(pause);
    let check = rig.state.next_epoch_check(rig.now).unwrap();
    rig.state.settle_epoch_check(check, outcome, rig.now);
    pause
}

/// Each count of holds in doubt that has been reported since the last call.
fn doubts(rig: &mut Rig) -> Vec<usize> {
    let count = |notice| match notice {
        StoreNotice::Doubt { after, .. } => Some(after),
        _ => None,
    };
    rig.state
        .effects
        .store_notices
        .drain(..)
        .filter_map(count)
        .collect()
}

#[test]
fn each_epoch_that_has_a_hold_is_checked_once() {
    let mut rig = Rig::new();
    let epochs = [
        ("a", 0, 1),
        ("b", 0, 1),
        ("c", 0, 2),
        ("d", 1, 1),
        ("e", 2, 1),
    ];
    let holders = epochs.map(|(key, shard, id)| hold_in(&mut rig, key, confirmation(shard, id)));
    rig.leave(&holders[0]);
    rig.leave(&holders[4]);
    rig.pass(millis(500));
    let checks = std::iter::from_fn(|| rig.state.next_epoch_check(rig.now));
    let checked = Vec::from_iter(checks.map(|check| (check.epoch.shard, check.epoch.id)));
    assert_eq!(checked, [(0, 1), (0, 2), (1, 1)]);
}

#[test]
fn a_confirmation_that_adds_nothing_is_soon_asked_for_again() {
    let mut rig = Rig::new();
    let (holder, good) = (
        hold_in(&mut rig, "key", confirmation(0, 1)),
        confirmation(0, 1),
    );
    let stale = Confirmation::new(good.epoch, millis(1000));
    let pauses = [good, stale, good].map(|answer| answer_check(&mut rig, Ok(answer)));
    assert_eq!(pauses, [500, 500, 20].map(millis));
    assert_eq!(
        rig.state.confirmed_until(&holder.status, rig.now),
        rig.now + CONFIRMED
    );
    assert!(rig.try_send().is_none());
}

#[test]
fn a_new_epoch_has_the_holds_of_the_old_one_renewed() {
    let mut rig = Rig::new();
    let _holders = [
        hold_in(&mut rig, "old", confirmation(0, 1)),
        rig.hold("other"),
    ];
    answer_check(&mut rig, Ok(confirmation(0, 2)));
    let renewals = rig.send().batch.renewals;
    assert!(matches!(&renewals[..], [only] if &*only.key == "old"));
    assert_eq!(answer_check(&mut rig, Ok(confirmation(0, 2))), millis(500));
}

#[test]
fn only_a_paused_holder_is_woken_by_a_confirmation_and_only_once() {
    let mut rig = Rig::new();
    let [paused, busy] = ["paused", "busy"].map(|key| hold_in(&mut rig, key, confirmation(0, 1)));
    rig.state.confirmed_until(&busy.status, rig.now);
    rig.pass(CONFIRMED);
    for _ in 0..3 {
        assert_eq!(rig.state.confirmed_until(&paused.status, rig.now), rig.now);
    }
    rig.leave(&busy);
    answer_check(&mut rig, Ok(confirmation(0, 1)));
    assert!(matches!(&rig.state.effects.changed[..], [only] if &*only.key == "paused"));
}

#[test]
fn the_number_of_holds_in_doubt_is_reported_when_it_changes() {
    let mut rig = Rig::new();
    let _early = ["a", "b"].map(|key| hold_in(&mut rig, key, confirmation(1, 1)));
    rig.pass(millis(100));
    let late = hold_in(&mut rig, "c", confirmation(0, 1));
    rig.pass(CONFIRMED - millis(101));
    assert_eq!(doubts(&mut rig), [0; 0]);
    rig.pass(millis(101));
    assert_eq!(doubts(&mut rig), [2, 3]);
    answer_check(&mut rig, Ok(confirmation(1, 1)));
    rig.leave(&late);
    assert_eq!(doubts(&mut rig), [1, 0]);
}

#[test]
fn only_the_first_check_that_fails_is_news() {
    let mut rig = Rig::new();
    let _holder = hold_in(&mut rig, "key", confirmation(0, 1));
    let is_news = [(); 2].map(|()| {
        answer_check(&mut rig, Err(down()));
        let notice = rig.state.effects.store_notices.pop();
        matches!(notice, Some(StoreNotice::Failed { is_first: true, .. }))
    });
    assert_eq!(is_news, [true, false]);
}

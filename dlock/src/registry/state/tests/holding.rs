//! Deadlines, renewals and losses.

use super::*;
use crate::backend::{Event, KeepAs, Owner};
use crate::observe::Notice;
use crate::registry::status::Deadline;

fn was_delayed(rig: &Rig) -> bool {
    let mut notices = rig.state.effects.notices.iter();
    notices.any(|(_, notice)| matches!(notice, Notice::Delayed))
}

/// Also gives its owner id.
fn hold_with_owner(rig: &mut Rig, key: &str) -> (Call, Owner) {
    let (call, sent) = (rig.lock(key), rig.send());
    let owner = sent.batch.acquires[0].owner;
    rig.reply(sent, Acquired::Granted(grant()));
    (call, owner)
}

#[test]
fn a_fixed_lease_is_never_renewed_and_ends_on_time_whatever_the_store_vouches_for() {
    let mut rig = Rig::new();
    let generous = Grant::new(FENCE, 2 * LEASE);
    let fixed = rig.hold_as(
        "fixed",
        Terms {
            renew: false,
            ..terms(Mode::Exclusive)
        },
        generous,
    );
    let renewed = rig.hold_as("renewed", terms(Mode::Exclusive), generous);
    assert_eq!(fixed.status.time_left(rig.now), TRUSTED);
    assert!(renewed.status.time_left(rig.now) > LEASE);
    rig.pass(millis(25_000));
    assert_eq!(rig.send().counts(), [0, 1, 0]);
}

#[test]
fn holds_that_are_taken_at_about_the_same_time_are_renewed_together_within_a_third_of_the_lease() {
    let mut rig = Rig::new();
    let _first = rig.hold("first");
    rig.pass(millis(100));
    let _second = rig.hold("second");
    let (sent, pause) = rig.send_when_due();
    assert_eq!(sent.counts(), [0, 2, 0]);
    assert_eq!(millis(100) + pause, LEASE / 64 * 21);
}

#[test]
fn a_limit_that_has_passed_ends_the_hold_at_once() {
    let mut rig = Rig::new();
    let holder = rig.hold("key");
    rig.state
        .set_limit(&holder.status, Deadline::expiry(rig.now), rig.now);
    assert_eq!(rig.send().counts(), [1, 0, 0]);
    assert!(!was_delayed(&rig));
}

#[test]
fn the_release_after_max_hold_waits_briefly_for_the_body_to_be_dropped() {
    for (delay, lease_left, wait) in [(3000, 9000, 250), (100, 9000, 50), (3000, 80, 40)] {
        let mut rig = Rig::new();
        let (holder, max_hold) = (rig.hold("key"), TRUSTED - millis(lease_left));
        holder.status.body_started(millis(delay));
        let limit = Deadline::max_hold(rig.now + max_hold);
        rig.state.set_limit(&holder.status, limit, rig.now);
        rig.pass(limit.at() - rig.now);
        assert_eq!(holder.status.loss(rig.now), Some(LossReason::MaxHold));
        assert!(was_delayed(&rig));

        let (sent, waited) = rig.send_when_due();
        assert!(
            waited.abs_diff(millis(wait)) < Duration::from_micros(1),
            "{waited:?}"
        );
        let release = &sent.batch.releases[0];
        assert!(release.keep == millis(delay) - waited && matches!(release.keep_as, KeepAs::Delay));
    }
}

#[test]
fn closing_sends_a_release_that_was_put_off() {
    let mut rig = Rig::new();
    let holder = rig.hold("key");
    holder.status.body_started(millis(3000));
    rig.state.set_limit(
        &holder.status,
        Deadline::max_hold(rig.now + millis(5)),
        rig.now,
    );
    rig.pass(millis(10));
    assert!(rig.try_send().is_none());
    rig.state.close(rig.now);
    assert_eq!(rig.send_when_due().1, Duration::ZERO);
}

#[test]
fn news_of_a_loss_ends_only_the_hold_that_it_names_and_delays_nothing() {
    let mut rig = Rig::new();
    let [(lost, owner), (other, _)] = ["lost", "other"].map(|key| hold_with_owner(&mut rig, key));
    lost.status.body_started(millis(3000));
    rig.state.on_event(Event::Lost("other", owner), rig.now);
    rig.state
        .on_event(Event::Lost("lost", Owner::new(2, owner.serial())), rig.now);
    assert!(rig.try_send().is_none());

    rig.state.on_event(Event::Lost("lost", owner), rig.now);
    let losses = [lost, other].map(|call| call.status.loss(rig.now));
    assert_eq!(losses, [Some(LossReason::Removed), None]);
    assert!(!was_delayed(&rig) && rig.send().batch.releases[0].keep.is_zero());
}

#[test]
fn doubt_renews_one_key_and_a_reconnection_renews_all() {
    let mut rig = Rig::new();
    let _holders = [rig.hold("a"), rig.hold("b")];
    rig.state.on_event(Event::Wake("a"), rig.now);
    assert!(rig.try_send().is_none());
    rig.state.on_event(Event::Doubt("a"), rig.now);
    assert_eq!(rig.exchange(busy()), [0, 1, 0]);
    rig.state.on_event(Event::Reconnected, rig.now);
    assert_eq!(rig.exchange(busy()), [0, 2, 0]);
}

#[test]
fn a_hold_cannot_be_handed_over_until_its_minimum_has_passed() {
    let mut rig = Rig::new();
    let holder = rig.hold("key");
    rig.state.extend(
        &holder.status,
        rig.now + millis(50),
        oneshot::channel().0,
        rig.now,
    );
    rig.exchange(busy());
    assert!(rig.state.detach(&holder.status, rig.now).is_err());
    rig.pass(millis(51));
    assert!(rig.state.detach(&holder.status, rig.now).is_ok());
    assert!(rig.try_send().is_none() && rig.state.is_empty());
}

#[test]
fn when_the_driver_stops_everyone_is_told() {
    let mut rig = Rig::new();
    let (holder, unlocker) = (rig.hold("held"), rig.hold("released"));
    let calls = [rig.lock("held"), rig.unlock(unlocker, Leaving::Release)];
    rig.state.abandon(rig.now);
    assert_eq!(
        calls.map(|mut call| rig.told(&mut call)),
        [Told::Closed, Told::Closed]
    );
    assert_eq!(holder.status.loss(rig.now), Some(LossReason::Closed));
    assert!(rig.state.is_closed() && rig.state.is_empty());
}

//! Hand-offs, and releases that succeed or fail.

use super::*;
use crate::observe::Notice;

fn complete() -> Leaving {
    let (value, keep) = ("7".into(), LEASE);
    Leaving::Complete { value, keep }
}

fn reply_absent(rig: &mut Rig, sent: Sent) {
    let releases = vec![Ok(Released::Absent)];
    rig.settle(
        sent,
        Ok(Replies {
            releases,
            ..Replies::default()
        }),
    );
}

#[test]
fn a_key_is_handed_off_once_for_each_spare_fence() {
    let mut rig = Rig::new();
    let mut holder = rig.hold_as("key", terms(Mode::Exclusive), grant().with_spare_fences(2));
    for fence in [FENCE + 1, FENCE + 2] {
        rig.leave(&holder);
        assert_eq!(rig.state.releasing(), 1);
        holder = rig.lock("key");
        assert_eq!((holder.status.fence(), rig.state.releasing()), (fence, 0));
    }
    let mut next = rig.lock("key");
    rig.leave(&holder);
    assert_eq!(rig.told(&mut next), Told::Nothing);
    assert_eq!(rig.exchange(busy()), [1, 0, 1]);
    assert_eq!(rig.state.releasing(), 0);
}

#[test]
fn other_processes_get_their_turn_after_40_ms() {
    for (held_for, expected) in [(39, Told::Yes), (40, Told::Nothing)] {
        let mut rig = Rig::new();
        let holder = rig.hold_as("key", terms(Mode::Exclusive), grant().with_spare_fences(9));
        let mut next = rig.lock("key");
        rig.pass(millis(held_for));
        rig.leave(&holder);
        assert_eq!(rig.told(&mut next), expected);
    }
}

#[test]
fn a_caller_that_comes_straight_back_has_a_short_turn_until_nobody_else_wants_the_key() {
    let granted = || Acquired::Granted(grant().with_spare_fences(9));
    let comes_back = |rig: &mut Rig, holder: &mut Call, held_for| {
        rig.pass(millis(held_for));
        rig.leave(holder);
        *holder = rig.lock("key");
        rig.told(holder) == Told::Yes
    };
    let mut rig = Rig::new();
    let holder = &mut rig.lock("key");
    rig.exchange(granted());
    assert!(comes_back(&mut rig, holder, 4));
    assert!(!comes_back(&mut rig, holder, 1));

    rig.exchange(granted());
    assert!(comes_back(&mut rig, holder, 39));
    assert!(!comes_back(&mut rig, holder, 1));

    rig.exchange(busy());
    rig.pass(millis(10_000));
    let sent = rig.send_when_due().0;
    rig.pass(millis(2));
    rig.reply(sent, granted());
    assert!(comes_back(&mut rig, holder, 7));
    assert!(!comes_back(&mut rig, holder, 1));
}

#[test]
fn only_a_release_that_nobody_may_be_waiting_for_waits_for_company() {
    let is_put_off = |was_contended: bool, held_for, is_awaited: bool| {
        let mut rig = Rig::new();
        let holder = rig.lock("key");
        if was_contended {
            rig.exchange(busy());
            rig.pass(millis(10_000));
        }
        rig.exchange(Acquired::Granted(grant()));
        rig.pass(millis(held_for));
        match is_awaited {
            true => drop(rig.unlock(holder, Leaving::Release)),
            false => rig.leave(&holder),
        }
        let (_, waited) = rig.send_when_due();
        assert!(waited <= millis(1));
        !waited.is_zero()
    };
    assert!(is_put_off(false, 39, false));
    assert!(!is_put_off(false, 40, false));
    assert!(!is_put_off(true, 0, false));
    assert!(!is_put_off(false, 0, true));
}

#[test]
fn an_unlock_that_finds_its_hold_gone_reports_a_loss_unless_that_is_explained() {
    let removed = || Told::Lost(LossReason::Removed);
    for (how, has_failed, reply_takes, expected) in [
        (Leaving::Release, false, Duration::ZERO, removed()),
        (Leaving::Release, true, Duration::ZERO, Told::Yes),
        (Leaving::Release, false, TRUSTED, Told::Yes),
        (complete(), true, Duration::ZERO, removed()),
    ] {
        let mut rig = Rig::new();
        let holder = rig.hold("key");
        let mut unlock = rig.unlock(holder, how);
        if has_failed {
            rig.fail_for(millis(1));
        }
        let (sent, _) = rig.send_when_due();
        rig.pass(reply_takes);
        reply_absent(&mut rig, sent);
        assert_eq!(rig.told(&mut unlock), expected);
    }
}

#[test]
fn an_unlock_fails_after_a_second_but_the_release_goes_on_while_the_store_may_have_the_hold() {
    let mut rig = Rig::new();
    let holder = rig.hold("key");
    let mut unlock = rig.unlock(holder, Leaving::Release);
    rig.fail_for(millis(999));
    assert_eq!(rig.told(&mut unlock), Told::Nothing);
    rig.fail_for(millis(300));
    assert_eq!(rig.told(&mut unlock), Told::Unavailable);
    rig.fail_for(LEASE);
    assert_eq!(rig.state.releasing(), 1);
    rig.fail_for(millis(1000));
    assert!(rig.state.is_empty());
    assert!(matches!(
        rig.state.effects.notices[..],
        [(_, Notice::ReleaseFailed(_))]
    ));
}

#[test]
fn a_refused_release_is_repeated_only_if_the_store_had_granted_the_key() {
    let refuse = |rig: &mut Rig| {
        let sent = rig.send();
        rig.fail_each(sent, StoreError::config("no permission"));
    };
    for how in [Leaving::Release, complete()] {
        let mut rig = Rig::new();
        let holder = rig.hold("key");
        let mut unlock = rig.unlock(holder, how);
        refuse(&mut rig);
        assert_eq!(rig.told(&mut unlock), Told::Config);
        assert_eq!(rig.send_when_due().0.counts(), [1, 0, 0]);
    }

    let mut rig = Rig::new();
    let mut call = rig.lock("key");
    refuse(&mut rig);
    assert_eq!(rig.told(&mut call), Told::Config);
    rig.fail_for(millis(1));
    assert_eq!(rig.state.releasing(), 1, "an outage is no refusal");
    rig.pass(millis(10));
    refuse(&mut rig);
    assert!(rig.state.is_empty());
}

#[test]
fn a_drain_waits_for_a_result_until_it_can_no_longer_be_stored() {
    let mut rig = Rig::new();
    let holder = rig.hold("key");
    let mut completion = rig.unlock(holder, complete());
    assert!(!rig.state.is_draining());
    rig.state.drain(rig.now);
    rig.fail_for(TRUSTED);
    assert!(rig.state.is_draining() && !rig.state.is_drained());
    rig.pass(millis(250));
    let sent = rig.send();
    rig.fail_each(sent, down());
    assert_eq!(rig.told(&mut completion), Told::Lost(LossReason::Expired));
    assert!(rig.state.is_drained());
}

#[test]
fn releases_stop_waiting_for_company_while_most_get_none() {
    let mut rig = Rig::new();
    let mut put_off = |releases: usize, pause: Duration| {
        let is_put_off = |_: &_| {
            let (holder, released) = (rig.hold("key"), rig.now);
            rig.leave(&holder);
            let (sent, waited) = rig.send_when_due();
            rig.reply(sent, busy());
            rig.pass(released + pause - rig.now);
            !waited.is_zero()
        };
        (0..releases).filter(is_put_off).count()
    };
    assert_eq!(put_off(20, millis(1)), 20);
    assert_eq!(put_off(20, millis(2)), 9);
    assert_eq!(put_off(20, millis(1)), 12);
}

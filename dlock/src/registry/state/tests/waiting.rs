//! Who asks the store, and when and how a waiter gives up.

use super::*;
use crate::observe::Notice;

#[test]
fn a_try_is_not_refused_on_an_answer_that_is_older_than_itself() {
    let mut rig = Rig::new();
    let (mut early, sent) = (rig.try_lock("key"), rig.send());
    rig.pass(millis(1));
    let mut late = rig.try_lock("key");
    rig.reply(sent, busy());
    assert_eq!(
        [rig.told(&mut early), rig.told(&mut late)],
        [Told::Busy, Told::Nothing]
    );
    rig.exchange(Acquired::Granted(grant()));
    assert_eq!(rig.told(&mut late), Told::Yes);
}

#[test]
fn a_waiter_behind_a_try_takes_a_place_in_the_stores_queue() {
    let mut rig = Rig::new();
    let (_try, sent) = (
        rig.ask("key", terms(Mode::Exclusive), Some(Duration::ZERO)),
        rig.send(),
    );
    assert!(!sent.batch.acquires[0].wait);
    let _waiter = rig.lock("key");
    rig.reply(sent, busy());
    let sent = rig.send();
    assert!(sent.batch.acquires[0].wait);
    rig.reply(sent, busy());
    assert!(rig.try_send().is_none());
}

#[test]
fn tries_among_waiters_are_refused_as_soon_as_the_key_is_known_to_be_busy() {
    let mut rig = Rig::new();
    let calls = [
        rig.lock("key"),
        rig.try_lock("key"),
        rig.try_lock("key"),
        rig.lock("key"),
    ];
    rig.exchange(busy());
    let told = calls.map(|mut call| rig.told(&mut call));
    assert_eq!(told, [Told::Nothing, Told::Busy, Told::Busy, Told::Nothing]);
}

#[test]
fn only_a_caller_that_will_wait_is_reported_as_waiting() {
    let mut rig = Rig::new();
    let _calls = [rig.try_lock("tried"), rig.lock("awaited")];
    rig.exchange(busy());
    let notices = &rig.state.effects.notices[..];
    assert!(matches!(notices, [(status, Notice::Waiting(_))] if &*status.key == "awaited"));
}

#[test]
fn a_wait_runs_a_little_over_for_its_first_answer() {
    let mut rig = Rig::new();
    let (_try, sent) = (rig.try_lock("key"), rig.send());
    rig.pass(millis(1));
    let mut waiter = rig.ask("key", terms(Mode::Exclusive), Some(millis(200)));
    rig.reply(sent, busy());
    let _unanswered = rig.send();
    rig.pass(millis(219));
    assert_eq!(rig.told(&mut waiter), Told::Nothing);
    rig.pass(millis(1));
    assert_eq!(rig.told(&mut waiter), Told::Busy);
}

#[test]
fn a_wait_that_ends_just_after_its_key_came_free_is_busy_and_no_outage() {
    for (held_for, expected) in [(521, Told::Busy), (520, Told::Unavailable)] {
        let mut rig = Rig::new();
        let holder = rig.hold("key");
        let mut waiter = rig.ask("key", terms(Mode::Exclusive), Some(millis(1000)));
        rig.pass(millis(held_for));
        rig.leave(&holder);
        let _unanswered = rig.send();
        rig.pass(millis(1020 - held_for));
        assert_eq!(rig.told(&mut waiter), expected);
    }
}

#[test]
fn a_kept_value_goes_only_to_those_who_had_asked_for_one_when_it_was_read() {
    let mut rig = Rig::new();
    let once = Terms {
        once: true,
        ..terms(Mode::Exclusive)
    };
    let (early, plain) = (rig.ask("key", once.clone(), None), rig.lock("key"));
    let sent = rig.send();
    rig.pass(millis(1));
    let late = rig.ask("key", once, None);
    rig.reply(sent, Acquired::Done("7".into()));
    let told = [early, plain, late].map(|mut call| rig.told(&mut call));
    assert_eq!(told, [Told::Done, Told::Nothing, Told::Nothing]);
}

#[test]
fn an_answer_that_leaves_nothing_in_the_store_is_followed_by_no_release() {
    for answer in [busy(), Acquired::Done("7".into()), Acquired::Gone] {
        let mut rig = Rig::new();
        let _call = rig.ask(
            "key",
            Terms {
                once: true,
                ..terms(Mode::Exclusive)
            },
            None,
        );
        rig.exchange(answer);
        assert!(rig.try_send().is_none() && rig.state.is_empty());
    }
}

#[test]
fn a_reader_keeps_its_place_when_another_joins_it() {
    let mut rig = Rig::new();
    let _first = rig.read("key");
    rig.exchange(busy());
    let _second = rig.read("key");
    assert_eq!(rig.send().counts(), [0, 0, 1]);
}

#[test]
fn the_store_is_not_asked_for_a_permit_of_a_key_that_is_locked_here() {
    let mut rig = Rig::new();
    let _holder = rig.hold("key");
    let mut call = rig.ask("key", terms(Mode::Counted { permits: 3 }), None);
    assert_eq!(rig.told(&mut call), Told::Busy);
    assert!(rig.try_send().is_none());
}

#[test]
fn a_writer_asks_again_when_the_last_local_reader_leaves() {
    let mut rig = Rig::new();
    let readers = [(); 2].map(|()| rig.hold_as("key", terms(Mode::Shared), grant()));
    let _writer = rig.lock("key");
    rig.exchange(busy());
    let batches = readers.map(|reader| {
        rig.leave(&reader);
        rig.exchange(busy())
    });
    assert_eq!(batches, [[1, 0, 0], [1, 0, 1]]);
}

#[test]
fn a_try_fails_with_its_keys_own_error_after_a_second_of_them() {
    let mut rig = Rig::new();
    let mut call = rig.try_lock("key");
    rig.fail_for(millis(999));
    assert_eq!(rig.told(&mut call), Told::Nothing);
    rig.fail_for(millis(1));
    assert_eq!(rig.told(&mut call), Told::Unavailable);
    assert!(
        matches!(call.heard, Some(Answer::Failed(error)) if error.to_string().contains("shard"))
    );
}

#[test]
fn a_try_gives_up_on_a_driver_that_is_stuck_but_not_on_one_that_is_idle() {
    let drivers: [(fn(&mut Rig), _); 3] = [
        (|_| {}, Told::Unavailable),
        (|rig| drop(rig.send()), Told::Unavailable),
        (
            |rig| _ = rig.exchange(Acquired::InGrace { retry_in: LEASE }),
            Told::Nothing,
        ),
    ];
    for (drive, expected) in drivers {
        let mut rig = Rig::new();
        let mut call = rig.try_lock("key");
        drive(&mut rig);
        rig.pass(millis(11_999));
        assert_eq!(rig.told(&mut call), Told::Nothing);
        rig.pass(millis(1));
        assert_eq!(rig.told(&mut call), expected);
    }
}

#[test]
fn a_cancelled_sleep_leaves_no_timer() {
    let mut rig = Rig::new();
    let id = rig.state.start_sleep(oneshot::channel().0, rig.now + LEASE);
    assert_eq!(rig.state.next_work(), rig.now + LEASE);
    rig.state.cancel_sleep(id);
    assert_eq!(rig.state.next_work(), Moment::NEVER);
    assert!(rig.state.effects.is_empty());
}

#[test]
fn large_tables_are_given_back_once_they_are_empty() {
    for (waiters, is_given_back) in [(10, false), (4096, false), (4097, true)] {
        let mut rig = Rig::new();
        let last = rig.lock("last");
        let crowd: Vec<_> = (1..waiters).map(|_| rig.lock("key")).collect();
        crowd.iter().for_each(|call| rig.leave(call));
        let sent = rig.send();
        rig.reply(sent, busy());
        assert!(rig.state.tables.waiters.capacity() >= waiters);
        rig.leave(&last);
        rig.exchange(busy());
        assert_eq!(rig.state.tables.waiters.capacity() == 0, is_given_back);
    }
}

#[test]
fn a_try_fails_although_each_slow_failure_overlaps_the_last() {
    let mut rig = Rig::new();
    let (mut call, first) = (rig.try_lock("tried"), rig.send());
    let (_other, second) = (rig.lock("other"), rig.send());
    rig.pass(millis(4000));
    rig.settle(first, Err(down()));
    let (third, _) = rig.send_when_due();
    rig.pass(millis(2000));
    rig.settle(second, Err(down()));
    rig.pass(millis(2000));
    assert_eq!(rig.told(&mut call), Told::Nothing);
    rig.settle(third, Err(down()));
    rig.pass(millis(250));
    assert_eq!(rig.told(&mut call), Told::Unavailable);
}

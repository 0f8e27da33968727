//! How large batches are, what goes first, and when they go.

use super::*;
use crate::backend::Event;

const NEAR: Duration = Duration::from_micros(699);
const FAR: Duration = Duration::from_micros(700);

fn once() -> Terms {
    Terms {
        once: true,
        ..terms(Mode::Exclusive)
    }
}

/// A client whose last batch took `round_trip`.
fn rig_at(round_trip: Duration) -> Rig {
    let mut rig = Rig::new();
    let (_try, sent) = (rig.try_lock("first"), rig.send());
    rig.pass(round_trip);
    rig.reply(sent, busy());
    assert!(rig.try_send().is_none());
    rig
}

fn lock_all(rig: &mut Rig, keys: std::ops::Range<usize>) {
    keys.for_each(|key| drop(rig.lock(key)));
}

fn send_all(rig: &mut Rig) -> Vec<Sent> {
    std::iter::from_fn(|| rig.try_send()).collect()
}

#[test]
fn busy_keys_are_split_in_two_batches_or_in_three_if_the_store_is_far() {
    for (round_trip, expected) in [(NEAR, &[15, 15][..]), (FAR, &[10, 10, 10])] {
        let mut rig = rig_at(round_trip);
        for keys in [0..30, 30..60] {
            lock_all(&mut rig, keys);
            let batches = send_all(&mut rig);
            assert_eq!(
                Vec::from_iter(batches.iter().map(|it| it.batch.len())),
                expected
            );
            rig.pass(round_trip);
            batches.into_iter().for_each(|sent| rig.reply(sent, busy()));
        }
    }
}

#[test]
fn a_few_keys_wait_briefly_for_more_while_the_store_works_on_many() {
    for (round_trip, in_flight, enough) in [(NEAR, 40, 30), (FAR, 40, 10), (NEAR, 128, 32)] {
        for (added, expected) in [(enough - 1, FAR), (enough, Duration::ZERO)] {
            let mut rig = rig_at(round_trip);
            lock_all(&mut rig, 0..in_flight);
            let _unanswered = send_all(&mut rig);
            lock_all(&mut rig, in_flight..in_flight + added);
            assert_eq!(
                rig.send_when_due().1,
                expected,
                "{added} beside {in_flight}"
            );
        }
    }
}

#[test]
fn one_keys_operations_are_split_to_fit_a_batch() {
    let mut rig = Rig::with(Profile::new(4, 2));
    let readers = [(); 6].map(|()| rig.read("key"));
    let exchange = |rig: &mut Rig| [(); 2].map(|()| rig.exchange(Acquired::Granted(grant())));
    assert_eq!(exchange(&mut rig), [[0, 0, 4], [0, 0, 2]]);
    readers.iter().for_each(|reader| rig.leave(reader));
    rig.pass(millis(1));
    assert_eq!(exchange(&mut rig), [[4, 0, 0], [2, 0, 0]]);
}

#[test]
fn a_renewal_goes_ahead_of_a_backlog_but_not_of_its_own_keys_batch() {
    for is_in_the_backlog in [false, true] {
        let mut rig = Rig::with(Profile::new(4, 2));
        let _holder = rig.hold_as("key", terms(Mode::Shared), grant());
        lock_all(&mut rig, 0..20);
        let _reader = is_in_the_backlog.then(|| rig.read("key"));
        rig.state.on_event(Event::Doubt("key"), rig.now);
        assert_eq!(rig.send().batch.renewals.len(), 1);
        rig.state.on_event(Event::Doubt("key"), rig.now);
        assert_eq!(rig.send().counts(), [0, 0, 4]);
    }
}

#[test]
fn a_key_that_keeps_failing_is_asked_for_less_and_less_often() {
    let mut rig = Rig::new();
    let (_call, mut sent) = (rig.lock("key"), rig.send());
    for least in [5, 10, 20, 40, 80, 125, 125].map(millis) {
        rig.fail_each(sent, down());
        let pause;
        (sent, pause) = rig.send_when_due();
        assert!(
            (least..=2 * least).contains(&pause),
            "{pause:?} for {least:?}"
        );
    }
}

#[test]
fn calls_share_the_last_few_terms() {
    let mut rig = Rig::new();
    let mut intern = |seconds| {
        rig.state
            .intern(&Terms::new(Mode::Shared, millis(1000) * seconds))
    };
    let all = Vec::from_iter((0..9).map(&mut intern));
    assert!(Arc::ptr_eq(&all[1], &intern(1)) && !Arc::ptr_eq(&all[0], &intern(0)));
}

#[test]
fn the_driver_is_busy_from_a_call_until_its_reply() {
    let mut rig = Rig::new();
    let progress = |rig: &Rig| (rig.state.is_busy(rig.now), rig.state.waiting_since());
    let _call = rig.lock("key");
    assert_eq!(progress(&rig), (true, Moment::NEVER));
    let sent = rig.send();
    assert_eq!(progress(&rig), (true, rig.now));
    rig.reply(sent, busy());
    assert_eq!(progress(&rig), (false, Moment::NEVER));
}

#[test]
fn kept_values_are_read_a_few_at_a_time_unless_they_have_been_small() {
    let mut rig = Rig::with(Profile::new(64, 1));
    let once = Terms {
        once: true,
        ..terms(Mode::Exclusive)
    };
    let _calls = Vec::from_iter((0..400).map(|key| rig.ask(key, once.clone(), Some(LEASE))));
    let mut read = |bytes| rig.exchange(Acquired::Done("x".repeat(bytes).into()))[2];
    let counts = [1, 1, 1, 1, 128 << 10, 128 << 10, 1, 1].map(&mut read);
    assert_eq!(counts, [2, 8, 32, 64, 64, 4, 4, 16]);

    let sent = rig.send();
    rig.settle(sent, Err(down()));
    assert_eq!(rig.send_when_due().0.counts(), [0, 0, 2]);
}

#[test]
fn large_values_are_stored_a_few_at_a_time() {
    let mut rig = Rig::with(Profile::new(64, 1));
    let hold = |key: u8| rig.hold_as(&key.to_string(), once(), grant());
    for runner in Vec::from_iter((0..9).map(hold)) {
        let (value, keep) = ("x".repeat(128 << 10).into(), LEASE);
        let (how, caller) = (Leaving::Complete { value, keep }, oneshot::channel().0);
        rig.state.leave(&runner.status, how, Some(caller), rig.now);
    }
    assert_eq!([(); 3].map(|()| rig.exchange(busy())[0]), [4, 4, 1]);
}

#[test]
fn other_locks_do_not_wait_behind_a_burst_of_large_results() {
    let mut rig = Rig::with(Profile::new(64, 1));
    let _readers = Vec::from_iter((0..50).map(|key| rig.ask(key, once(), Some(LEASE))));
    let _others = ["a", "b", "c", "d", "e"].map(|key| rig.lock(key));
    let acquires = rig.send().batch.acquires;
    let reads = acquires.iter().filter(|acquire| acquire.terms.once).count();
    assert_eq!((reads, acquires.len() - reads), (2, 5));
}

//! One example of each rule.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::ops::*;
use crate::backend::rules::op::Reason;
use crate::backend::rules::{
    ForceWait, KeyState, Micros, Op, Outcome, PLACE_LEASE, duration, text,
};
use crate::backend::{
    Acquire, Acquired, ForceTarget, ForceUnlock, Forced, KeepAs, Release, Renewal, Terms,
};
use crate::info::{HoldState, Mode};

const HOUR: Micros = 3600 * SECOND;
const POLL: Duration = Duration::from_secs(1);
const WAIT: ForceWait = ForceWait::Grace(Duration::from_secs(2));

fn apply(state: &mut KeyState, time: Micros, op: Op) -> Outcome {
    state.apply(time, 0, [op]).remove(0)
}

fn granted(state: &mut KeyState, time: Micros, op: Op) -> bool {
    matches!(apply(state, time, op), Outcome::Granted { .. })
}

fn mutex() -> Terms {
    Terms::new(Mode::Exclusive, duration(SECOND))
}

fn ask(state: &mut KeyState, time: Micros, id: u8, terms: Terms, wait: bool) -> Acquired {
    let acquire = Acquire::new("key".into(), owner(id), Arc::new(terms), wait);
    let outcome = apply(state, time, Op::acquire(&acquire, &process()));
    state.acquired(&acquire, &outcome, POLL).unwrap()
}

fn force(state: &mut KeyState, time: Micros, how: &ForceUnlock, wait: ForceWait) -> Forced {
    let outcomes = state.apply(time, 0, state.force(how, wait));
    state.forced(&outcomes)
}

fn shown(state: &KeyState) -> Vec<HoldState> {
    let holders = state.describe("key", state.time).holders;
    holders.iter().map(|holder| holder.state).collect()
}

/// A key that owner 1 has held since `time`.
fn held(time: Micros) -> KeyState {
    let mut state = KeyState::new(GRACE);
    assert!(granted(&mut state, time, take(1, Mode::Exclusive, false)));
    state
}

fn replay(journal: &str) -> KeyState {
    let mut state = KeyState::new(GRACE);
    for line in journal.split_inclusive('\n') {
        let record = text::parse(line).unwrap();
        state.apply(record.time, record.floor, record.ops);
    }
    state
}

fn short(text: &str) -> String {
    text.replace(&"0".repeat(31), "#")
}

#[test]
fn the_text_of_0_1_is_pinned() {
    let second = [
        free(2, 5),
        renew(1, 2 * SECOND),
        take(3, Mode::Exclusive, true),
    ];
    let journal = line(10, &[take(1, TWO, false), take(2, TWO, true)]) + &line(20, &second);
    assert_eq!(
        short(&journal),
        "1 10 9 0,try 1000000 #1 2 7 a%20host it%27s%0A%5C%2C%C3%A9,wait 1000000 #2 2 7 a%20host\n\
         1 20 9 0,free 5 #2,renew 2000000 #1,wait 1000000 #3 x 7 a%20host\n"
    );
    assert_eq!(
        short(&snapshot_of(&replay(&journal))),
        "1 20 0 11,held 11 10 2000020 #1 2 7 a%20host it%27s%0A%5C%2C%C3%A9,\
         kept 11 10 25 #2 2 7 a%20host,queued 3000020 #3 x\n"
    );
}

#[test]
fn the_newer_text_is_pinned() {
    let mut by = claimant(2, Mode::Exclusive);
    (by.note, by.lease) = (Some("a, b".into()), Some(5));
    let (span, wait, once, from) = (5, false, true, owner(3));
    let ops = [
        Op::Rewind,
        free_as(4, 6, Reason::Delay),
        free_as(5, 6, Reason::Value("{}".into())),
        Op::TakeOver {
            by: claimant(6, Mode::Exclusive),
            span,
            from,
        },
        Op::Take {
            by,
            span,
            wait,
            once,
        },
        Op::Remove(owner(7)),
    ];
    assert_eq!(
        short(&line(10, &ops)),
        "1 10 9 0,rewind,free 6 #4,done 6 #5 %7B%7D,takeover 5 #3 #6 x 7 a%20host,try 5 #2 x 7 a%20host,\
         kept 0 0 0 #7 x 0 removed,kept 0 0 0 #0 x 0 #4:delay,kept 0 0 0 #0 x 0 #2:once,\
         kept 0 0 0 #0 x 0 #2:lease 5,kept 0 0 0 #0 x 0 #2:note a%2C%20b\n"
    );

    let taken = line(10, &[take(2, Mode::Exclusive, false)]);
    let reserved = taken.clone() + &line(2 * SECOND, &[take(3, Mode::Exclusive, false)]);
    assert_eq!(
        short(&snapshot_of(&replay(&reserved))),
        "1 2000000 0 2000256,held 2000001 2000000 3000000 #3 x 7 a%20host,kept 0 0 0 #0 x 0 #3:reserved,\
         kept 0 0 0 #0 x 0 #2:expired 2000000%2011%2010%204000000%2#02%20x%207%20a%2520host\n"
    );
    let done = taken + &line(20, &[free_as(2, 6, Reason::Value("7".into()))]);
    assert_eq!(
        short(&snapshot_of(&replay(&done))),
        "1 20 0 266,value 7 11 10 26 #2 x 7 a%20host\n"
    );
}

#[test]
fn foreign_text_is_not_read() {
    for line in [
        "",
        "\n",
        "2 1 1 1\n",
        "1 1 1 1",
        "1 1 1 1 1\n",
        "1 -1 1 1\n",
        "1 1 1 9223372036854775807\n",
        "1 1 1 1,steal\n",
        "1 1 1 1,free 0\n",
        "1 1 1 1,done 1 1\n",
    ] {
        assert!(text::parse(line).is_none(), "{line:?}");
    }
}

#[test]
fn a_waiting_writer_holds_back_readers_until_its_place_expires() {
    let state = &mut KeyState::default();
    let reader = || take(3, Mode::Shared, false);
    assert!(granted(state, 0, take(1, Mode::Shared, true)));
    assert!(!granted(state, 1, take(2, Mode::Exclusive, true)));
    assert!(!granted(state, 2, reader()));
    assert!(!granted(state, 1 + PLACE_LEASE, reader()));
    assert!(granted(state, 2 + PLACE_LEASE, reader()));
}

#[test]
fn a_late_repeat_of_an_acquire_does_not_shorten_the_lease() {
    let state = &mut held(SECOND);
    assert!(granted(state, 0, take(1, Mode::Exclusive, false)));
    let rival = apply(state, 2 * SECOND, take(2, Mode::Exclusive, false));
    assert_eq!(rival, Outcome::Refused);
}

#[test]
fn each_hold_expires_at_the_end_that_it_was_last_given() {
    let state = &mut KeyState::default();
    state.apply(0, 0, (1..=4).map(|id| take(id, Mode::Shared, false)));
    state.apply(
        0,
        0,
        [free(1, 5), renew(3, 2 * SECOND), free(4, 3 * SECOND)],
    );
    for (end, left) in [(5, 4), (SECOND, 3), (2 * SECOND, 2), (3 * SECOND, 1)] {
        state.advance(end);
        assert_eq!(state.holds.len(), left);
        state.advance(end + 1);
        assert_eq!(state.holds.len(), left - 1);
    }
}

#[test]
fn a_grant_lasts_one_lease_until_a_renewal_asks_for_the_minimum_hold() {
    let mut terms = mutex();
    (terms.renew, terms.min_hold) = (false, duration(HOUR));
    let state = &mut KeyState::default();
    let left = |state: &KeyState| state.describe("key", 0).holders[0].lease_left;
    ask(state, 0, 1, terms.clone(), false);
    assert_eq!(left(state), Some(duration(SECOND)));
    for (keep, end) in [(0, SECOND), (HOUR, HOUR + 5)] {
        let renewal = Renewal::new("key".into(), owner(1), terms.clone().into(), duration(keep));
        assert_eq!(apply(state, 5, Op::renewal(&renewal)), Outcome::Applied);
        assert_eq!(left(state), Some(duration(end)));
    }
}

#[test]
fn a_release_that_keeps_the_key_wakes_the_first_waiter_and_tells_it_how_long() {
    let state = &mut held(0);
    let busy = ask(state, 0, 2, mutex(), true);
    assert_eq!(busy, Acquired::busy(Some(process()), POLL));
    ask(state, 0, 3, mutex(), true);
    assert!(state.to_wake().is_empty());

    apply(state, 10, free_as(1, 500, Reason::Delay));
    assert_eq!(shown(state), [HoldState::Delay]);
    assert_eq!((state.ready().len(), state.to_wake().len()), (0, 1));
    let expected = Acquired::busy_for(Some(process()), duration(401), duration(400));
    assert_eq!(ask(state, 110, 2, mutex(), true), expected);
    assert_eq!(apply(state, 110, renew(1, SECOND)), Outcome::Absent);
    assert_eq!(apply(state, 110, free(1, 0)), Outcome::Absent);
    assert!(granted(state, 511, take(2, Mode::Exclusive, true)));
}

#[test]
fn a_try_waits_out_the_grace_of_a_holder_that_died_yesterday() {
    let (state, now) = (&mut held(0), 24 * HOUR);
    let retry_in = duration(GRACE + 1);
    assert_eq!(
        ask(state, now, 2, mutex(), false),
        Acquired::InGrace { retry_in }
    );
    assert_eq!(shown(state), [HoldState::Live, HoldState::Grace]);
    assert_eq!(apply(state, now, renew(1, SECOND)), Outcome::Absent);
    // The reservation has run out by now, and that starts no second grace.
    let retry_in = duration(1);
    assert_eq!(
        ask(state, now + GRACE, 2, mutex(), false),
        Acquired::InGrace { retry_in }
    );
    assert!(granted(
        state,
        now + GRACE + 1,
        take(2, Mode::Exclusive, false)
    ));
}

#[test]
fn an_expired_hold_delays_only_those_that_it_would_have_kept_out() {
    for (first, next, waits) in [
        (Mode::Shared, [Mode::Shared; 2], [false, false]),
        (TWO, [TWO; 2], [false, true]),
        (Mode::Exclusive, [Mode::Shared; 2], [true, true]),
    ] {
        let state = &mut KeyState::new(GRACE);
        assert!(granted(state, 0, take(1, first, false)));
        let outcomes = state.apply(HOUR, 0, [take(2, next[0], true), take(3, next[1], true)]);
        let reserved = outcomes
            .iter()
            .map(|it| matches!(it, Outcome::Reserved { .. }));
        assert_eq!(Vec::from_iter(reserved), waits);
    }
}

#[test]
fn an_expired_holder_that_releases_needs_no_grace() {
    let state = &mut held(0);
    assert_eq!(apply(state, HOUR, free(1, 0)), Outcome::Absent);
    assert!(state.is_empty());
}

#[test]
fn a_kept_value_answers_only_those_that_ask_for_it() {
    let mut once = mutex();
    once.once = true;
    let state = &mut held(0);
    ask(state, 0, 2, once.clone(), true);
    ask(state, 0, 3, once.clone(), true);
    let done = |id| free_as(id, HOUR, Reason::Value("42".into()));
    assert_eq!(apply(state, 1, done(9)), Outcome::Absent);
    assert_eq!(state.kept_value(), None);
    for _repeat in 0..2 {
        assert_eq!(apply(state, 1, done(1)), Outcome::Applied);
    }
    assert_eq!(apply(state, 1, done(9)), Outcome::Absent);
    assert_eq!(
        (shown(state), state.ready().len()),
        (vec![HoldState::Done], 2)
    );
    assert_eq!(ask(state, 2, 3, once, true), Acquired::Done("42".into()));
    assert_eq!(state.position(owner(3)), None);
    assert_eq!(
        ask(state, 2, 4, mutex(), false),
        Acquired::busy(Some(process()), POLL)
    );
    assert!(granted(state, HOUR + 2, take(4, Mode::Exclusive, false)));
}

#[test]
fn a_hand_over_passes_the_queue_once_and_raises_the_fence() {
    let mut heir = mutex();
    heir.replaces = Some(owner(1));
    let state = &mut held(0);
    ask(state, 0, 2, mutex(), true);
    for _repeat in 0..2 {
        let before = state.fence.unsigned_abs();
        let reply = ask(state, 0, 3, heir.clone(), false);
        assert!(matches!(reply, Acquired::Granted(grant) if grant.fence > before));
    }
    assert_eq!(ask(state, 0, 4, heir, true), Acquired::Gone);
    assert_eq!(apply(state, 0, renew(1, SECOND)), Outcome::Absent);
    assert_eq!((state.holds.len(), state.queue.len()), (1, 1));
}

#[test]
fn a_forced_key_stays_taken_for_one_grace_unless_that_is_waived() {
    let (state, all) = (&mut held(0), ForceUnlock::default());
    assert_eq!(
        force(state, 5, &all, WAIT),
        Forced::new(true, duration(GRACE + 1))
    );
    assert_eq!(shown(state), [HoldState::Grace]);
    assert_eq!(apply(state, 5, renew(1, SECOND)), Outcome::Absent);
    assert_eq!(
        force(state, 6, &all, WAIT),
        Forced::new(false, duration(GRACE))
    );
    assert!(!granted(state, 5 + GRACE, take(2, Mode::Exclusive, false)));
    assert!(granted(state, 6 + GRACE, take(2, Mode::Exclusive, false)));

    let forced = force(state, 6 + GRACE, &all.immediate(), WAIT);
    assert_eq!(forced, Forced::new(true, Duration::ZERO));
    assert!(state.is_empty());
}

#[test]
fn a_holder_that_is_not_told_is_waited_out_for_its_lease_and_not_its_minimum_hold() {
    let mut terms = mutex();
    terms.min_hold = duration(HOUR);
    let state = &mut KeyState::default();
    ask(state, 0, 1, terms, false);
    apply(state, 0, renew(1, HOUR));
    let forced = force(state, 0, &ForceUnlock::default(), ForceWait::Lease);
    assert_eq!(forced, Forced::new(true, duration(SECOND + 1)));
}

#[test]
fn a_forced_unlock_removes_only_its_target() {
    let value = ForceUnlock {
        target: ForceTarget::Value,
        immediate: false,
    };
    let state = &mut KeyState::new(GRACE);
    state.apply(0, 0, (1..=3).map(|id| take(id, Mode::Shared, false)));
    apply(state, 0, free(3, HOUR));
    assert!(!force(state, 0, &value, WAIT).removed);
    for id in [2, 3] {
        let one = ForceUnlock::default().holder(owner(id).to_string());
        assert!(force(state, 0, &one, WAIT).removed);
    }
    assert_eq!(shown(state), [HoldState::Live, HoldState::Grace]);

    let state = &mut held(0);
    apply(state, 0, free_as(1, HOUR, Reason::Value("42".into())));
    assert_eq!(
        force(state, 0, &value, WAIT),
        Forced::new(true, Duration::ZERO)
    );
    assert!(state.is_empty());
}

#[test]
fn a_step_back_of_the_clock_does_not_prolong_a_dead_waiter_or_a_delay() {
    let state = &mut held(HOUR);
    ask(state, HOUR, 2, mutex(), true);
    apply(state, HOUR, free_as(1, SECOND, Reason::Delay));
    state.advance(HOUR - SECOND);
    assert!(!state.needs_rewind(), "that may be a slow request");

    assert!(!granted(state, 0, take(3, Mode::Exclusive, false)));
    assert!(state.needs_rewind());
    apply(state, 0, Op::Rewind);
    assert!(!state.needs_rewind());
    assert!(!granted(state, SECOND, take(3, Mode::Exclusive, false)));
    assert!(granted(state, SECOND + 1, take(3, Mode::Exclusive, false)));
}

#[test]
fn only_a_step_of_more_than_three_seconds_needs_a_rewind() {
    let waiting = [take(2, Mode::Exclusive, true)];
    for ops in [waiting, [free_as(1, SECOND, Reason::Delay)]] {
        let state = &mut held(HOUR);
        state.apply(HOUR, 0, ops);
        let needs_rewind = [3 * SECOND, 3 * SECOND + 1].map(|step| {
            state.advance(HOUR - step);
            state.needs_rewind()
        });
        assert_eq!(needs_rewind, [false, true]);
    }
}

#[test]
fn a_released_owner_can_neither_take_its_key_again_nor_hand_it_over() {
    let state = &mut held(0);
    apply(state, 0, free(1, HOUR));
    assert!(!granted(state, 0, take(1, Mode::Exclusive, false)));
    let (by, span, from) = (claimant(2, Mode::Exclusive), SECOND, owner(1));
    assert_eq!(
        apply(state, 0, Op::TakeOver { by, span, from }),
        Outcome::Absent
    );
}

#[test]
fn a_waiter_that_is_granted_the_key_leaves_the_queue() {
    let state = &mut held(0);
    apply(state, 0, take(2, Mode::Exclusive, true));
    assert!(
        state
            .entries()
            .eq([(Some(owner(1)), SECOND), (Some(owner(2)), PLACE_LEASE)])
    );
    apply(state, 0, free(1, 5));
    assert_eq!(state.entries().next(), Some((None, 5)));
    assert!(granted(state, 6, take(2, Mode::Exclusive, true)) && state.queue.is_empty());
}

#[test]
fn a_repeated_acquire_gets_what_the_first_got_while_an_expired_holder_may_run() {
    let state = &mut held(0);
    let reserved = [(); 2].map(|()| ask(state, 2 * SECOND, 2, mutex(), true));
    // It asks again in time to keep its reservation.
    assert!(reserved.iter().all(
        |reply| matches!(reply, Acquired::Busy { retry_in, .. } if *retry_in == duration(SECOND / 2))
    ));
    apply(state, 2 * SECOND, renew(2, SECOND));
    assert!(granted(state, 2 * SECOND, take(2, Mode::Exclusive, true)));
}

#[test]
fn with_no_grace_an_expired_hold_is_gone_at_once() {
    let state = &mut KeyState::new(0);
    apply(state, 0, take(1, Mode::Exclusive, false));
    assert!(granted(state, SECOND + 1, take(2, Mode::Exclusive, false)));
}

#[test]
fn a_permit_waits_for_the_first_kept_one_to_end_and_a_writer_for_the_last() {
    let state = &mut KeyState::new(GRACE);
    state.apply(0, 0, [take(1, TWO, false), take(2, TWO, false)]);
    state.apply(0, 0, [free(1, SECOND), free(2, HOUR)]);
    for (mode, end) in [(TWO, SECOND), (Mode::Exclusive, HOUR)] {
        let reply = ask(state, 0, 3, Terms::new(mode, POLL), false);
        assert!(matches!(reply, Acquired::Busy { free_in, .. } if free_in == Some(duration(end))));
    }
}

#[test]
fn one_holder_is_forced_out_at_once_or_when_its_lease_ends() {
    let one = ForceUnlock::default().holder(owner(1).to_string());
    for (how, left) in [(one.clone(), SECOND / 4 + 1), (one.immediate(), 0)] {
        let state = &mut held(HOUR);
        let later = HOUR + 3 * SECOND / 4;
        state.advance(later);
        assert_eq!(
            force(state, later, &how, ForceWait::Lease),
            Forced::new(true, duration(left))
        );
    }
}

#[test]
fn a_release_keeps_a_value_only_for_an_exclusive_hold_and_for_some_time() {
    let value = || Arc::<str>::from("7");
    for (mode, keep, expected) in [
        (Mode::Exclusive, SECOND, Reason::Value(value())),
        (Mode::Exclusive, 0, Reason::MinHold),
        (Mode::Shared, SECOND, Reason::MinHold),
    ] {
        let terms = Arc::new(Terms::new(mode, POLL));
        let mut release = Release::new("key".into(), owner(1), terms, duration(keep));
        release.keep_as = KeepAs::Value(value());
        assert_eq!(Op::release(&release), free_as(1, keep, expected));
    }
}

#[test]
fn each_operation_knows_how_long_it_can_last_and_whether_0_1_can_read_it() {
    let (by, span, from) = (claimant(2, Mode::Exclusive), 4, owner(1));
    for (op, reach, is_readable) in [
        (take(1, TWO, false), SECOND, true),
        (take(1, TWO, true), PLACE_LEASE, true),
        (Op::TakeOver { by, span, from }, 4, false),
        (renew(1, 5), 5, true),
        (free_as(1, 6, Reason::Delay), 6, true),
        (free_as(1, 7, Reason::Value("7".into())), 7, false),
        (Op::Rewind, 0, false),
        (Op::Unlock, 0, true),
    ] {
        assert_eq!(
            (op.reach(), text::is_readable_by_0_1(&op)),
            (reach, is_readable),
            "{op:?}"
        );
        assert_eq!(
            text::parse(&line(0, std::slice::from_ref(&op)))
                .unwrap()
                .ops,
            [op]
        );
    }
}

#[test]
fn a_hand_over_keeps_its_note_in_the_text() {
    let mut by = claimant(2, Mode::Exclusive);
    by.note = Some("a note".into());
    let (span, from) = (SECOND, owner(1));
    let ops = [Op::TakeOver { by, span, from }];
    assert_eq!(text::parse(&line(0, &ops)).unwrap().ops, ops);
}

#[test]
fn stamps_can_be_read_back_and_differ_between_clients_that_are_seeded_alike() {
    let stamp = |client| {
        fastrand::seed(1);
        text::Stamp::random(client)
    };
    let stamps = BTreeSet::from_iter((4..64).map(|bit| stamp(1 << bit).0));
    assert_eq!(stamps.len(), 60);
    fastrand::seed(1);
    let least = stamp(fastrand::u64(..));
    for stamp in stamps.into_iter().chain([least.0]) {
        assert!(
            text::parse(&format!("1 0 {stamp} 0\n")).is_some() && stamp != text::Stamp::SNAPSHOT.0
        );
    }
    assert!(text::parse(&format!("1 0 {} 0\n", 1_i64 << 61)).is_none());
}

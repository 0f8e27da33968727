use dlock::Mode::{self, Exclusive, Shared};

use super::*;
use crate::faults::history::{Key, merge};

const KEY: Key = Key(7);
const TWO: Mode = Mode::Counted { permits: 2 };

fn event(at: Nanos, fact: Fact) -> Event {
    let worker = 3;
    let event = Event { at, worker, fact };
    assert_eq!(Event::decode(&event.encode()), event);
    event
}

fn span(key: Key, mode: Mode, fence: u64, since: Nanos, at: Nanos, first: bool) -> Event {
    let held = Fact::Held {
        key,
        mode,
        fence,
        since,
        first,
    };
    event(at, held)
}

fn hold(mode: Mode, fence: u64, since: Nanos, at: Nanos) -> Event {
    span(KEY, mode, fence, since, at, true)
}

fn judge_with(wipes: &Wipes, events: &[Event]) -> Result<Totals, Violation> {
    let mut checker = Checker::new(wipes);
    // Each event comes from a history of its own, so the order here does not matter.
    let histories = events.iter().map(|&event| [event].into_iter());
    merge(histories.collect()).try_for_each(|event| checker.check(event))?;
    Ok(checker.totals)
}

fn judge(events: &[Event]) -> Result<Totals, Violation> {
    judge_with(&Wipes::default(), events)
}

#[test]
fn holds_in_turn_or_of_other_keys_pass_and_each_counts_once() {
    let totals = judge(&[
        hold(Exclusive, 2, 30, 40),
        hold(Exclusive, 1, 10, 20),
        span(KEY, Exclusive, 1, 20, 30, false),
        span(Key(300), Exclusive, 1, 10, 40, true),
    ]);
    assert_eq!(totals.unwrap().grants, 3);
}

#[test]
fn only_readers_may_overlap() {
    for (outer, inner) in [Exclusive, Shared, TWO]
        .into_iter()
        .flat_map(|outer| [Exclusive, Shared, TWO].map(|inner| (outer, inner)))
    {
        let (long, short) = (hold(outer, 2, 10, 50), hold(inner, 1, 20, 20));
        let may_share = outer == inner && outer != Exclusive;
        let expected = (!may_share).then(|| Violation::Overlap(vec![short, long]));
        assert_eq!(judge(&[long, short]).err(), expected);
    }
}

#[test]
fn a_semaphore_fails_exactly_when_too_many_hold_it_at_one_instant() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut failures = 0;
    for _ in 0..2000 {
        let mut draw = |_| {
            let since = rng.u64(1..40);
            since..since + rng.u64(1..12)
        };
        let spans: Vec<_> = (0..7).map(&mut draw).collect();
        let holders = |at| spans.iter().filter(|span| span.contains(&at)).count();
        let too_many = (0..60).any(|at| holders(at) > 2);
        let events: Vec<_> = spans.iter().map(|s| hold(TWO, 1, s.start, s.end)).collect();
        assert_eq!(judge(&events).is_err(), too_many, "{spans:?}");
        failures += usize::from(too_many);
    }
    assert!((200..1800).contains(&failures), "{failures}");
}

#[test]
fn a_writers_fence_must_rise_and_a_readers_must_not_fall() {
    let first = hold(Exclusive, 5, 10, 20);
    for (mode, fence, passes) in [
        (Exclusive, 6, true),
        (Exclusive, 5, false),
        (Exclusive, 4, false),
        (Shared, 5, true),
        (Shared, 4, false),
    ] {
        let next = hold(mode, fence, 30, 40);
        let expected = (!passes).then_some(Violation::Fence([first, next]));
        assert_eq!(judge(&[first, next]).err(), expected);
    }
}

#[test]
fn a_reentry_keeps_its_fence_and_is_no_grant() {
    let (key, outer) = (KEY, 5);
    let reentry = |fence| event(10, Fact::Reentered { key, fence, outer });
    let totals = judge(&[reentry(5)]).unwrap();
    assert_eq!((totals.reentries, totals.grants), (1, 0));
    assert_eq!(judge(&[reentry(6)]), Err(Violation::Reentry(reentry(6))));
}

#[test]
fn a_lapse_is_final() {
    let lapse = |denied| event(10, Fact::Lapsed { key: KEY, denied });
    assert_eq!(judge(&[lapse(false)]).unwrap().lapses, 1);
    assert_eq!(
        judge(&[lapse(true)]),
        Err(Violation::LapseDenied(lapse(true)))
    );
}

#[test]
fn a_wipe_excuses_a_stale_holder_for_a_while_but_never_a_reused_fence() {
    let wipes = Wipes(Mutex::new(vec![100..=200]));
    let stale = |fence, end| {
        [
            hold(Exclusive, fence, 90, end),
            hold(Exclusive, 9, 110, end - 1),
        ]
    };
    assert_eq!(judge_with(&wipes, &stale(1, 150)).unwrap().excused, 2);
    assert!(judge_with(&wipes, &stale(1, 250)).is_err());
    assert!(judge_with(&wipes, &stale(9, 150)).is_err());
    let before = [hold(Exclusive, 1, 10, 50), hold(Exclusive, 2, 40, 150)];
    assert!(judge_with(&wipes, &before).is_err());
}

use dlock::Mode::{self, Exclusive, Shared};

use super::*;
use crate::faults::history::merge;

const KEY: Key = Key(7);
const TWO: Mode = Mode::Counted { permits: 2 };

fn event(at: Nanos, fact: Fact) -> Event {
    let worker = 3;
    let event = Event { at, worker, fact };
    assert_eq!(Event::decode(&event.encode()), event);
    event
}

fn span(key: Key, mode: Mode, fence: u64, since: Nanos, at: Nanos, first: bool) -> Event {
    let span = Span {
        key,
        mode,
        fence,
        since,
        first,
        in_doubt: false,
    };
    event(at, Fact::Held(span))
}

fn in_doubt(fence: u64, since: Nanos, at: Nanos) -> Event {
    let span = Span {
        key: KEY,
        mode: Exclusive,
        fence,
        since,
        first: false,
        in_doubt: true,
    };
    event(at, Fact::Held(span))
}

fn wipe_from_100_to_200() -> Wipes {
    Wipes(vec![100..=200].into())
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
fn a_wipe_excuses_only_a_holder_that_is_in_doubt() {
    let wipes = wipe_from_100_to_200();
    let (old, new) = (hold(Exclusive, 1, 80, 90), hold(Exclusive, 2, 110, 140));
    let paused = in_doubt(1, 90, 150);
    assert_eq!(judge_with(&wipes, &[old, new, paused]).unwrap().doubts, 1);
    assert_eq!(
        judge(&[old, new, paused]),
        Err(Violation::Overlap(vec![new, paused]))
    );

    let running = span(KEY, Exclusive, 1, 90, 150, false);
    assert_eq!(
        judge_with(&wipes, &[old, new, running]),
        Err(Violation::Overlap(vec![new, running]))
    );
}

#[test]
fn a_wipe_excuses_no_fence_and_no_holder_that_comes_back_after_a_rival() {
    let wipes = wipe_from_100_to_200();
    let old = hold(Exclusive, 5, 80, 90);
    let lower = hold(Exclusive, 4, 110, 140);
    assert_eq!(
        judge_with(&wipes, &[old, lower]),
        Err(Violation::Fence([old, lower]))
    );

    let (new, back) = (
        hold(Exclusive, 6, 110, 140),
        span(KEY, Exclusive, 5, 150, 160, false),
    );
    let history = [old, new, in_doubt(5, 90, 150), back];
    assert_eq!(
        judge_with(&wipes, &history),
        Err(Violation::Fence([new, back]))
    );
}

#[test]
fn a_minimum_hold_keeps_its_key_unless_the_store_forgets() {
    let reserved = event(
        20,
        Fact::Reserved {
            key: KEY,
            until: 300,
        },
    );
    let (early, in_time) = (hold(Exclusive, 2, 280, 290), hold(Exclusive, 2, 290, 300));
    assert_eq!(
        judge(&[reserved, early]),
        Err(Violation::EarlyGrant([reserved, early]))
    );
    assert!(judge(&[reserved, in_time]).is_ok());
    assert!(judge_with(&wipe_from_100_to_200(), &[reserved, early]).is_ok());
}

#[test]
fn a_kept_value_is_the_only_one_and_no_body_follows_it() {
    let answer = |value, at| event(at, Fact::Answered { key: KEY, value });
    let (first, expired) = (answer(10, 20), 10 + nanos_kept());
    let history = [
        first,
        answer(10, 30),
        answer(expired, expired),
        answer(10, expired + 1),
    ];
    assert_eq!(judge(&history).unwrap().answers, 4);

    let (other, rerun) = (answer(250, 260), hold(Exclusive, 2, 240, 250));
    assert_eq!(
        judge(&[first, other]),
        Err(Violation::TwoValues([first, other]))
    );
    assert_eq!(
        judge(&[first, rerun]),
        Err(Violation::EarlyGrant([first, rerun]))
    );
    assert!(judge_with(&wipe_from_100_to_200(), &[first, rerun, other]).is_ok());
}

#[test]
fn a_token_works_once() {
    let resumed = |token, at| event(at, Fact::Resumed { key: KEY, token });
    assert_eq!(
        judge(&[resumed(1, 10), resumed(2, 20)]).unwrap().hand_overs,
        2
    );
    let twice = [resumed(1, 10), resumed(1, 20)];
    assert_eq!(judge(&twice), Err(Violation::TokenReused(twice)));
}

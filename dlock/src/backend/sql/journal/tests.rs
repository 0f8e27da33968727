use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::backend::Owner;
use crate::info::{Mode, Process};

const SECOND: Micros = 1_000_000;
const TWO: Mode = Mode::Counted { permits: 2 };

fn owner(id: u8) -> Owner {
    Owner::from_u128(id.into())
}

fn take(id: u8, mode: Mode, wait: bool) -> Op {
    let by = Claimant {
        owner: owner(id),
        mode,
        process: Process {
            host: "a host".into(),
            pid: 7,
        },
        value: (id == 1).then(|| "it's\n\\,é".into()),
    };
    let span = SECOND;
    Op::Take { by, span, wait }
}

fn free(id: u8, keep: Micros) -> Op {
    let owner = owner(id);
    Op::Free { owner, keep }
}

fn line(time: Micros, ops: &[Op]) -> String {
    format!("{VERSION}{time}{}", after_time(Stamp(9), 0, ops))
}

fn granted(state: &mut State, time: Micros, op: Op) -> bool {
    matches!(state.apply(time, 0, vec![op])[0], Outcome::Granted { .. })
}

#[test]
fn the_text_is_pinned() {
    let renew = Op::Renew {
        owner: owner(1),
        span: 2 * SECOND,
    };
    let text = line(10, &[take(1, TWO, false), take(2, TWO, true)])
        + &line(20, &[free(2, 5), renew, take(3, Mode::Exclusive, true)]);
    let snapshot = Journal::replay(&text).unwrap().compaction().snapshot;
    let short = |text: &str| text.replace(&"0".repeat(31), "#");
    assert_eq!(
        short(&text),
        "1 10 9 0,try 1000000 #1 2 7 a%20host it%27s%0A%5C%2C%C3%A9,wait 1000000 #2 2 7 a%20host\n\
         1 20 9 0,free 5 #2,renew 2000000 #1,wait 1000000 #3 x 7 a%20host\n"
    );
    assert_eq!(
        short(&snapshot),
        "1 20 0 11,held 11 10 2000020 #1 2 7 a%20host it%27s%0A%5C%2C%C3%A9,\
         kept 11 10 25 #2 2 7 a%20host,queued 3000020 #3 x\n"
    );
}

#[test]
fn foreign_text_is_not_replayed() {
    for text in [
        "",
        "2 1 1 1\n",
        "1 1 1 1",
        "1 1 1 1 1\n",
        "1 -1 1 1\n",
        "1 1 1 9223372036854775807\n",
        "1 1 1 1,steal\n",
        "1 1 1 1,free 0\n",
        "1 1 1 1\n\n",
    ] {
        assert!(Journal::replay(text).is_none(), "{text:?}");
    }
}

#[test]
fn a_waiting_writer_holds_back_readers_until_its_place_expires() {
    let state = &mut State::default();
    assert!(granted(state, 0, take(1, Mode::Shared, true)));
    assert!(!granted(state, 1, take(2, Mode::Exclusive, true)));
    assert!(!granted(state, 2, take(3, Mode::Shared, false)));
    assert!(!granted(
        state,
        1 + PLACE_LEASE,
        take(3, Mode::Shared, false)
    ));
    assert!(granted(
        state,
        2 + PLACE_LEASE,
        take(3, Mode::Shared, false)
    ));
}

#[test]
fn a_late_repeat_of_an_acquire_does_not_shorten_the_lease() {
    let state = &mut State::default();
    assert!(granted(state, SECOND, take(1, Mode::Exclusive, false)));
    assert!(granted(state, 0, take(1, Mode::Exclusive, false)));
    assert!(!granted(state, 2 * SECOND, take(2, Mode::Exclusive, false)));
}

#[test]
fn each_hold_expires_at_the_end_that_it_was_last_given() {
    let state = &mut State::default();
    let readers = (1..=4).map(|id| take(id, Mode::Shared, false));
    state.apply(0, 0, readers.collect());
    let renew = Op::Renew {
        owner: owner(3),
        span: 2 * SECOND,
    };
    state.apply(0, 0, vec![free(1, 5), renew, free(4, 3 * SECOND)]);
    for (end, left) in [(5, 4), (SECOND, 3), (2 * SECOND, 2), (3 * SECOND, 1)] {
        state.advance(end);
        assert_eq!(state.holds.len(), left);
        state.advance(end + 1);
        assert_eq!(state.holds.len(), left - 1);
    }
}

fn any_op() -> impl Strategy<Value = Op> {
    (0..9u8, 0..8u8).prop_map(|(id, verb)| match verb {
        0..4 => {
            let mode = [Mode::Exclusive, Mode::Shared, TWO][usize::from(id % 3)];
            take(id, mode, verb < 2)
        }
        4 | 5 => free(id, 0),
        6 => free(id, SECOND),
        _ => Op::Renew {
            owner: owner(id),
            span: SECOND,
        },
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_keeps_the_promises_and_survives_compaction(
        steps in prop::collection::vec((-SECOND / 4..SECOND / 2, any_op()), 1..60),
    ) {
        let (mut whole, mut compacted) = (String::new(), String::new());
        let (mut time, mut last_fence, mut horizon) = (100 * SECOND, 0, 0);
        for (step, op) in steps {
            time += step;
            horizon = horizon.max(time + op.reach());
            let line = line(time, std::slice::from_ref(&op));
            whole += &line;
            compacted += &line;
            let journal = Journal::replay(&whole).unwrap();
            let twin = Journal::replay(&compacted).unwrap();
            compacted = twin.compaction().snapshot;
            prop_assert_eq!(&journal.compaction().snapshot, &compacted);
            prop_assert_eq!(&journal.outcomes, &twin.outcomes);

            if let Outcome::Granted { fence } = journal.outcomes[0] {
                prop_assert!(fence > last_fence);
                last_fence = journal.state.fence;
            }
            prop_assert!(journal.state.entries().all(|(_, until)| (time..=horizon).contains(&until)));
            let modes: Vec<_> = journal.state.holds.values().map(|hold| hold.by.mode).collect();
            prop_assert!(
                modes.len() < 2 || modes == [TWO; 2] || modes.iter().all(|&m| m == Mode::Shared)
            );
        }
    }
}

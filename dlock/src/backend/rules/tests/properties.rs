//! What holds for any history, and for any text. `PROPTEST_CASES` makes the runs longer.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::ops::*;
use super::version_0_1;
use crate::backend::ForceUnlock;
use crate::backend::rules::op::{Claimant, Reason, Stage};
use crate::backend::rules::text::{self, is_readable_by_0_1};
use crate::backend::rules::{ForceWait, KeyState, Micros, Op, Outcome};
use crate::info::Mode;

/// An owner's terms never change, so they follow from its id.
fn claimant_of(id: u8) -> Claimant {
    let three = Mode::Counted { permits: 3 };
    let modes = [Mode::Exclusive, Mode::Shared, TWO];
    let mode = if id == 12 {
        three
    } else {
        modes[usize::from(id % 3)]
    };
    Claimant {
        note: (id > 6).then(|| format!("note, '{id}'").into()),
        lease: (id > 9).then_some(SECOND),
        ..claimant(id, mode)
    }
}

fn any_op() -> impl Strategy<Value = Op> {
    (1..=12u8, 0..40u8, 1..=3u8).prop_map(|(id, verb, other)| match verb {
        0..18 => Op::Take {
            by: claimant_of(id),
            span: SECOND,
            wait: verb < 9,
            once: id == 3,
        },
        18..24 => free(id, 0),
        24..26 => free(id, SECOND),
        26..28 => free_as(id, SECOND, Reason::Delay),
        28 => free_as(id, GRACE, Reason::Grace),
        29 => free_as(3 * other, SECOND, Reason::Value("a \"value\"".into())),
        30 => Op::TakeOver {
            by: claimant_of(3 * other),
            span: SECOND,
            from: owner(id),
        },
        31 => Op::Remove(owner(id)),
        32 => Op::Unlock,
        33 => Op::Rewind,
        _ => renew(id, SECOND),
    })
}

/// Records, each with the time since the one before. The clock also jumps, both ways.
fn any_history() -> impl Strategy<Value = Vec<(Micros, Vec<Op>)>> {
    let step = prop_oneof![12 => -SECOND / 4..SECOND / 2, 1 => -10 * SECOND..10 * SECOND];
    let record = (any_op(), any_op()).prop_map(|(first, second)| {
        let owner_of = |op: &Op| match op {
            Op::Take { by, .. } => Some(by.owner),
            Op::Free { owner, .. } => Some(*owner),
            _ => None,
        };
        match (&first, owner_of(&first), owner_of(&second)) {
            (Op::Free { .. }, Some(one), Some(other)) if one != other => vec![first, second],
            _ => vec![first],
        }
    });
    prop::collection::vec((step, record), 1..60)
}

fn replay(journal: &str) -> Option<(KeyState, Vec<Outcome>)> {
    let (mut state, mut outcomes) = (KeyState::new(GRACE), Vec::new());
    for line in journal.split_inclusive('\n') {
        let record = text::parse(line)?;
        outcomes = state.apply(record.time, record.floor, record.ops);
    }
    Some((state, outcomes))
}

fn assert_agrees(mut old: version_0_1::State, new: &KeyState, outcomes: &[Outcome]) {
    // It does this before it looks at a record of someone else's.
    old.advance(old.time);
    let old_holds = old.holds.iter();
    let old_holds = old_holds.map(|(owner, it)| (owner.clone(), it.fence, it.until, it.kept));
    let holds = new.holds.iter();
    let holds = holds.map(|it| (it.by.owner.to_string(), it.fence, it.until, it.is_kept()));
    assert_eq!(Vec::from_iter(old_holds), Vec::from_iter(holds));
    let old_queue = old.queue.iter().map(|place| (place.0.clone(), place.2));
    let queue = new.queue.iter().map(|it| (it.owner.to_string(), it.until));
    assert_eq!(Vec::from_iter(old_queue), Vec::from_iter(queue));
    assert_eq!(old.fence, new.fence);
    for outcome in outcomes {
        if let Outcome::Granted { fence } = outcome {
            assert!(old.granted.contains(fence));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_keeps_the_promises_and_survives_a_snapshot(history in any_history()) {
        let (mut state, mut snapshot) = (KeyState::new(GRACE), String::new());
        let (mut time, mut last_fence, mut horizon) = (1000 * SECOND, 0, 0);
        for (step, ops) in history {
            time += step;
            horizon = ops.iter().map(|op| time + op.reach()).fold(horizon, Ord::max);
            let line = line(time, &ops);
            prop_assert!(line.is_ascii() && !line.contains(['\'', '"', '\\']));
            prop_assert_eq!(&text::parse(&line).unwrap().ops, &ops);

            let outcomes = state.apply(time, 0, ops);
            let (twin, twin_outcomes) = replay(&(snapshot + &line)).unwrap();
            snapshot = snapshot_of(&twin);
            prop_assert_eq!(&snapshot_of(&state), &snapshot);
            prop_assert_eq!(&outcomes, &twin_outcomes);

            for outcome in outcomes {
                if let Outcome::Granted { fence } = outcome {
                    prop_assert!(fence > last_fence);
                    last_fence = state.fence;
                }
            }
            prop_assert!(state.holds.iter().all(|hold| (time..=horizon).contains(&hold.until)));
            let modes: Vec<_> = state.holds.iter().map(|hold| hold.by.mode).collect();
            prop_assert!(
                modes.len() < 2 || modes == [TWO; 2] || modes.iter().all(|&m| m == Mode::Shared)
            );
        }
    }

    /// Either version may compact the journal at any point.
    #[test]
    fn version_0_1_reads_the_same_state_or_none_at_all(
        history in any_history(),
        compactors in prop::collection::vec(0..6, 60),
    ) {
        let (mut journal, mut time, mut is_readable) = (String::new(), 1000 * SECOND, true);
        for ((step, ops), compactor) in history.into_iter().zip(compactors) {
            time += step;
            journal += &line(time, &ops);
            is_readable &= ops.iter().all(is_readable_by_0_1);
            let (state, outcomes) = replay(&journal).unwrap();
            let old = version_0_1::State::replay(&journal);
            prop_assert_eq!(old.is_some(), is_readable);
            prop_assert!(old.is_none() || state.kept_value().is_none());
            if let Some(old) = &old {
                assert_agrees(old.clone(), &state, &outcomes);
            }
            match old {
                Some(old) if compactor == 0 => journal = old.snapshot(),
                Some(_) if compactor > 1 => {}
                None if compactor > 3 => {}
                _ => (journal, is_readable) = (snapshot_of(&state), state.kept_value().is_none()),
            }
        }
    }

    #[test]
    fn damaged_text_is_refused_or_gives_a_state_that_can_be_stored(
        history in any_history(),
        damage in prop::collection::vec(
            (any::<prop::sample::Index>(), 0..40usize, "[0-9]{0,19}|[ ,:%\n0-9a-fxsé]{0,3}"),
            1..4,
        ),
    ) {
        let (mut journal, mut time) = (String::new(), 1000 * SECOND);
        for (index, (step, ops)) in history.iter().take(8).enumerate() {
            time += step;
            journal += &line(time, ops);
            if index == 5 {
                journal = snapshot_of(&replay(&journal).unwrap().0);
            }
        }
        let mut bytes = journal.into_bytes();
        for (at, cut, patch) in damage {
            let start = at.index(bytes.len() + 1);
            let end = bytes.len().min(start + cut.saturating_sub(30));
            bytes.splice(start..end, patch.into_bytes());
        }
        if let Some((mut state, _)) = replay(&String::from_utf8_lossy(&bytes)) {
            state.describe("key", time);
            let ops = state.force(&ForceUnlock::default(), ForceWait::Lease);
            let outcomes = state.apply(time, 0, ops);
            state.forced(&outcomes);
            prop_assert!(state.holds.iter().all(|hold| hold.stage != Stage::Live));
            prop_assert!(snapshot_of(&state).is_ascii());
        }
    }
}

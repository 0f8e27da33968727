//! Who in a queue holds the key, and whom the others wait for.

use std::sync::Arc;

use super::Result;
use super::entry::{Entry, EntryId};
use crate::backend::StoreError;
use crate::{HoldState, Mode};

/// The entries at the front that share one mode, as many as it has room for.
pub(super) fn holders(queue: &[Entry]) -> &[Entry] {
    let mode = queue.first().map_or(Mode::Exclusive, |first| first.mode);
    let admitted = (queue.iter().take(room(mode))).take_while(|entry| entry.mode == mode);
    &queue[..admitted.count()]
}

/// Entries of which one must leave before `own` can hold. There are none if it holds now.
///
/// They are the nearest, so that one release wakes one waiter.
pub(super) fn blockers(queue: &[Entry], own: &EntryId, mode: Mode) -> Result<Vec<EntryId>> {
    // The first semaphore entry sets the number. A later one that disagrees is about to be withdrawn.
    let mut modes = queue.iter().map(|entry| entry.mode);
    if let (Mode::Counted { permits }, Some(Mode::Counted { permits: held })) = (
        mode,
        modes.find(|mode| matches!(mode, Mode::Counted { .. })),
    ) && permits != held
    {
        let message = format!("it is held with {held} permits, not {permits}");
        return Err(StoreError::config(message));
    }
    // dlock gives the same rank only to sharers. An exclusive entry that ties is foreign, and goes first.
    let wins_tie = |entry: &Entry| entry.mode == Mode::Exclusive && entry.id.rank == own.rank;
    let is_ahead = |entry: &&Entry| entry.id != *own && (entry.id < *own || wins_tie(entry));
    let nearest_first = || queue.iter().rev().filter(is_ahead);

    if let Some(other) = nearest_first().find(|entry| mode == Mode::Exclusive || entry.mode != mode)
    {
        return Ok(vec![other.id.clone()]);
    }
    if nearest_first().count() < room(mode) {
        return Ok(Vec::new());
    }
    let sharers = nearest_first().take(room(mode));
    Ok(sharers.map(|entry| entry.id.clone()).collect())
}

/// The result that the key's last holder left, if it is still kept.
pub(super) fn kept_value(queue: &[Entry]) -> Option<Arc<str>> {
    let done = queue.iter().find(|entry| entry.state == HoldState::Done)?;
    done.record.as_ref()?.value.clone()
}

/// How many entries of `mode` can hold a key together.
pub(super) fn room(mode: Mode) -> usize {
    match mode {
        Mode::Exclusive => 1,
        Mode::Shared => usize::MAX,
        Mode::Counted { permits } => permits as usize,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::names::tests::seeded;
    use super::*;

    fn entry(rank: i64, name: &str, mode: Mode) -> Entry {
        let name = name.into();
        Entry {
            id: EntryId { rank, name },
            mode,
            ..Entry::default()
        }
    }

    fn queues() -> impl Strategy<Value = Vec<Entry>> {
        let modes = vec![Mode::Exclusive, Mode::Shared, Mode::Counted { permits: 2 }];
        prop::collection::vec(prop::sample::select(modes), 1..8).prop_map(|modes| {
            let ranked = (0..).zip(modes);
            ranked.map(|(rank, mode)| entry(rank, "", mode)).collect()
        })
    }

    fn blocking(queue: &[Entry], entry: &Entry) -> Vec<EntryId> {
        blockers(queue, &entry.id, entry.mode).unwrap()
    }

    #[test]
    fn a_stranger_with_the_same_rank_goes_first() {
        let queue = ["own", "stranger"].map(|name| entry(1, name, Mode::Exclusive));
        assert_eq!(blocking(&queue, &queue[0]), [queue[1].id.clone()]);
    }

    #[test]
    fn permits_must_agree_with_the_first_semaphore_entry_even_if_it_waits() {
        let [two, three] = [2, 3].map(|permits| Mode::Counted { permits });
        let modes = [Mode::Exclusive, two, three, two];
        let queue: Vec<_> = (0..)
            .zip(modes)
            .map(|(rank, mode)| entry(rank, "", mode))
            .collect();
        let agrees = |entry: &Entry| blockers(&queue, &entry.id, entry.mode).is_ok();
        assert!(queue.iter().map(agrees).eq([true, true, false, true]));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn exactly_the_holders_are_unblocked(queue in queues()) {
            for (position, entry) in queue.iter().enumerate() {
                let holds = position < holders(&queue).len();
                prop_assert_eq!(blocking(&queue, entry).is_empty(), holds);
            }
        }

        #[test]
        fn no_waiter_is_admitted_while_its_blockers_stay(queue in queues()) {
            for waiter in &queue[holders(&queue).len()..] {
                let watched = blocking(&queue, waiter);
                let mut rest = queue.clone();
                rest.retain(|entry| entry.id == waiter.id || watched.contains(&entry.id));
                prop_assert!(!blocking(&rest, waiter).is_empty());
            }
        }
    }
}

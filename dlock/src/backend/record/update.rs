//! Applies operations to one record: read it, apply the rules, and swap it, until no other write comes
//! in between.

use super::observation::Observation;
use super::records::Records;
use super::store::{Cleanup, FLOOR_KEY, RecordStore};
use crate::backend::StoreError;
use crate::backend::rules::{KeyState, Micros, Op, Outcome, PLACE_LEASE};
use crate::clock::Moment;

/// How often a waiter writes to keep its place.
const REFRESH: Micros = PLACE_LEASE / 3;

/// After each lost race a writer pauses for up to one more round trip, but for no more than this many.
const MAX_PAUSE: u32 = 8;

/// A key after some operations, and what came of each.
pub struct Updated {
    pub state: KeyState,
    pub outcomes: Vec<Outcome>,
}

/// How much depends on a write.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// No reply would differ without it.
    Needless,
    /// It only keeps a waiter's place, and gives way to all else.
    Waiting,
    Needed,
    /// It extends a lease, so it is tried again without a pause.
    Renewing,
}

impl<S: RecordStore> Records<S> {
    /// Applies the operations that `plan` makes for the key's present state.
    pub async fn update(
        &self,
        key: &str,
        plan: impl Fn(&KeyState) -> Vec<Op>,
    ) -> Result<Updated, StoreError> {
        // A write checks what it was based on, so it can start from memory. No other answer can.
        let (mut seen, mut is_fresh) = (self.last_seen(key), false);
        let (mut races_lost, mut is_remembered) = (0, true);
        loop {
            let now = Moment::now();
            let before = seen.as_ref().map(|seen| seen.state_at(now));
            let mut before = before.unwrap_or_default();
            if self.cleanup == Cleanup::Never {
                before.fence = before.fence.max(self.store.least_fence());
            }
            let ops = plan(&before);
            let (mut updated, mut urgency) = apply(&before, &ops);
            // A waiter's write could make a renewal fail.
            let is_fragile =
                |seen: &Observation| seen.has_foreign_holder() || seen.has_overdue_renewal(now);
            let gives_way = races_lost > 1 || seen.as_deref().is_some_and(is_fragile);
            if urgency == Urgency::Waiting && gives_way {
                urgency = Urgency::Needless;
            }
            if urgency == Urgency::Needless && is_fresh {
                return Ok(updated);
            }

            if urgency != Urgency::Needless {
                let is_floored = self.cleanup == Cleanup::Never
                    || seen.as_ref().is_some_and(|seen| seen.is_floored);
                let written = match seen.as_deref() {
                    seen if is_floored => self.swap(key, seen, updated.state.clone()).await?,
                    Some(seen) => {
                        // The key's deleted records went before this one was made, so the floor covers them.
                        let floor = self.read(FLOOR_KEY).await?;
                        before.fence = before.fence.max(floor.map_or(0, |it| it.state.fence));
                        (updated, _) = apply(&before, &ops);
                        self.swap(key, Some(seen), updated.state.clone()).await?
                    }
                    None => {
                        let floor = self.last_seen(FLOOR_KEY);
                        before.fence = floor.as_ref().map_or(0, |floor| floor.state.fence);
                        (updated, _) = apply(&before, &ops);
                        let state = updated.state.clone();
                        self.create_above(key, floor.as_deref(), state).await?
                    }
                };
                if written.is_some() {
                    return Ok(updated);
                }
                races_lost += u32::from(!is_remembered);
                if !is_remembered && urgency < Urgency::Renewing {
                    let longest = (Moment::now() - now) * races_lost.min(MAX_PAUSE);
                    tokio::time::sleep(longest.mul_f64(fastrand::f64())).await;
                }
                if let Some(peeked) = self.peek(key).await? {
                    (seen, is_fresh, is_remembered) = (Some(peeked), false, false);
                    continue;
                }
            }
            (seen, is_fresh, is_remembered) = (self.read(key).await?, true, false);
        }
    }
}

fn apply(before: &KeyState, ops: &[Op]) -> (Updated, Urgency) {
    let mut state = before.clone();
    // An observer keeps its deadline for a hold whose end has not moved. A minimum hold can reach past
    // the new lease, so the end of a hold that is promised more time is always moved by a tick.
    let nudges = ops.iter().filter_map(|op| match *op {
        Op::Renew { owner, span } if span > 0 => {
            let span = before.holds.get(owner)?.until - before.time + 1;
            Some(Op::Renew { owner, span })
        }
        _ => None,
    });
    state.apply_above(before.time, 0, nudges);
    let outcomes = state.apply_above(before.time, 0, ops.iter().cloned());
    let urgencies = ops.iter().zip(&outcomes);
    let urgencies = urgencies.map(|(op, outcome)| urgency(before, op, outcome));
    let urgency = urgencies.max().unwrap_or(Urgency::Needless);
    (Updated { state, outcomes }, urgency)
}

fn urgency(before: &KeyState, op: &Op, outcome: &Outcome) -> Urgency {
    let place = |owner| before.position(owner).map(|index| before.queue[index]);
    match (op, outcome) {
        (Op::Renew { span: 1.., .. }, Outcome::Applied) => Urgency::Renewing,
        (Op::Renew { .. }, _) => Urgency::Needless,
        (Op::Take { by, wait: true, .. }, Outcome::Refused) => match place(by.owner) {
            Some(place) if place.until - before.time > PLACE_LEASE - REFRESH => Urgency::Needless,
            _ => Urgency::Waiting,
        },
        (Op::Take { by, .. }, Outcome::Value(_)) if place(by.owner).is_some() => Urgency::Needed,
        (Op::Free { owner, .. }, _) if place(*owner).is_some() => Urgency::Needed,
        (_, Outcome::Granted { .. } | Outcome::Applied) => Urgency::Needed,
        _ if outcome.evicted().is_empty() => Urgency::Needless,
        _ => Urgency::Needed,
    }
}

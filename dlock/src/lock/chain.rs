//! The holds of the call chain that is running on this thread.
//!
//! A scope puts its guard here only while it polls its body. So re-entry follows the nesting of futures,
//! and two futures that merely share a task or a thread see nothing of each other.

use std::cell::RefCell;
use std::sync::Arc;

use tokio::task;

use super::holds::Holds;
use super::key_hold::KeyHold;
use crate::registry::Registry;

struct Frame {
    holds: Holds,
    /// A poll can run other tasks, through `LocalSet` or `block_on`. They are not part of the chain.
    task: Option<task::Id>,
}

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

/// Runs `work` with `holds` as part of the call chain.
#[inline]
pub(super) fn enter<T>(holds: &mut Holds, work: impl FnOnce() -> T) -> T {
    struct Exit<'a>(&'a mut Holds);

    impl Drop for Exit<'_> {
        #[inline]
        fn drop(&mut self) {
            if let Some(frame) = FRAMES.with_borrow_mut(Vec::pop) {
                *self.0 = frame.holds;
            }
        }
    }

    let task = task::try_id();
    // This fails only while the thread is exiting, when there is no chain to join.
    let entered = FRAMES.try_with(|frames| {
        let holds = holds.take();
        frames.borrow_mut().push(Frame { holds, task });
    });
    let _exit = entered.ok().map(|()| Exit(holds));
    work()
}

/// Looks at the holds of the call chain, innermost first.
#[inline]
pub(super) fn inspect<T: Default>(look: impl FnOnce(&mut dyn Iterator<Item = &Holds>) -> T) -> T {
    let found = FRAMES.try_with(|frames| {
        let frames = frames.borrow();
        let Some(task) = frames.last().map(|_| task::try_id()) else {
            return T::default();
        };
        let own = frames.iter().rev().take_while(|frame| frame.task == task);
        look(&mut own.map(|frame| &frame.holds))
    });
    found.unwrap_or_default()
}

/// The hold that a lock of `key` through `registry` would re-enter.
#[inline]
pub(super) fn find(registry: &Registry, key: &str) -> Option<Arc<KeyHold>> {
    inspect(|chain| {
        let holds = chain.filter_map(|holds| holds.get(key));
        let mut holds = holds.filter(|hold| hold.claim().registry.is(registry));
        let innermost = holds.next()?;
        Some(holds.fold(innermost, deeper).clone())
    })
}

/// The call chain's deepest re-entry into `hold`, or else `hold` itself.
pub(super) fn deepest(hold: &Arc<KeyHold>) -> Arc<KeyHold> {
    let found = inspect(|chain| {
        let mut deepest = hold;
        for other in chain.filter_map(|holds| holds.get(&hold.status().key)) {
            deepest = deeper(deepest, other);
        }
        Some(deepest.clone())
    });
    found.unwrap_or_else(|| hold.clone())
}

/// A scope of an outer guard can be nested in a re-entry, which has that guard's turn.
#[inline]
fn deeper<'a>(hold: &'a Arc<KeyHold>, other: &'a Arc<KeyHold>) -> &'a Arc<KeyHold> {
    if other.descends_from(hold) {
        other
    } else {
        hold
    }
}

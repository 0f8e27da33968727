//! A seeded sequence of requests on one key.

use std::fmt;

use fastrand::Rng;

use crate::backend::Profile;
use crate::info::Mode;

const ACTORS: usize = 8;
const STEPS: usize = 30;

/// A way in which a store departs from the rules on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// It refuses a minimum hold.
    NoMinHold,
    /// It refuses semaphores.
    NoSemaphores,
    /// It tells a refused caller when a kept value will end.
    TellsEndOfValues,
    /// A waiter is given the key as soon as it is its turn, before it asks again.
    GrantsToWaiters,
}

/// One owner, and what it asks for.
#[derive(Clone, Copy, Debug)]
pub struct Actor {
    pub mode: Mode,
    pub waits: bool,
    pub renews: bool,
    pub has_min_hold: bool,
    pub once: bool,
    /// The actor whose hold it takes over.
    pub replaces: Option<usize>,
}

/// The numbers are those of actors.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Acquire(usize),
    Renew(usize),
    Release(usize, Keep),
    ForceAll,
    ForceHolder(usize),
    ForgetValue,
    ReadValue,
    Inspect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Nothing,
    MinHold,
    Delay,
    Value,
}

#[derive(Clone)]
pub struct Script {
    pub actors: Vec<Actor>,
    pub steps: Vec<Step>,
}

impl Script {
    pub fn random(seed: u64, differences: &[Difference], profile: Profile) -> Self {
        let mut rng = Rng::with_seed(seed);
        let [mutex, two, three] = [1, 2, 3].map(|permits| match permits {
            1 => Mode::Exclusive,
            _ => Mode::Counted { permits },
        });
        // Each script dwells on a few modes, so that its actors meet.
        let modes: &[Mode] = match seed % 5 {
            0 => &[mutex],
            1 => &[mutex, Mode::Shared, Mode::Shared],
            _ if differences.contains(&Difference::NoSemaphores) => &[mutex, mutex, Mode::Shared],
            2 => &[two],
            3 => &[mutex, two, two, Mode::Shared],
            _ => &[mutex, two, three],
        };
        let mut actors = Vec::<Actor>::new();
        for index in 0..ACTORS {
            let mode = modes[rng.usize(..modes.len())];
            let earlier = index.checked_sub(1).filter(|&it| actors[it].mode == mutex);
            let takes_over = rng.u8(..5) == 0 && mode == mutex && profile.hands_over;
            let replaces = earlier.filter(|_| takes_over);
            let is_plain = replaces.is_none();
            actors.push(Actor {
                mode,
                waits: rng.u8(..3) > 0 && is_plain,
                renews: rng.u8(..4) > 0,
                has_min_hold: rng.u8(..5) == 0 && !differences.contains(&Difference::NoMinHold),
                once: rng.bool() && is_plain && mode == mutex && profile.keeps_values,
                replaces,
            });
        }
        let steps = (0..STEPS).map(|step| {
            // The script moves through its actors, since one that has released is finished.
            let actor = (step * (ACTORS - 3) / STEPS + rng.usize(..4)).min(ACTORS - 1);
            let Actor {
                has_min_hold, once, ..
            } = actors[actor];
            match rng.u8(..40) {
                0..17 => Step::Acquire(actor),
                17..21 => Step::Renew(actor),
                21..25 if once => Step::Release(actor, Keep::Value),
                21..25 if has_min_hold => Step::Release(actor, Keep::MinHold),
                25 | 26 => Step::Release(actor, Keep::Delay),
                21..32 => Step::Release(actor, Keep::Nothing),
                32 => Step::ForceAll,
                33 => Step::ForceHolder(actor),
                34 if profile.keeps_values => Step::ForgetValue,
                35 if profile.keeps_values => Step::ReadValue,
                _ => Step::Inspect,
            }
        });
        let steps = steps.collect();
        Self { actors, steps }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| match step {
            Step::Acquire(actor) => writeln!(f, "  {step:?} {:?}", self.actors[*actor]),
            _ => writeln!(f, "  {step:?}"),
        })
    }
}

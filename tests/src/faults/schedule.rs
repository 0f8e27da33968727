//! When faults strike, whom, and for how long. All of it follows from the seed.

use std::iter;
use std::time::Duration;

use fastrand::Rng;

use super::LEASE;

/// One fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blow<F> {
    /// The quiet time before it.
    pub after: Duration,
    pub fault: F,
    /// Picks the victim, modulo the number of candidates.
    pub target: usize,
    pub length: Duration,
}

/// An endless series in which every fault comes once before any comes again. Quiet times average `gap`.
pub fn blows<F: Copy>(faults: &[F], gap: Duration, mut rng: Rng) -> impl Iterator<Item = Blow<F>> {
    let mut deck = Vec::new();
    let mut gaps = iter::once(LEASE / 2).chain(iter::repeat(gap));
    iter::from_fn(move || {
        if deck.is_empty() {
            deck.extend_from_slice(faults);
            rng.shuffle(&mut deck);
        }
        // Half are short enough for a hold to survive, and half outlast a lease.
        let leases = match rng.bool() {
            true => 0.02 + 0.5 * rng.f64(),
            false => 0.9 + 0.9 * rng.f64(),
        };
        Some(Blow {
            after: gaps.next()?.mul_f64(0.25 + 1.5 * rng.f64()),
            fault: deck.pop()?,
            target: rng.u16(..).into(),
            length: Duration::from_millis(LEASE.mul_f64(leases).as_millis() as u64),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_the_schedule_and_every_fault_gets_its_turn() {
        let draw = |seed| Vec::from_iter(blows(&[1, 2, 3], LEASE, Rng::with_seed(seed)).take(9));
        assert_eq!(draw(1), draw(1));
        assert_ne!(draw(1), draw(2));
        for round in draw(1).chunks(3) {
            let mut faults: Vec<_> = round.iter().map(|blow| blow.fault).collect();
            faults.sort_unstable();
            assert_eq!(faults, [1, 2, 3]);
        }
    }
}

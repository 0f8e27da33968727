//! Holds a row's figures against its targets.

use protocol::Library;

use crate::results::{Check, Figures, Outcome};
use crate::rows::{Comparison, DLOCK};

/// Each is asked of dlock both through the macro and through guards.
#[derive(Clone, Copy)]
pub enum Target {
    /// At least this many times the fastest peer's rate.
    Speed(f64),
    /// Every process gets at least this part of an equal share.
    FairShare(f64),
    /// At most this part of the fastest peer's.
    LongestWait(f64),
    /// At most this part of the fastest peer's.
    P99Wait(f64),
    /// At least this part of one process's rate under `tokio::sync::Mutex`.
    OfLocalMutex(f64),
}

/// Fills in the fastest peer and the checks. With a contender missing, nothing is checked.
pub fn judge(comparison: &Comparison, outcome: &mut Outcome) {
    let figures = &outcome.figures;
    let peers = figures
        .iter()
        .filter(|figures| comparison.peers.contains(&figures.library));
    let Some(peer) = peers.max_by(|a, b| a.rate.total_cmp(&b.rate)) else {
        return;
    };
    outcome.fastest_peer = Some(peer.library);
    if figures.len() < comparison.contenders().count() {
        return;
    }

    let ours = figures
        .iter()
        .filter(|figures| DLOCK.contains(&figures.library));
    let least = |field: fn(&Figures) -> f64| ours.clone().map(field).fold(f64::INFINITY, f64::min);
    let most = |field: fn(&Figures) -> f64| ours.clone().map(field).fold(0.0, f64::max);
    let local = figures
        .iter()
        .find(|figures| figures.library == Library::Local);
    let check = |target: &Target| match *target {
        Target::Speed(times) => Check::at_least(
            least(|ours| ours.rate) / peer.rate,
            times,
            "times the fastest peer's rate",
        ),
        Target::FairShare(part) => Check::at_least(
            least(|ours| ours.least_share),
            part,
            "of an equal share for each process",
        ),
        Target::LongestWait(part) => Check::at_most(
            most(|ours| ours.longest_wait) / peer.longest_wait,
            part,
            "of its longest wait",
        ),
        Target::P99Wait(part) => Check::at_most(
            most(|ours| ours.p99_wait) / peer.p99_wait,
            part,
            "of its p99 wait",
        ),
        Target::OfLocalMutex(part) => {
            let ceiling = local.map_or(f64::INFINITY, |local| local.rate);
            Check::at_least(
                least(|ours| ours.rate) / ceiling,
                part,
                "of the rate under a local mutex",
            )
        }
    };
    outcome.checks = comparison.targets.iter().map(check).collect();
}

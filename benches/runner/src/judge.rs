//! Holds a row's figures against its targets.

use crate::comparison::{Comparison, DLOCK, Target};
use crate::figures::Figures;
use crate::outcome::{Check, Outcome};

/// Fills in the fastest peer and the checks, as far as those who finished allow.
pub fn judge(comparison: &Comparison, outcome: &mut Outcome) {
    let peers = outcome.finalists(comparison.peers);
    outcome.fastest_peer = peers
        .max_by(|a, b| a.speed().total_cmp(&b.speed()))
        .cloned();
    if let (Some(peer), Some(_)) = (&outcome.fastest_peer, outcome.dlock()) {
        outcome.checks = checks(comparison, outcome, peer);
    }
}

fn checks(comparison: &Comparison, outcome: &Outcome, peer: &Figures) -> Vec<Check> {
    let ours = outcome.finalists(&DLOCK);
    let least = |field: fn(&Figures) -> f64| ours.clone().map(field).fold(f64::NAN, f64::min);
    let most = |field: fn(&Figures) -> f64| ours.clone().map(field).fold(f64::NAN, f64::max);
    let of_peer = |field: fn(&Figures) -> f64| part(most(field), field(peer));
    let (rate, peer_rate) = (least(|ours| ours.usual.rate), peer.usual.rate);
    let beside = outcome.finalists(comparison.beside.as_slice()).next();
    let ceiling = beside.map_or(f64::NAN, |beside| beside.usual.rate);

    let check = |target: &Target| {
        let value = match target {
            Target::AddedTime(_) => of_peer(|it| it.added.map_or(f64::NAN, |added| added.time)),
            Target::AddedCpu(_) => of_peer(|it| it.added.map_or(f64::NAN, |added| added.cpu)),
            Target::P99 => of_peer(|it| it.usual.p99),
            Target::Speed(_) => rate / peer_rate,
            Target::ClientCpu => of_peer(|it| it.usual.client_cpu),
            Target::Idle(_) => part(1.0 / rate - 1.0 / ceiling, 1.0 / peer_rate - 1.0 / ceiling),
            Target::OfLocal(_) => rate / ceiling,
            Target::GapClosed(_) => part(rate - peer_rate, ceiling - peer_rate),
            Target::FairShare(_) => least(|it| it.usual.least_share),
            Target::LongestWait(_) => of_peer(|it| it.usual.longest),
        };
        match target.bound() {
            Bound::AtLeast(bound) => Check::at_least(value, bound, target.unit()),
            Bound::AtMost(bound) => Check::at_most(value, bound, target.unit()),
        }
    };
    comparison.targets.iter().map(check).collect()
}

/// A whole that noise has made negative gives no number, which meets no target.
fn part(value: f64, whole: f64) -> f64 {
    if whole > 0.0 { value / whole } else { f64::NAN }
}

enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub fn describe(&self) -> String {
        match self.bound() {
            Bound::AtLeast(bound) => format!("at least {bound} {}", self.unit()),
            Bound::AtMost(bound) => format!("at most {bound} {}", self.unit()),
        }
    }

    fn bound(self) -> Bound {
        use Target::*;
        match self {
            Speed(bound) | OfLocal(bound) | GapClosed(bound) | FairShare(bound) => {
                Bound::AtLeast(bound)
            }
            AddedTime(bound) | AddedCpu(bound) | Idle(bound) | LongestWait(bound) => {
                Bound::AtMost(bound)
            }
            P99 | ClientCpu => Bound::AtMost(1.0),
        }
    }

    fn unit(self) -> &'static str {
        match self {
            Self::AddedTime(_) => "of the peer's added time",
            Self::AddedCpu(_) => "times the peer's added CPU",
            Self::P99 => "times the peer's p99",
            Self::Speed(_) => "times the peer's rate",
            Self::ClientCpu => "times the peer's client CPU",
            Self::Idle(_) => "of the peer's idle time",
            Self::OfLocal(_) => "of the rate under local locks",
            Self::GapClosed(_) => "of the gap between the peer and no lock closed",
            Self::FairShare(_) => "of an equal share for each process",
            Self::LongestWait(_) => "of the peer's longest wait",
        }
    }
}

//! What a turn yields, and the sum of an entrant's turns.

use serde::{Deserialize, Serialize};

use crate::entrant::Entrant;

/// Times are in microseconds.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Sample {
    /// Cycles a second.
    pub rate: f64,
    /// The least that a process got, as a part of an equal share.
    pub least_share: f64,
    pub p50: f64,
    pub p99: f64,
    pub longest: f64,
    /// For each cycle.
    pub server_cpu: f64,
    pub client_cpu: f64,
    /// The part of the time for which the busiest JIT compiler worked.
    pub compiling: f64,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Figures {
    pub entrant: Entrant,
    /// Otherwise the figures are those of its best heat.
    pub is_finalist: bool,
    /// Each field's median over the turns, but the longest wait of all.
    pub usual: Sample,
    /// The lowest and highest turn: of the p50 under steady load, and otherwise of the rate.
    pub spread: [f64; 2],
    /// Under steady load.
    pub added: Option<Added>,
}

/// In microseconds for each call, beyond the same runtime's with no lock.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Added {
    pub time: f64,
    /// Of client and server.
    pub cpu: f64,
}

impl Figures {
    pub fn of(entrant: Entrant, is_finalist: bool, is_steady: bool, samples: &[Sample]) -> Self {
        let over_turns = |field: fn(&Sample) -> f64, part| {
            rounded(quantile(
                &mut samples.iter().map(field).collect::<Vec<_>>(),
                part,
            ))
        };
        let judged: fn(&Sample) -> f64 = match is_steady {
            true => |sample| sample.p50,
            false => |sample| sample.rate,
        };
        Self {
            entrant,
            is_finalist,
            usual: Sample {
                rate: over_turns(|sample| sample.rate, 0.5),
                least_share: over_turns(|sample| sample.least_share, 0.5),
                p50: over_turns(|sample| sample.p50, 0.5),
                p99: over_turns(|sample| sample.p99, 0.5),
                longest: over_turns(|sample| sample.longest, 1.0),
                server_cpu: over_turns(|sample| sample.server_cpu, 0.5),
                client_cpu: over_turns(|sample| sample.client_cpu, 0.5),
                compiling: over_turns(|sample| sample.compiling, 0.5),
            },
            spread: [over_turns(judged, 0.0), over_turns(judged, 1.0)],
            added: None,
        }
    }

    pub fn subtract(&mut self, baseline: Sample) {
        let cpu = |sample: Sample| sample.server_cpu + sample.client_cpu;
        self.added = Some(Added {
            time: rounded(self.usual.p50 - baseline.p50),
            cpu: rounded(cpu(self.usual) - cpu(baseline)),
        });
    }

    /// Higher is better.
    pub fn speed(&self) -> f64 {
        self.added.map_or(self.usual.rate, |added| 1.0 / added.time)
    }
}

/// The value that `part` of the others lie below. There must be one.
pub fn quantile(values: &mut [f64], part: f64) -> f64 {
    let rank = ((values.len() - 1) as f64 * part).round() as usize;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

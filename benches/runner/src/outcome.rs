//! What one run of a row yields.

use protocol::Library;
use serde::{Deserialize, Serialize};

use crate::comparison::DLOCK;
use crate::figures::Figures;
use crate::text::number;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Outcome {
    pub row: String,
    pub checks: Vec<Check>,
    pub failures: Vec<String>,
    pub fastest_peer: Option<Figures>,
    pub figures: Vec<Figures>,
    /// The turns, the hardware and the versions.
    pub conditions: String,
}

impl Outcome {
    pub fn new(row: &str) -> Self {
        Self {
            row: row.into(),
            ..Self::default()
        }
    }

    pub fn is_met(&self) -> bool {
        let all_met = self.checks.iter().all(|check| check.met);
        self.failures.is_empty() && !self.checks.is_empty() && all_met
    }

    pub fn finalists(&self, libraries: &[Library]) -> impl Iterator<Item = &Figures> + Clone {
        let is_wanted = |figures: &&Figures| libraries.contains(&figures.entrant.library);
        self.figures
            .iter()
            .filter(|figures| figures.is_finalist)
            .filter(is_wanted)
    }

    /// The slower of the attribute and guards.
    pub fn dlock(&self) -> Option<&Figures> {
        self.finalists(&DLOCK)
            .min_by(|a, b| a.speed().total_cmp(&b.speed()))
    }

    /// How many times as fast as the fastest peer dlock is.
    pub fn lead(&self) -> Option<f64> {
        Some(self.dlock()?.speed() / self.fastest_peer.as_ref()?.speed())
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Check {
    pub text: String,
    pub met: bool,
}

impl Check {
    pub fn at_least(value: f64, bound: f64, unit: &str) -> Self {
        Self::new(value, unit, format!("at least {bound}"), value >= bound)
    }

    pub fn at_most(value: f64, bound: f64, unit: &str) -> Self {
        Self::new(value, unit, format!("at most {bound}"), value <= bound)
    }

    pub fn under(value: f64, bound: f64, unit: &str) -> Self {
        Self::new(value, unit, format!("under {bound}"), value < bound)
    }

    pub fn none(count: u64, unit: &str) -> Self {
        Self::new(count as f64, unit, "none".into(), count == 0)
    }

    pub fn missed(text: String) -> Self {
        Self { text, met: false }
    }

    fn new(value: f64, unit: &str, target: String, met: bool) -> Self {
        Self {
            text: format!("{} {unit} (target: {target})", number(value)),
            met,
        }
    }
}

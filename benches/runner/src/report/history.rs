//! A row beside its recorded runs.

use crate::figures::{Figures, quantile};
use crate::outcome::Outcome;
use crate::record::Record;
use crate::rows::{self, Row};
use crate::text::times;

pub struct History<'a> {
    pub row: Row,
    /// From the newest. There is at least one.
    pub runs: Vec<&'a Outcome>,
}

/// The run whose lead is the median.
pub struct Usual<'a> {
    pub lead: f64,
    pub ours: &'a Figures,
    pub peer: &'a Figures,
}

impl<'a> History<'a> {
    /// In the order of the rows.
    pub fn all(record: &'a Record) -> Vec<Self> {
        let history = |row: Row| {
            let runs: Vec<_> = record.of(&row.name).collect();
            (!runs.is_empty()).then_some(Self { row, runs })
        };
        rows::all().into_iter().filter_map(history).collect()
    }

    pub fn usual(&self) -> Option<Usual<'a>> {
        let mut leads = self.leads();
        // Of two, the lower.
        let lead = (!leads.is_empty()).then(|| quantile(&mut leads, 0.49))?;
        let run = self.runs.iter().find(|run| run.lead() == Some(lead))?;
        Some(Usual {
            lead,
            ours: run.dlock()?,
            peer: run.fastest_peer.as_ref()?,
        })
    }

    pub fn leads(&self) -> Vec<f64> {
        self.runs.iter().filter_map(|run| run.lead()).collect()
    }

    pub fn range(&self) -> String {
        let mut leads = self.leads();
        leads.sort_by(f64::total_cmp);
        let mut ends = Vec::from_iter(
            leads
                .first()
                .into_iter()
                .chain(leads.last())
                .copied()
                .map(times),
        );
        ends.dedup();
        ends.join(" to ")
    }

    pub fn is_always_met(&self) -> bool {
        self.runs.iter().all(|run| run.is_met())
    }

    pub fn verdict(&self) -> String {
        let met = self.runs.iter().filter(|run| run.is_met()).count();
        match self.row.has_target() {
            true => format!("{met} of {}", self.runs.len()),
            false => "no target".into(),
        }
    }
}

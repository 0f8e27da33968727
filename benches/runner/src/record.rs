//! The last runs of each row, from which the docs are written. The file has a line for each.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result};

use crate::outcome::Outcome;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../results.jsonl");
const RUNS_KEPT: usize = 5;

/// By row, and then from the oldest run.
#[derive(Default)]
pub struct Record(Vec<Outcome>);

impl Record {
    pub fn load() -> Result<Self> {
        let text = match fs::read_to_string(FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read?,
        };
        let outcomes: Result<_, _> = serde_json::Deserializer::from_str(&text)
            .into_iter()
            .collect();
        outcomes
            .map(Self)
            .with_context(|| format!("could not read {FILE}"))
    }

    pub fn save(&self) -> Result<()> {
        let mut text = String::new();
        for outcome in &self.0 {
            text += &(serde_json::to_string(outcome)? + "\n");
        }
        Ok(fs::write(FILE, text)?)
    }

    pub fn add(&mut self, outcome: Outcome) {
        if let Some(oldest) = self.0.iter().position(|old| old.row == outcome.row)
            && self.of(&outcome.row).count() >= RUNS_KEPT
        {
            self.0.remove(oldest);
        }
        self.0.push(outcome);
        self.0.sort_by(|a, b| a.row.cmp(&b.row));
    }

    pub fn all(&self) -> impl Iterator<Item = &Outcome> {
        self.0.iter()
    }

    /// From the newest.
    pub fn of(&self, row: &str) -> impl Iterator<Item = &Outcome> {
        self.0
            .iter()
            .rev()
            .filter(move |outcome| outcome.row == row)
    }
}

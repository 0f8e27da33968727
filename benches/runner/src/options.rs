//! The command line.

use std::time::Duration;

use clap::{ArgGroup, Parser};
use protocol::{Flavor, Library};

/// Measures dlock beside other distributed locks, on servers that it starts on loopback.
#[derive(Parser)]
#[command(bin_name = "scripts/bench", group(ArgGroup::new("partial").multiple(true)))]
pub struct Options {
    /// Rows to run, by name or by the words that names start with: `steady-200`, `steady`
    pub rows: Vec<String>,
    /// Run the rows of the README's table
    #[arg(long)]
    pub headline: bool,
    /// List the rows and their targets
    #[arg(long)]
    pub list: bool,
    /// Leave out the `extra` rows, and fail if a target is missed
    #[arg(long, conflicts_with = "partial")]
    pub check: bool,
    /// Add each row to benches/results.jsonl as it ends, and publish
    #[arg(long, conflicts_with = "partial")]
    pub write: bool,
    /// Run nothing, and write the tables in the README and docs/performance.md from the results
    #[arg(long, exclusive = true)]
    pub publish: bool,
    /// Rough figures: one round, no trials of settings, and cold JVMs
    #[arg(long, group = "partial")]
    pub quick: bool,
    /// Run only these contenders
    #[arg(
        long,
        group = "partial",
        value_delimiter = ',',
        value_name = "CONTENDER"
    )]
    pub only: Vec<Library>,
    /// Give Rust contenders only this runtime
    #[arg(long, group = "partial")]
    pub runtime: Option<Flavor>,
    /// How many turns each finalist gets [default: 5, or 1 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: Option<u32>,
    /// How long a turn lasts. Slow rows take a multiple of it
    #[arg(long, value_parser = parse_turn, default_value = "200ms")]
    pub turn: Duration,
}

impl Options {
    pub fn rounds(&self) -> u32 {
        self.rounds.unwrap_or(if self.quick { 1 } else { 5 })
    }

    pub fn includes(&self, library: Library) -> bool {
        self.only.is_empty() || self.only.contains(&library)
    }
}

fn parse_turn(text: &str) -> Result<Duration, String> {
    let turn = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(50)..=Duration::from_secs(60);
    allowed
        .contains(&turn)
        .then_some(turn)
        .ok_or("a turn lasts from 50ms to 60s".into())
}

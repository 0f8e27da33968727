//! Runs the benchmark's rows, judges them, and writes the figures. `docs/performance.md` has the method.

mod chart;
mod compare;
mod costs;
mod judge;
mod kept;
mod machine;
mod report;
mod results;
mod rows;
mod stores;
mod tuning;
mod turn;
mod usage;
mod workers;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::{ArgGroup, Parser};
use indicatif::{ProgressBar, ProgressStyle};
use protocol::Library;

use crate::results::Outcome;
use crate::rows::{Measure, Row};
use crate::tuning::Tunings;
use crate::workers::Workers;

/// Measures dlock beside other distributed locks, on servers that it starts on loopback.
#[derive(Parser)]
#[command(bin_name = "scripts/bench", group(ArgGroup::new("partial").multiple(true)))]
struct Options {
    /// Rows to run, by name or by the words that names start with: `fresh-64`, `fresh`
    rows: Vec<String>,
    /// List the rows
    #[arg(long)]
    list: bool,
    /// Leave out the rows with no target, and fail if a target is missed
    #[arg(long, conflicts_with = "partial")]
    check: bool,
    /// Update these rows in docs/performance.md and its chart
    #[arg(long, conflicts_with = "partial")]
    write: bool,
    /// Try each peer's settings again, even where benches/tunings.json has them
    #[arg(long, conflicts_with = "quick")]
    retune: bool,
    /// Rough figures: few and short turns, no trials, and little warming up
    #[arg(long, group = "partial")]
    quick: bool,
    /// Run no peer
    #[arg(long, group = "partial", conflicts_with = "only")]
    dlock_only: bool,
    /// Run only these contenders
    #[arg(
        long,
        group = "partial",
        value_delimiter = ',',
        value_name = "CONTENDER"
    )]
    only: Vec<Library>,
    /// How many turns each contender gets [default: 5, or 3 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: Option<u32>,
    /// How long a turn lasts [default: 400ms, or 200ms with --quick]
    #[arg(long, value_parser = parse_turn)]
    turn: Option<Duration>,
}

impl Options {
    fn rounds(&self) -> u32 {
        self.rounds.unwrap_or(if self.quick { 3 } else { 5 })
    }

    fn turn(&self) -> Duration {
        let millis = if self.quick { 200 } else { 400 };
        self.turn.unwrap_or(Duration::from_millis(millis))
    }

    fn includes(&self, library: Library) -> bool {
        match self.only.as_slice() {
            [] => !self.dlock_only || rows::DLOCK.contains(&library),
            only => only.contains(&library),
        }
    }
}

fn parse_turn(text: &str) -> Result<Duration, String> {
    let turn = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(10)..=Duration::from_secs(60);
    allowed
        .contains(&turn)
        .then_some(turn)
        .ok_or("a turn lasts from 10ms to 60s".into())
}

/// What lasts from row to row.
struct Bench {
    options: Options,
    workers: Workers,
    tunings: Tunings,
    progress: ProgressBar,
}

impl Bench {
    /// A row that fails, even by a panic of the harness, leaves the others to run.
    fn measure(&mut self, row: &Row) -> Outcome {
        let mut outcome = Outcome::new(row);
        let measured = catch_unwind(AssertUnwindSafe(|| match &row.measure {
            Measure::Compare(comparison) => self.compare(comparison, &mut outcome),
            Measure::Cost(cost) => cost(self.options.quick).map(|checks| outcome.checks = checks),
        }));
        if let Err(error) = measured.unwrap_or_else(|_| Err(anyhow!("the harness panicked"))) {
            outcome.failures.push(format!("{error:#}"));
        }
        outcome
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let mut rows = rows::select(&options.rows)?;
    rows.retain(|row| !options.check || row.has_target());
    anyhow::ensure!(!rows.is_empty(), "none of these rows has a target to check");
    if options.list {
        println!("{}", report::list(&rows));
        return Ok(ExitCode::SUCCESS);
    }

    let style = ProgressStyle::with_template(
        "{elapsed_precise} {bar:20} {pos}/{len} {prefix}: {wide_msg}",
    )?;
    let mut bench = Bench {
        options,
        workers: Workers::new()?,
        tunings: Tunings::load()?,
        progress: ProgressBar::new(rows.len() as u64).with_style(style),
    };
    let mut outcomes = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let heading = format!("[{}/{}] {}: {}", index + 1, rows.len(), row.name, row.title);
        bench.progress.suspend(|| println!("{heading}"));
        bench.progress.set_prefix(row.name.clone());
        bench.progress.set_message("");
        let outcome = bench.measure(row);
        bench
            .progress
            .suspend(|| println!("\n{}", report::details(&outcome)));
        if let Some(hint) = results::against_record(&outcome)? {
            bench.progress.suspend(|| println!("{hint}\n"));
        }
        bench.progress.inc(1);
        if bench.options.write {
            results::publish(&outcome, &bench.options)?;
        }
        outcomes.push(outcome);
    }
    bench.progress.finish_and_clear();

    let judged = outcomes.iter().filter_map(Outcome::is_met);
    let (met, targets) = (judged.clone().filter(|&met| met).count(), judged.count());
    println!(
        "{}\n{met} of {targets} targets met",
        report::summary(&outcomes)
    );
    let failed = outcomes.iter().any(|outcome| !outcome.failures.is_empty());
    Ok(ExitCode::from(u8::from(
        failed || bench.options.check && met < targets,
    )))
}

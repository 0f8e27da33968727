//! Runs the benchmark's rows, judges them, and writes the figures. `docs/performance.md` has the method.

mod capacity;
mod comparison;
mod contest;
mod costs;
mod entrant;
mod figures;
mod judge;
mod machine;
mod options;
mod outcome;
mod record;
mod report;
mod rows;
mod schedule;
mod stores;
mod text;
mod tuning;
mod turn;
mod usage;
mod warm_up;
mod workers;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};

use crate::options::Options;
use crate::outcome::Outcome;
use crate::record::Record;

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let mut record = Record::load()?;
    if options.publish {
        report::publish(&record)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut wanted = options.rows.clone();
    if options.headline {
        wanted.extend(report::headline(&record));
    }
    let mut rows = rows::select(&wanted)?;
    rows.retain(|row| !options.check || !row.is_extra());
    ensure!(!rows.is_empty(), "none of these rows has a target to check");
    if options.list {
        print!("{}", report::list(&rows));
        return Ok(ExitCode::SUCCESS);
    }

    let style = "{elapsed_precise} {bar:20} {pos}/{len} {prefix}: {wide_msg}";
    let progress =
        ProgressBar::new(rows.len() as u64).with_style(ProgressStyle::with_template(style)?);
    let (start, mut this_run) = (Instant::now(), Record::default());
    schedule::run(&rows, &options, &progress, |row, outcome| {
        progress.inc(1);
        let (done, seconds) = (progress.position(), start.elapsed().as_secs());
        let heading = format!(
            "[{done}/{}, {seconds} s] {}: {}",
            rows.len(),
            row.name,
            row.title
        );
        progress.suspend(|| println!("{heading}\n\n{}", report::details(&outcome)));
        if options.write {
            record.add(Outcome {
                conditions: machine::conditions(&options),
                ..outcome.clone()
            });
            record.save()?;
            report::publish(&record)?;
        }
        this_run.add(outcome);
        Ok(())
    })?;
    progress.finish_and_clear();

    let judged = rows.iter().filter(|row| row.has_target());
    let outcomes = judged.filter_map(|row| this_run.of(&row.name).next());
    let (met, targets) = (
        outcomes.clone().filter(|row| row.is_met()).count(),
        outcomes.count(),
    );
    let took = humantime::format_duration(Duration::from_secs(start.elapsed().as_secs()));
    println!(
        "{}{met} of {targets} rows met their targets, in {took}",
        report::summary(&this_run)
    );
    let failed = this_run.all().any(|outcome| !outcome.failures.is_empty());
    Ok(ExitCode::from(u8::from(
        failed || options.check && met < targets,
    )))
}

//! The order in which rows run, so that they share servers and nothing sleeps alone.

use std::thread;

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use protocol::Library;

use crate::contest::Contest;
use crate::options::Options;
use crate::outcome::{Check, Outcome};
use crate::rows::{Measure, Row};
use crate::stores::Deployment;
use crate::warm_up;
use crate::workers::{Workers, without_panic};

/// Hands each row's outcome to `ended`. A row that fails leaves the others to run.
pub fn run(
    rows: &[Row],
    options: &Options,
    progress: &ProgressBar,
    mut ended: impl FnMut(&Row, Outcome) -> Result<()>,
) -> Result<()> {
    let mut workers = Workers::default();
    let quick = options.quick;
    thread::scope(|scope| {
        let mut sleepers = Vec::new();
        for row in rows {
            if let Measure::Watch(cost) = row.measure {
                sleepers.push((row, scope.spawn(move || cost_of(row, || cost(quick)))));
            }
        }
        if options.includes(Library::Redisson) && !quick {
            progress.set_message("warming up JVMs");
            // A row that needs them will try again, and report the failure.
            let _ = without_panic(|| warm_up::redisson(&mut workers, redisson_processes(rows)));
        }
        for row in rows {
            if let Measure::Cost(cost) = row.measure {
                progress.set_prefix(row.name.clone());
                ended(row, cost_of(row, || cost(quick)))?;
            }
        }
        for (row, sleeper) in sleepers {
            ended(
                row,
                sleeper.join().map_err(|_| anyhow!("a thread panicked"))?,
            )?;
        }
        anyhow::Ok(())
    })?;

    // One store runs at a time, since even an idle one takes CPU.
    let mut on_stores: Vec<_> = rows
        .iter()
        .filter_map(|row| Some((row.store()?, row)))
        .collect();
    on_stores.sort_by_key(|&(store, _)| store);
    let mut running: Option<Deployment> = None;
    for (store, row) in on_stores {
        progress.set_prefix(row.name.clone());
        progress.set_message("");
        let mut outcome = Outcome::new(&row.name);
        let measured = without_panic(|| {
            running.take_if(|running| running.endpoint.store != store || !running.is_alive());
            let deployment = &*running.get_or_insert_with(|| Deployment::start(store));
            match &row.measure {
                Measure::Compare(comparison) => {
                    Contest::new(comparison, deployment, &mut workers, options, progress)
                        .run(&mut outcome);
                }
                Measure::OnStore(_, cost) => outcome.checks = cost(deployment)?,
                Measure::Cost(_) | Measure::Watch(_) => {}
            }
            Ok(())
        });
        outcome
            .failures
            .extend(measured.err().map(|error| format!("{error:#}")));
        ended(row, outcome)?;
    }
    Ok(())
}

fn cost_of(row: &Row, cost: impl FnOnce() -> Result<Vec<Check>>) -> Outcome {
    let mut outcome = Outcome::new(&row.name);
    match without_panic(cost) {
        Ok(checks) => outcome.checks = checks,
        Err(error) => outcome.failures.push(format!("{error:#}")),
    }
    outcome
}

fn redisson_processes(rows: &[Row]) -> usize {
    let comparisons = rows.iter().filter_map(Row::comparison);
    let with_redisson =
        comparisons.filter(|comparison| comparison.peers.contains(&Library::Redisson));
    with_redisson
        .map(|comparison| comparison.processes)
        .max()
        .unwrap_or(0)
}

//! The program behind `scripts/faults`.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use dlock_tests::faults::{Backend, Run, Safeguard, Totals, worker};

/// Locks on real stores while workers, links and servers fail, and checks the history.
#[derive(Debug, Parser)]
#[command(bin_name = "scripts/faults", disable_help_subcommand = true)]
struct Arguments {
    /// Fixes the schedule of faults [default: a fresh one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// What to run, with commas between several [default: all but the recipe and its broken forms]
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true)]
    backend: Vec<Backend>,

    /// The time under faults on each backend
    #[arg(long, value_name = "D", default_value = "30s", value_parser = humantime::parse_duration)]
    duration: Duration,

    /// What to switch off, to see the run fail
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    without: Vec<Safeguard>,

    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Debug, Subcommand)]
enum Part {
    #[command(hide = true)]
    Worker(worker::Orders),
}

fn main() -> ExitCode {
    let mut arguments = Arguments::parse();
    if let Some(Part::Worker(orders)) = arguments.part {
        worker::work(orders);
    }
    if arguments.backend.is_empty() {
        arguments.backend.extend(Backend::real());
    }
    let seed = (arguments.seed).unwrap_or_else(|| fastrand::u32(..).into());
    println!("seed {seed}");

    let (mut totals, mut failed) = (Totals::default(), Vec::new());
    for &backend in &arguments.backend {
        let run = Run {
            program: env::current_exe().expect("this program's path"),
            backend,
            seed,
            duration: arguments.duration,
            without: arguments.without.clone(),
        };
        let report = run.execute();
        println!("{report}");
        totals += report.totals;
        failed.extend((!report.violations.is_empty()).then(|| backend.to_string()));
    }
    if failed.is_empty() {
        println!("no violation, seed {seed}: {totals}");
        return ExitCode::SUCCESS;
    }
    println!("FAILED on {}, seed {seed}: {totals}", failed.join(", "));
    ExitCode::FAILURE
}

//! What a row yields, and the record of it from which the docs are written.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result};
use protocol::{Library, Tuning};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::rows::{self, DLOCK, Measure, Row};
use crate::turn::Sample;
use crate::{Options, chart, machine, report};

const RECORD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../results.json");
const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.md");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.svg");
const BEGIN: &str = "<!-- scripts/bench --write replaces from here -->";
const END: &str = "<!-- to here -->";

#[derive(Clone, Deserialize, Serialize)]
pub struct Outcome {
    pub name: String,
    pub title: String,
    pub has_target: bool,
    pub is_cost: bool,
    pub figures: Vec<Figures>,
    pub fastest_peer: Option<Library>,
    pub checks: Vec<Check>,
    pub failures: Vec<String>,
}

impl Outcome {
    pub fn new(row: &Row) -> Self {
        Self {
            name: row.name.clone(),
            title: row.title.clone(),
            has_target: row.has_target(),
            is_cost: matches!(row.measure, Measure::Cost(_)),
            figures: Vec::new(),
            fastest_peer: None,
            checks: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// `None` if there is no target, or contenders were left out.
    pub fn is_met(&self) -> Option<bool> {
        match (self.failures.is_empty(), self.checks.is_empty()) {
            (false, _) => self.has_target.then_some(false),
            (true, true) => None,
            (true, false) => Some(self.checks.iter().all(|check| check.met)),
        }
    }

    /// The slower of the macro and guards.
    pub fn dlock(&self) -> Option<&Figures> {
        let ours = self
            .figures
            .iter()
            .filter(|figures| DLOCK.contains(&figures.library));
        ours.min_by(|a, b| a.rate.total_cmp(&b.rate))
    }

    pub fn peer(&self) -> Option<&Figures> {
        self.figures
            .iter()
            .find(|figures| Some(figures.library) == self.fastest_peer)
    }

    pub fn ratio(&self) -> Option<f64> {
        Some(self.dlock()?.rate / self.peer()?.rate)
    }
}

/// One contender's turns in one row. Times are in microseconds.
#[derive(Clone, Deserialize, Serialize)]
pub struct Figures {
    pub library: Library,
    pub tuning: Tuning,
    /// The median turn's cycles a second.
    pub rate: f64,
    pub lowest_rate: f64,
    pub highest_rate: f64,
    /// The median turn's.
    pub least_share: f64,
    pub median_wait: f64,
    pub p99_wait: f64,
    pub longest_wait: f64,
    /// For each cycle.
    pub server_cpu: f64,
    pub client_cpu: f64,
    /// The median turn's.
    pub compiling: f64,
}

impl Figures {
    pub fn of(library: Library, tuning: Tuning, samples: Vec<Sample>) -> Self {
        let over_turns = |field: fn(&Sample) -> f64, part| {
            quantile(&mut samples.iter().map(field).collect::<Vec<_>>(), part)
        };
        let cycles: u64 = samples.iter().map(|sample| sample.cycles).sum();
        let per_cycle = |field: fn(&Sample) -> Duration| {
            samples.iter().map(field).sum::<Duration>().as_secs_f64() * 1e6 / cycles as f64
        };
        let mut waits: Vec<f64> = samples
            .iter()
            .flat_map(|sample| &sample.waits)
            .map(|&wait| wait.into())
            .collect();
        Self {
            library,
            tuning,
            rate: over_turns(|sample| sample.rate, 0.5),
            lowest_rate: over_turns(|sample| sample.rate, 0.0),
            highest_rate: over_turns(|sample| sample.rate, 1.0),
            least_share: over_turns(|sample| sample.least_share, 0.5),
            median_wait: quantile(&mut waits, 0.5),
            p99_wait: quantile(&mut waits, 0.99),
            longest_wait: quantile(&mut waits, 1.0),
            server_cpu: per_cycle(|sample| sample.server_cpu),
            client_cpu: per_cycle(|sample| sample.client_cpu),
            compiling: over_turns(|sample| sample.compiling, 0.5),
        }
    }
}

/// The value that `part` of the others lie below. There must be one.
pub fn quantile(values: &mut [f64], part: f64) -> f64 {
    let rank = ((values.len() - 1) as f64 * part).round() as usize;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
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

    fn new(value: f64, unit: &str, target: String, met: bool) -> Self {
        Self {
            text: format!("{} {unit} (target: {target})", report::number(value)),
            met,
        }
    }
}

pub fn label(library: Library) -> &'static str {
    match library {
        Library::Macro => "dlock, macro",
        Library::Guard => "dlock, guard",
        Library::Recipe => "SET NX recipe",
        Library::Rslock => "rslock",
        Library::DistributedLock => "distributed-lock-redis",
        Library::Redisson => "Redisson",
        Library::Redsync => "go-redsync",
        Library::SqlRecipe => "INSERT recipe",
        Library::Advisory => "advisory locks",
        Library::Concurrency => "etcd concurrency",
        Library::Curator => "Curator",
        Library::Local => "local Tokio mutex",
    }
}

#[derive(Deserialize, Serialize)]
struct Recorded {
    /// The command, the hardware and the versions.
    conditions: String,
    outcome: Outcome,
}

/// For a row that ran with no peer: how dlock stands to the fastest peer of the recorded run.
pub fn against_record(outcome: &Outcome) -> Result<Option<String>> {
    let (Some(ours), None) = (outcome.dlock(), outcome.peer()) else {
        return Ok(None);
    };
    let record: BTreeMap<String, Recorded> = load_json(RECORD)?;
    let peer = record.get(&outcome.name).and_then(|row| row.outcome.peer());
    Ok(peer.map(|peer| {
        let (times, name) = (report::number(ours.rate / peer.rate), label(peer.library));
        format!("About {times} times the rate that is recorded for {name}")
    }))
}

/// Replaces one row in the record, and writes the page and the chart from all of it.
pub fn publish(outcome: &Outcome, options: &Options) -> Result<()> {
    let mut record: BTreeMap<String, Recorded> = load_json(RECORD)?;
    let recorded = Recorded {
        conditions: machine::conditions(options),
        outcome: outcome.clone(),
    };
    record.insert(outcome.name.clone(), recorded);
    save_json(RECORD, &record)?;

    let in_order = rows::all()
        .into_iter()
        .filter_map(|row| record.remove(&row.name));
    let (conditions, outcomes): (Vec<_>, Vec<_>) =
        in_order.map(|row| (row.conditions, row.outcome)).unzip();
    let page = fs::read_to_string(PAGE)?;
    let missing = || format!("{PAGE} has lost the marks around its figures");
    let (before, rest) = page.split_once(BEGIN).with_context(missing)?;
    let (_, after) = rest.split_once(END).with_context(missing)?;
    let figures = report::page(&outcomes, &conditions);
    fs::write(PAGE, format!("{before}{BEGIN}\n\n{figures}{END}{after}"))?;
    Ok(fs::write(CHART, chart::draw(&outcomes))?)
}

/// A file that is missing is empty.
pub fn load_json<T: Default + DeserializeOwned>(path: &str) -> Result<T> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        read => serde_json::from_slice(&read?).with_context(|| format!("could not read {path}")),
    }
}

pub fn save_json(path: &str, value: &impl Serialize) -> Result<()> {
    Ok(fs::write(
        path,
        serde_json::to_string_pretty(value)? + "\n",
    )?)
}

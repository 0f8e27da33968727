//! Figures as Markdown that also reads well in a terminal.

use std::collections::BTreeMap;

use protocol::{Calls, Tuning, Variant};

use crate::results::{Check, Figures, Outcome, label};
use crate::rows::Row;

pub fn list(rows: &[Row]) -> String {
    table(
        ["Row", "Load"],
        rows.iter().map(|row| [row.name.clone(), row.title.clone()]),
    )
}

/// Every contender in one row, and the row's checks.
pub fn details(outcome: &Outcome) -> String {
    let line = |figures: &Figures| {
        let waits = [figures.median_wait, figures.p99_wait, figures.longest_wait];
        [
            label(figures.library).into(),
            number(figures.rate),
            format!(
                "{} to {}",
                number(figures.lowest_rate),
                number(figures.highest_rate)
            ),
            waits.map(|wait| number(wait / 1e3)).join(" / "),
            [figures.server_cpu, figures.client_cpu]
                .map(number)
                .join(" / "),
            format!("{:.0}%", figures.least_share * 100.0),
            settings(figures),
        ]
    };
    let headings = [
        "Contender",
        "Cycles/s",
        "Spread",
        "Wait p50 / p99 / max, ms",
        "CPU server / client, µs",
        "Least share",
        "Settings",
    ];
    let mut text = table(headings, outcome.figures.iter().map(line));
    for check in &outcome.checks {
        text += &format!("- {}\n", marked(check));
    }
    for failure in &outcome.failures {
        text += &format!("- FAILED: {}\n", failure.replace('\n', "\n  "));
    }
    text
}

/// A line for each row: first the comparisons, then the costs.
pub fn summary(outcomes: &[Outcome]) -> String {
    let (costs, comparisons): (Vec<_>, Vec<_>) =
        outcomes.iter().partition(|outcome| outcome.is_cost);
    let comparison = |outcome: &Outcome| {
        let (ours, peer) = (outcome.dlock(), outcome.peer());
        [
            format!("`{}`", outcome.name),
            outcome.title.clone(),
            ours.map(|ours| number(ours.rate)).unwrap_or_default(),
            peer.map(|peer| format!("{} ({})", number(peer.rate), label(peer.library)))
                .unwrap_or_default(),
            outcome
                .ratio()
                .map(|ratio| number(ratio) + "x")
                .unwrap_or_default(),
            verdict(outcome).into(),
        ]
    };
    let cost = |outcome: &Outcome| {
        let checks: Vec<_> = outcome
            .checks
            .iter()
            .map(|check| check.text.as_str())
            .collect();
        [
            format!("`{}`", outcome.name),
            outcome.title.clone(),
            checks.join("; "),
            verdict(outcome).into(),
        ]
    };
    let headings = [
        "Row",
        "Load",
        "dlock, cycles/s",
        "Fastest peer",
        "Ratio",
        "Target",
    ];
    table(headings, comparisons.into_iter().map(comparison))
        + &table(
            ["Row", "Cost", "Measured", "Target"],
            costs.into_iter().map(cost),
        )
}

/// The part of the manual that holds figures. `conditions` has an entry for each outcome.
pub fn page(outcomes: &[Outcome], conditions: &[String]) -> String {
    let mut rows_under = BTreeMap::<_, Vec<_>>::new();
    for (outcome, conditions) in outcomes.iter().zip(conditions) {
        rows_under
            .entry(conditions)
            .or_default()
            .push(format!("`{}`", outcome.name));
    }
    let mut text = format!(
        "![dlock's rate as a multiple of the fastest peer's](performance.svg)\n\n{}",
        summary(outcomes)
    );
    for (conditions, rows) in &rows_under {
        let rows = if rows_under.len() == 1 {
            "All rows".into()
        } else {
            rows.join(", ")
        };
        text += &format!("{rows}: {conditions}\n\n");
    }
    text
}

/// Three digits that matter, or a whole number with its thousands set apart.
pub fn number(value: f64) -> String {
    if value < 100.0 && value.fract() != 0.0 {
        let decimals = (2.0 - value.log10().floor()).min(4.0) as usize;
        return format!("{value:.decimals$}");
    }
    let mut digits = format!("{value:.0}");
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}

fn marked(check: &Check) -> String {
    format!(
        "{}: {}",
        if check.met { "Met" } else { "MISSED" },
        check.text
    )
}

fn verdict(outcome: &Outcome) -> &'static str {
    match outcome.is_met() {
        Some(_) if !outcome.failures.is_empty() => "MISSED: failed to run",
        None if !outcome.failures.is_empty() => "failed to run",
        Some(true) => "met",
        Some(false) => "MISSED",
        None if outcome.has_target => "not judged",
        None => "none",
    }
}

fn settings(figures: &Figures) -> String {
    let Tuning {
        calls,
        variant,
        connections,
        io_threads,
        retry_ms,
    } = figures.tuning;
    let calls = calls.map(|calls| match calls {
        Calls::Threaded => "threaded",
        Calls::Asynchronous => "asynchronous",
    });
    let variant = variant.map(|variant| match variant {
        Variant::GoRedis => "go-redis",
        Variant::Rueidis => "rueidis",
        Variant::MultiLock => "multi-lock",
        Variant::GroupLock => "group multi-lock",
        Variant::Semaphore => "RSemaphore",
        Variant::ExpirableSemaphore => "RPermitExpirableSemaphore",
    });
    let parts = [
        variant.map(String::from),
        calls.map(String::from),
        connections.map(|count| format!("pool {count}")),
        io_threads.map(|count| format!("Netty threads {count}")),
        retry_ms.map(|ms| format!("retry within {ms} ms")),
        (figures.compiling > 0.0).then(|| format!("JIT {:.0}%", figures.compiling * 100.0)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// With a blank line after it. A table with no lines is nothing at all.
fn table<const N: usize>(headings: [&str; N], lines: impl Iterator<Item = [String; N]>) -> String {
    let mut lines: Vec<_> = [headings.map(String::from)]
        .into_iter()
        .chain(lines)
        .collect();
    if lines.len() == 1 {
        return String::new();
    }
    let widest = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(widest);
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let draw = |line: &[String; N]| {
        let cells: Vec<_> = line
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        format!("| {} |\n", cells.join(" | "))
    };
    lines.iter().map(draw).collect::<String>() + "\n"
}

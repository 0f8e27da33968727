//! What only the terminal shows.

use crate::comparison::Target;
use crate::figures::Figures;
use crate::outcome::Outcome;
use crate::rows::Row;
use crate::text::{number, table};

pub fn list(rows: &[Row]) -> String {
    let line = |row: &Row| {
        let targets = row
            .comparison()
            .into_iter()
            .flat_map(|comparison| &comparison.targets);
        let targets: Vec<_> = targets.map(Target::describe).collect();
        [row.name.clone(), row.title.clone(), targets.join("; ")]
    };
    table(["Row", "Load", "Targets"], rows.iter().map(line))
}

/// Every contender in one row, and the row's checks.
pub fn details(outcome: &Outcome) -> String {
    let is_steady = outcome
        .figures
        .iter()
        .any(|figures| figures.added.is_some());
    let line = |figures: &Figures| {
        let (entrant, usual) = (figures.entrant, figures.usual);
        let mut settings = entrant.settings();
        if usual.compiling > 0.0 {
            settings.push(format!("JIT {:.0}%", usual.compiling * 100.0));
        }
        [
            entrant.name().into(),
            match figures.added {
                Some(added) => [added.time, added.cpu].map(number).join(" / "),
                None if is_steady => String::new(),
                None => number(usual.rate),
            },
            match figures.is_finalist {
                true => figures.spread.map(number).join(" to "),
                false => "one heat".into(),
            },
            [usual.p50, usual.p99, usual.longest]
                .map(number)
                .join(" / "),
            [usual.server_cpu, usual.client_cpu].map(number).join(" / "),
            settings.join(", "),
        ]
    };
    let (judged, spread) = match is_steady {
        true => ("Added time / CPU, µs", "Spread of p50"),
        false => ("Cycles/s", "Spread"),
    };
    let headings = [
        "Contender",
        judged,
        spread,
        "p50 / p99 / max, µs",
        "CPU server / client, µs",
        "Settings",
    ];
    let mut text = table(headings, outcome.figures.iter().map(line));
    for check in &outcome.checks {
        text += &format!(
            "- {}: {}\n",
            if check.met { "Met" } else { "MISSED" },
            check.text
        );
    }
    for failure in &outcome.failures {
        text += &format!("- FAILED: {}\n", failure.replace('\n', "\n  "));
    }
    text
}

//! A line for each row.

use super::history::{History, Usual};
use crate::figures::Figures;
use crate::record::Record;
use crate::text::{number, table};

/// Steady loads, rates, costs, and what the newest runs missed.
pub fn summary(record: &Record) -> String {
    let all = History::all(record);
    let of_kind = |is_steady: Option<bool>| {
        let kind = |history: &History<'_>| history.row.comparison().map(|it| it.is_steady());
        all.iter().filter(move |history| kind(history) == is_steady)
    };
    let steady = |history: &History<'_>| {
        [
            name(history),
            history.row.title.clone(),
            both(history, |it| it.added.map_or(f64::NAN, |added| added.time)),
            both(history, |it| it.usual.p99),
            both(history, |it| it.added.map_or(f64::NAN, |added| added.cpu)),
            peer(history),
            history.range(),
            history.verdict(),
        ]
    };
    let rate = |history: &History<'_>| {
        [
            name(history),
            history.row.title.clone(),
            both(history, |it| it.usual.rate),
            both(history, |it| it.usual.client_cpu),
            peer(history),
            history.range(),
            history.verdict(),
        ]
    };
    let cost = |history: &History<'_>| {
        let checks = history.runs[0]
            .checks
            .iter()
            .map(|check| check.text.as_str());
        [
            name(history),
            history.row.title.clone(),
            Vec::from_iter(checks).join("; "),
            history.verdict(),
        ]
    };
    let missed = |history: &History<'_>| {
        let run = history.runs[0];
        let checks = run
            .checks
            .iter()
            .filter(|check| !check.met && !run.figures.is_empty());
        let failures = run
            .failures
            .iter()
            .filter_map(|failure| failure.split([':', '\n']).next());
        let texts = checks
            .map(|check| check.text.clone())
            .chain(failures.map(|who| format!("failed: {who}")));
        let text = Vec::from_iter(texts).join("; ");
        (!text.is_empty()).then(|| [name(history), text])
    };
    [
        table(
            [
                "Row",
                "Steady load",
                "Added time, µs",
                "p99, µs",
                "Added CPU, µs",
                "Fastest peer",
                "Lead",
                "Runs met",
            ],
            of_kind(Some(true)).map(steady),
        ),
        table(
            [
                "Row",
                "Full load",
                "Cycles a second",
                "Client CPU, µs",
                "Fastest peer",
                "Lead",
                "Runs met",
            ],
            of_kind(Some(false)).map(rate),
        ),
        table(
            ["Row", "Missed in the last run"],
            all.iter().filter_map(missed),
        ),
        table(
            ["Row", "Cost", "In the last run", "Runs met"],
            of_kind(None).map(cost),
        ),
    ]
    .concat()
}

fn name(history: &History<'_>) -> String {
    format!("`{}`", history.row.name)
}

/// dlock's, and then the peer's.
fn both(history: &History<'_>, field: fn(&Figures) -> f64) -> String {
    let pair = |Usual { ours, peer, .. }| [ours, peer].map(field).map(number).join(" / ");
    history.usual().map(pair).unwrap_or_default()
}

fn peer(history: &History<'_>) -> String {
    history
        .usual()
        .map_or("", |usual| usual.peer.entrant.name())
        .into()
}

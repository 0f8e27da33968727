//! The parts of the README and the manual that hold figures.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::history::History;
use super::{chart, summary};
use crate::figures::Figures;
use crate::record::Record;
use crate::rows::HEADLINE;
use crate::text::{number, table};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const BEGIN: &str = "<!-- scripts/bench --publish replaces from here -->";
const END: &str = "<!-- to here -->";

/// The names of the README's rows.
pub fn headline(record: &Record) -> Vec<String> {
    let mut names = Vec::from(HEADLINE.map(String::from));
    names.extend(smallest_lead(&History::all(record)).filter(|name| !HEADLINE.contains(&&**name)));
    names
}

pub fn publish(record: &Record) -> Result<()> {
    let all = History::all(record);
    ensure!(
        !all.is_empty(),
        "there are no results yet: run with --write"
    );
    let chart = "![dlock's lead over the fastest peer in each row](performance.svg)";
    let figures = format!(
        "{chart}\n\n{}{}",
        summary::summary(record),
        conditions(&all)
    );
    replace("docs/performance.md", &figures)?;
    fs::write(
        Path::new(ROOT).join("docs/performance.svg"),
        chart::draw(&all),
    )?;
    replace("README.md", &readme(&all, &headline(record)))
}

/// Among the rows that `--check` runs.
fn smallest_lead(all: &[History<'_>]) -> Option<String> {
    let checked = all.iter().filter(|history| !history.row.is_extra());
    let leads = checked.filter_map(|history| Some((history.usual()?.lead, &history.row.name)));
    Some(leads.min_by(|a, b| a.0.total_cmp(&b.0))?.1.clone())
}

fn readme(all: &[History<'_>], names: &[String]) -> String {
    let smallest = smallest_lead(all);
    let figure = |figures: &Figures| match figures.added {
        Some(added) => format!("adds {} µs", number(added.time.round())),
        None => format!("{} a second", number(figures.usual.rate.round())),
    };
    let line = |name: &String| {
        let history = all.iter().find(|history| &history.row.name == name)?;
        let usual = history.usual()?;
        let note = if smallest.as_ref() == Some(name) {
            " (the smallest lead)"
        } else {
            ""
        };
        Some([
            format!("{}{note}", history.row.title),
            figure(usual.ours),
            format!("{}: {}", usual.peer.entrant.name(), figure(usual.peer)),
            history.range(),
            history.leads().len().to_string(),
        ])
    };
    table(
        ["Load", "dlock", "Fastest peer", "Lead", "Runs"],
        names.iter().filter_map(line),
    )
}

/// Of each row's newest run.
fn conditions(all: &[History<'_>]) -> String {
    let mut rows_under = BTreeMap::<_, Vec<_>>::new();
    for History { row, runs } in all {
        rows_under
            .entry(&runs[0].conditions)
            .or_default()
            .push(format!("`{}`", row.name));
    }
    let mut groups = Vec::from_iter(rows_under);
    groups.sort_by_key(|(_, rows)| std::cmp::Reverse(rows.len()));
    let paragraph = |(index, (conditions, rows)): (usize, (&String, Vec<String>))| match index {
        0 => format!("{conditions}\n\n"),
        _ => format!("For {}: {conditions}\n\n", rows.join(", ")),
    };
    groups.into_iter().enumerate().map(paragraph).collect()
}

fn replace(page: &str, figures: &str) -> Result<()> {
    let path = Path::new(ROOT).join(page);
    let text = fs::read_to_string(&path)?;
    let missing = || format!("{page} has lost the marks around its figures");
    let (before, rest) = text.split_once(BEGIN).with_context(missing)?;
    let (_, after) = rest.split_once(END).with_context(missing)?;
    Ok(fs::write(
        path,
        format!("{before}{BEGIN}\n\n{figures}{END}{after}"),
    )?)
}

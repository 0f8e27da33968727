//! The statement that appends a record to each of a batch's rows, making those that are missing.

use std::collections::HashSet;

use super::dialect::Dialect;
use super::journal::Journal;
use super::table::{COLUMNS, MAX_FENCE, Table};
use crate::backend::rules::text::{Stamp, VERSION, after_time};
use crate::backend::rules::{Micros, Op, SPARE_FENCES};

/// For no more rows than this, another statement costs MySQL more than it saves.
const FEW_ROWS: usize = 8;

/// The most fences that one record uses.
const FENCE_STEP: u32 = SPARE_FENCES + 1;

/// The reach of a record that extends nothing. A row that it leaves empty gets an `expires_at` of zero,
/// which tells the sweep that no holder can need a grace period.
const NO_REACH: Micros = -(1 << 60);

const OFFERED: [&str; 5] = ["column1", "column2", "column3", "column4", "column5"];

/// One record for one row.
pub struct Append<'a> {
    pub name: &'a [u8],
    /// The text after the time.
    pub record: String,
    /// The stamp that the row is expected to have, negated so that it matches nothing if the row turns
    /// out to be missing and is inserted with it. Or else the stamp of this write.
    pub expected: i64,
    /// If the row has that stamp, the entries that the record leaves alone end by this time. That lets
    /// `expires_at` fall, so that a released row is swept soon.
    pub until: Micros,
    /// The longest that the record can make an entry last.
    pub reach: Micros,
}

/// The records of one write. Rows come in the order of their names, so that two writes do not deadlock.
pub struct Appends<'a> {
    pub rows: Vec<Append<'a>>,
    pub stamp: Stamp,
    pub floor: i64,
}

impl<'a> Appends<'a> {
    pub fn new(stamp: Stamp, floor: i64) -> Self {
        let rows = Vec::new();
        Self { rows, stamp, floor }
    }

    /// Adds the record of `ops`, for a row that was last `seen` with that stamp and journal.
    pub fn push(&mut self, name: &'a [u8], ops: &[Op], seen: Option<(Stamp, &Journal)>) {
        let (expected, until) = match seen {
            Some((Stamp(seen), journal)) if seen > 0 => (-seen, end_of_others(journal, ops)),
            _ => (self.stamp.0, 0),
        };
        let reach = ops.iter().map(Op::reach).filter(|&reach| reach > 0);
        self.rows.push(Append {
            name,
            record: after_time(self.stamp, self.floor, ops),
            expected,
            until,
            reach: reach.max().unwrap_or(NO_REACH),
        });
    }
}

/// When the entries end that `ops` does not free.
fn end_of_others(journal: &Journal, ops: &[Op]) -> Micros {
    let freed = ops.iter().filter_map(|op| match op {
        Op::Free { owner, .. } => Some(*owner),
        _ => None,
    });
    let freed: HashSet<_> = freed.collect();
    let entries = journal.state.entries();
    let left = entries.filter(|(owner, _)| !owner.is_some_and(|owner| freed.contains(&owner)));
    left.map(|(_, until)| until).max().unwrap_or(0)
}

impl Table {
    /// For use in a script.
    pub fn append(&self, appends: &Appends<'_>) -> String {
        let dialect = self.dialect;
        let (before, rows) = match dialect {
            _ if appends.rows.is_empty() => return String::new(),
            Dialect::MySql if appends.rows.len() > FEW_ROWS => (
                format!("SET @dlock_now = {};", dialect.now()),
                self.in_full(appends, "@dlock_now"),
            ),
            Dialect::MySql => (String::new(), self.in_full(appends, dialect.now())),
            Dialect::Postgres | Dialect::Sqlite => (String::new(), self.selected(appends)),
        };
        before + &self.merge(&rows, &appends.stamp.0.to_string()) + ";"
    }

    /// The columns of the row that a record makes if there is none.
    pub fn offer(
        &self,
        [name, expected, until, reach, record]: [&str; 5],
        now: &str,
        floor: &str,
    ) -> String {
        let greatest = self.dialect.greatest();
        format!(
            "{name}, {expected}, {greatest}({until}, {now} + {reach}), \
             {greatest}({floor}, {now}) + {FENCE_STEP}, {}",
            self.dialect.concat(&[&format!("'{VERSION}'"), now, record])
        )
    }

    /// Inserts the offered `rows`, or adds them to those that exist.
    pub fn merge(&self, rows: &str, stamp: &str) -> String {
        let (dialect, greatest) = (self.dialect, self.dialect.greatest());
        let (old_stamp, expected) = dialect.old_and_new("stamp");
        let (old_end, new_end) = dialect.old_and_new("expires_at");
        let (old_fence, new_fence) = dialect.old_and_new("fence");
        let (journal, record) = dialect.old_and_new("journal");
        let end = format!(
            "CASE WHEN {old_stamp} = -{expected} THEN {new_end} \
             ELSE {greatest}({old_end}, {new_end}) END"
        );
        let fence = format!("{greatest}({old_fence} + {FENCE_STEP}, {new_fence})");
        let changes = [
            ("expires_at", end),
            ("fence", fence),
            ("journal", dialect.concat(&[&journal, &record])),
            ("stamp", stamp.into()),
        ];
        // What another program or format wrote is left as it is.
        let ours = format!("{journal} LIKE '{VERSION}%' AND {old_fence} < {MAX_FENCE}");
        dialect.upsert(&self.name, &COLUMNS, rows, &changes, &ours)
    }

    fn in_full(&self, appends: &Appends<'_>, now: &str) -> String {
        let floor = appends.floor.to_string();
        self.list(appends, |cells| self.offer(cells, now, &floor))
    }

    /// The offered rows, with each expression written once.
    pub fn selected(&self, appends: &Appends<'_>) -> String {
        let rows = self.list(appends, |cells| cells.join(", "));
        let offer = self.offer(OFFERED, self.dialect.now(), &appends.floor.to_string());
        let columns = OFFERED.join(", ");
        format!("WITH offered ({columns}) AS ({rows}) SELECT {offer} FROM offered WHERE true")
    }

    fn list(&self, appends: &Appends<'_>, write_row: impl Fn([&str; 5]) -> String) -> String {
        let rows = appends.rows.iter().map(|row| {
            let numbers = [row.expected, row.until, row.reach].map(|number| number.to_string());
            let (name, record) = (self.dialect.bytes(row.name), format!("'{}'", row.record));
            write_row([&name, &numbers[0], &numbers[1], &numbers[2], &record])
        });
        format!("VALUES ({})", rows.collect::<Vec<_>>().join("), ("))
    }
}

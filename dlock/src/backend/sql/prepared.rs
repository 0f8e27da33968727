//! A batch's two statements, prepared on PostgreSQL, which takes longer to plan them than to run them.

use std::fmt::{Display, Write};
use std::hash::BuildHasher;

use super::dialect::to_hex;
use super::journal::Stamp;
use super::table::{Append, FLOOR, Table};

/// A plan that is made while the table is empty must still suit it when it is large.
const PLANNING: &str =
    "SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off;";

#[derive(Debug)]
pub struct Prepared {
    /// Differs with the definitions, in case a session is shared after all.
    id: String,
    /// What a connection runs first.
    pub definitions: String,
}

impl Prepared {
    pub fn new(table: &Table) -> Self {
        let cells = ["decode(hex, 'hex')", "expected", "until", "reach", "record"];
        let rows = format!(
            "SELECT {} FROM unnest($1, $2, $3, $4, $5) AS offered (hex, expected, until, reach, record)",
            table.offer(cells, table.dialect.now(), "$6")
        );
        let append = table.merge(&rows, "$7");
        let select = table.select_where("name = ANY(ARRAY(SELECT decode(unnest($1), 'hex')))");
        let id = foldhash::quality::FixedState::default().hash_one((&append, &select));
        let id = format!("{id:016x}");
        let definitions = format!(
            "PREPARE dlock_append_{id} (text[], bigint[], bigint[], bigint[], text[], bigint, bigint) AS {append} \
             PREPARE dlock_select_{id} (text[]) AS {select}"
        );
        Self { id, definitions }
    }

    /// As [`Table::append`].
    pub fn append(&self, appends: &[Append<'_>], stamp: Stamp, floor: i64) -> String {
        let names = array(appends.iter().map(|append| to_hex(append.name)));
        let records = array(appends.iter().map(|append| &append.record));
        let [expected, until, reach] = [0, 1, 2]
            .map(|column| array(appends.iter().map(|append| append.numbers(stamp)[column])));
        format!(
            "{PLANNING}EXECUTE dlock_append_{} ({names}, {expected}, {until}, {reach}, {records}, {floor}, {});",
            self.id, stamp.0
        )
    }

    /// As [`Table::select`], after an append.
    pub fn select<'a>(&self, names: impl IntoIterator<Item = &'a [u8]>) -> String {
        let names = array([FLOOR].into_iter().chain(names).map(to_hex));
        format!("EXECUTE dlock_select_{} ({names});", self.id)
    }
}

/// Numbers, hex and journal text hold no quote of either kind, and no backslash.
fn array(items: impl Iterator<Item: Display>) -> String {
    let mut list = String::new();
    for item in items {
        let _ = write!(list, "\"{item}\",");
    }
    format!("'{{{}}}'", list.strip_suffix(',').unwrap_or_default())
}

//! A whole write as one statement, which appends the records and returns their rows and the floor.
//!
//! A database takes longer to read and plan a batch than to run it, so the statement is prepared too.

use super::append::{Append, Appends};
use super::dialect::{COMMIT_DURABLY, Dialect, TAG};
use super::request::{Ability, Access, Request, Value};
use super::table::{FLOOR, Table};

/// Without arrays, each number of rows needs a statement, and MariaDB limits the total over all clients.
const MOST_BOUND_ROWS: usize = 8;

#[derive(Debug)]
pub struct Shortcut {
    /// PostgreSQL's one, or else one for each number of rows.
    statements: Vec<String>,
}

impl Shortcut {
    pub fn new(table: &Table) -> Self {
        let statements = match table.dialect {
            Dialect::Postgres => vec![for_arrays(table)],
            _ => Vec::from_iter((1..=MOST_BOUND_ROWS).map(|rows| for_rows(table, rows))),
        };
        Self { statements }
    }

    /// The result may lack a row that is not dlock's. It lacks the floor unless that is sure to be current.
    pub fn request<'a>(
        &'a self,
        table: &Table,
        appends: &'a Appends<'_>,
        ability: Ability,
    ) -> Request<'a> {
        let Appends { rows, stamp, floor } = appends;
        let names = rows.iter().map(|row| row.name);
        let last = rows.last().map_or(FLOOR, |row| row.name);
        let (statement, mut values) = match (ability, table.dialect) {
            (Ability::Prepared, Dialect::Postgres) => {
                let numbers =
                    |of: fn(&Append<'_>) -> i64| Value::Numbers(rows.iter().map(of).collect());
                let values = vec![
                    Value::Names(names.collect()),
                    numbers(|row| row.expected),
                    numbers(|row| row.until),
                    numbers(|row| row.reach),
                    Value::Number(*floor),
                    Value::Texts(rows.iter().map(|row| &*row.record).collect()),
                ];
                (&self.statements[0], values)
            }
            (Ability::Prepared, _) if (1..=MOST_BOUND_ROWS).contains(&rows.len()) => {
                let values = rows.iter().flat_map(|row| {
                    [
                        Value::Name(row.name),
                        Value::Number(row.expected),
                        Value::Number(row.until),
                        Value::Number(row.reach),
                        Value::Number(*floor),
                        Value::Text(&row.record),
                    ]
                });
                (&self.statements[rows.len() - 1], values.collect())
            }
            (Ability::Scripts, _) | (_, Dialect::Postgres) => {
                return Request::new(Access::Write, table.append(appends) + &table.select(names));
            }
            _ => {
                let merge = table.merge(&table.selected(appends), &stamp.0.to_string());
                let returning = returning(table, &table.dialect.bytes(last));
                return Request::new(Access::Alone, merge + &returning);
            }
        };
        values.extend([Value::Number(stamp.0), Value::Name(last)]);
        Request {
            access: Access::Alone,
            sql: statement.into(),
            values,
        }
    }
}

fn for_arrays(table: &Table) -> String {
    let cells = ["name", "expected", "until", "reach", "record"];
    let rows = format!(
        "SELECT {} FROM (SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($6), {}) \
         AS offered ({}, now) WHERE {COMMIT_DURABLY}",
        table.offer(cells, "now", "$5"),
        table.dialect.now(),
        cells.join(", "),
    );
    [TAG, &table.merge(&rows, "$7"), &returning(table, "$8")].concat()
}

fn for_rows(table: &Table, rows: usize) -> String {
    let row = format!("({})", table.offer(["?"; 5], table.dialect.now(), "?"));
    let rows = format!("VALUES {}", vec![row; rows].join(", "));
    table.merge(&rows, "?") + &returning(table, "?")
}

/// The floor comes with the `last` row, so it is read once all are locked.
fn returning(table: &Table, last: &str) -> String {
    let (row, floor, name) = (table.written_text(), table.floor_text(), &table.name);
    let is_floor = format!("name = {}", table.dialect.bytes(FLOOR));
    let condition = match table.dialect {
        // The statement sees the floor as it was when it began. A sweep since then has set its `xmax`,
        // which is otherwise zero, or the mark of the upsert that wrote it.
        Dialect::Postgres => is_floor + " AND (xmax = 0 OR xmax = xmin)",
        // A locking read sees the latest, or nothing while a sweep has it. A constant name would be looked
        // up first, and then a sweep could wait for it while this waits for the sweep's rows.
        Dialect::MySql => format!("name = left({name}.name, 0) LOCK IN SHARE MODE SKIP LOCKED"),
        // It has one writer at a time.
        Dialect::Sqlite => is_floor,
    };
    format!(
        " RETURNING {row} AS written, CASE WHEN name = {last} THEN \
         (SELECT {floor} FROM {name} AS dlock_floor_row WHERE {condition}) END AS floor_text"
    )
}

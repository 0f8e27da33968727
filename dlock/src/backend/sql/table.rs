//! The lock table: its rows, and every statement on it but the [`append`](super::append).
//!
//! Values are written into scripts as numbers, hex and journal text, none of which can hold a quote.
//! So a whole transaction is one message, and works without prepared statements, which a pooler would lose.

use std::time::Duration;

use super::dialect::{Dialect, from_hex};
use super::journal::{Compaction, Journal};
use super::request::Cells;
use crate::backend::StoreError;
use crate::backend::rules::text::{Stamp, VERSION};
use crate::backend::rules::{Micros, micros};

/// The name of the row that no key can have. Its `fence` is the floor: no less than the fence of any
/// row that was swept. Its `stamp` is when the table was last swept, its `expires_at` is when the next
/// sweep is due, and its `journal` is the [marker](super::marker).
pub const FLOOR: &[u8] = b"";

pub const COLUMNS: [&str; 5] = ["name", "stamp", "expires_at", "fence", "journal"];

/// With the longest key, this fills the `name` column.
const MAX_PREFIX_BYTES: usize = 256;

/// dlock writes no fence this great. Such a row is neither written nor swept, since it could overflow
/// and fail a whole batch, and as the floor it would spoil the fences of every key.
pub const MAX_FENCE: i64 = 1 << 53;

#[derive(Debug)]
pub struct Row {
    pub name: Vec<u8>,
    /// The stamp of the last write, or a negative number if that is unknown.
    pub stamp: Stamp,
    /// Nothing in the journal lasts longer.
    pub expires_at: Micros,
    /// No fence in the journal is greater.
    pub fence: i64,
    /// For the floor, the marker and then the [server](Dialect::server) that read it.
    pub journal: String,
    /// When the row was read, or zero if that was when its last record was written.
    pub now: Micros,
}

impl Row {
    /// Reads a result whose cells are each the text of a row, or null.
    pub fn parse_all(result: Vec<Cells>) -> Result<Vec<Self>, StoreError> {
        let rows = result.into_iter().flatten().flatten().map(Self::parse);
        rows.collect::<Option<_>>().ok_or_else(|| {
            StoreError::config("the lock table's columns are not dlock's; set another `table`")
        })
    }

    fn parse(mut text: String) -> Option<Self> {
        let mut fields = text.splitn(6, ' ');
        let name = from_hex(fields.next()?)?;
        let mut number = || fields.next()?.parse().ok();
        let (stamp, expires_at, fence, now) = (number()?, number()?, number()?, number()?);
        let journal_start = text.len() - fields.next()?.len();
        text.drain(..journal_start);
        Some(Self {
            name,
            stamp: Stamp(stamp),
            expires_at,
            fence,
            journal: text,
            now,
        })
    }

    /// Gives `None` for a row that this version of dlock did not write.
    pub fn replay(&self, grace: Duration, earlier: Option<Journal>) -> Option<Journal> {
        Journal::replay(&self.journal, grace, earlier).filter(|_| self.fence < MAX_FENCE)
    }
}

#[derive(Debug)]
pub struct Table {
    pub dialect: Dialect,
    /// Quoted.
    pub name: String,
    /// As the URL has it.
    pub given_name: String,
    /// See [`Dialect::server`].
    pub server: String,
    prefix: String,
}

impl Table {
    pub fn new(dialect: Dialect, name: &str, prefix: String) -> Result<Self, StoreError> {
        if prefix.len() > MAX_PREFIX_BYTES {
            return Err(StoreError::config(format!(
                "the URL parameter `prefix` must have at most {MAX_PREFIX_BYTES} bytes"
            )));
        }
        let quoted = dialect.quote(name).map_err(|problem| {
            StoreError::config(format!("the URL parameter `table` is invalid: {problem}"))
        })?;
        Ok(Self {
            dialect,
            server: dialect.server(&quoted),
            name: quoted,
            given_name: name.into(),
            prefix,
        })
    }

    pub fn name_of(&self, key: &str) -> Vec<u8> {
        [&self.prefix, key].map(str::as_bytes).concat()
    }

    pub fn key_of<'a>(&self, name: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(name).ok()?.strip_prefix(&self.prefix)
    }

    pub fn create(&self) -> String {
        let (name, number, journal, options) = match self.dialect {
            Dialect::Postgres => ("bytea", "bigint", "text", ""),
            Dialect::MySql => (
                "VARBINARY(1280)",
                "BIGINT",
                "LONGBLOB",
                " ENGINE = InnoDB ROW_FORMAT = DYNAMIC",
            ),
            Dialect::Sqlite => ("BLOB", "INTEGER", "TEXT", " WITHOUT ROWID"),
        };
        format!(
            "CREATE TABLE IF NOT EXISTS {} (name {name} PRIMARY KEY, stamp {number} NOT NULL, \
             expires_at {number} NOT NULL, fence {number} NOT NULL, journal {journal} NOT NULL)\
             {options};",
            self.name
        )
    }

    /// Reads the named rows and the floor.
    pub fn select<'a>(&self, names: impl IntoIterator<Item = &'a [u8]>) -> String {
        let names = [FLOOR].into_iter().chain(names);
        let names: Vec<_> = names.map(|name| self.dialect.bytes(name)).collect();
        let (floor, marker) = (&names[0], self.marker_and_server());
        let journal = format!("CASE WHEN name = {floor} THEN {marker} ELSE journal END");
        self.select_where(&journal, &format!("name IN ({})", names.join(", ")))
    }

    /// Reads the first rows that may be in use among those whose names start with `start`.
    pub fn page(&self, start: &[u8], after: &[u8], size: usize) -> String {
        // UTF-8 has no such byte.
        let end = [start, &[0xFF]].concat();
        let [start, after, end] = [start, after, &end].map(|name| self.dialect.bytes(name));
        self.select_where(
            "journal",
            &format!(
                "name >= {start} AND name > {after} AND name < {end} AND expires_at >= {} \
             ORDER BY name LIMIT {size}",
                self.dialect.now()
            ),
        )
    }

    fn select_where(&self, journal: &str, condition: &str) -> String {
        let row = self.text_of(self.dialect.hex_name(), self.dialect.now(), journal);
        format!("SELECT {row} FROM {} WHERE {condition};", self.name)
    }

    /// The text of a row that the statement has just written, whose last record has the time.
    pub fn written_text(&self) -> String {
        self.text_of(self.dialect.hex_name(), "0", "journal")
    }

    pub fn floor_text(&self) -> String {
        let dialect = self.dialect;
        self.text_of(
            dialect.empty_text(),
            dialect.now(),
            &self.marker_and_server(),
        )
    }

    fn marker_and_server(&self) -> String {
        self.dialect.concat(&["journal", "' '", &self.server])
    }

    /// A whole row and the time as one cell, since the drivers spend more on a column than on its text.
    /// It is never null, so that a row with a null in it is not taken for a missing one.
    fn text_of(&self, name: &str, now: &str, journal: &str) -> String {
        let cells = [name, "stamp", "expires_at", "fence", now, journal];
        match self.dialect {
            // In older versions, `concat_ws` skips empty text.
            Dialect::Sqlite => format!("coalesce({}, '')", cells.join(" || ' ' || ")),
            Dialect::Postgres | Dialect::MySql => format!("concat_ws(' ', {})", cells.join(", ")),
        }
    }

    pub fn compact(&self, name: &[u8], compaction: &Compaction) -> String {
        let Compaction { marker, .. } = compaction;
        let snapshot = format!("'{}'", compaction.snapshot);
        let rest = format!("substr(journal, {})", compaction.len + 1);
        self.update(
            name,
            &format!("journal = {}", self.dialect.concat(&[&snapshot, &rest])),
            &format!(
                "substr(journal, {}, {}) = '{marker}'",
                compaction.offset + 1,
                marker.len()
            ),
        )
    }

    /// Replaces a journal that cannot be read by an empty one, which remembers the row's fence.
    pub fn reset(&self, name: &[u8], stamp: Stamp) -> String {
        let header = format!("'{VERSION}0 {} '", Stamp::SNAPSHOT.0);
        let fence = format!("CASE WHEN fence > 0 AND fence < {MAX_FENCE} THEN fence ELSE 0 END");
        let journal = self.dialect.concat(&[&header, &fence, "'\n'"]);
        let changes = format!(
            "journal = {journal}, fence = {fence}, expires_at = 0, stamp = {}",
            stamp.0
        );
        self.update(name, &changes, "true")
    }

    /// Lets a row be swept, if the write with this stamp left it empty and was its last.
    pub fn expire(&self, name: &[u8], stamp: Stamp) -> String {
        self.update(name, "expires_at = 0", &format!("stamp = {}", stamp.0))
    }

    pub fn update(&self, name: &[u8], changes: &str, condition: &str) -> String {
        let (table, name) = (&self.name, self.dialect.bytes(name));
        format!("UPDATE {table} SET {changes} WHERE name = {name} AND {condition};")
    }

    /// Of the `size` rows after `after`: the last one's name if there are that many, the greatest fence of
    /// those that expired before `cutoff`, and when the first of the others expires.
    pub fn survey(&self, after: &[u8], size: usize, cutoff: Micros) -> String {
        let (name, after) = (self.dialect.hex_name(), self.dialect.bytes(after));
        let rows = format!("FROM {} WHERE name > {after} ORDER BY name", self.name);
        format!(
            "SELECT (SELECT {name} FROM (SELECT name {rows} LIMIT 1 OFFSET {}) AS last_row), \
             max(CASE WHEN expires_at < {cutoff} THEN fence END), \
             min(CASE WHEN expires_at >= {cutoff} THEN expires_at END) \
             FROM (SELECT fence, expires_at {rows} LIMIT {size}) AS page_rows WHERE fence < {MAX_FENCE};",
            size - 1
        )
    }

    /// Makes the floor row, or raises its `fence` and sets its `changed` columns. The next sweep is due in
    /// `sweep_in`, and the last one was at `swept_at`.
    pub fn write_floor(
        &self,
        fence: impl std::fmt::Display,
        sweep_in: Duration,
        swept_at: &str,
        marker: &str,
        changed: &[&str],
    ) -> String {
        let (dialect, greatest) = (self.dialect, self.dialect.greatest());
        let (name, now, pause) = (dialect.bytes(FLOOR), dialect.now(), micros(sweep_in));
        let row = format!("VALUES ({name}, {swept_at}, {now} + {pause}, {fence}, {marker})");
        let (old_fence, new_fence) = dialect.old_and_new("fence");
        let mut changes = vec![("fence", format!("{greatest}({old_fence}, {new_fence})"))];
        changes.extend(
            changed
                .iter()
                .map(|&column| (column, dialect.old_and_new(column).1)),
        );
        dialect.upsert(&self.name, &COLUMNS, &row, &changes, "true") + ";"
    }

    /// Deletes the rows of a range that expired before `cutoff`, and that the floor covers.
    pub fn delete_expired(
        &self,
        after: &[u8],
        through: Option<&[u8]>,
        cutoff: Micros,
        floor: i64,
    ) -> String {
        let (table, dialect) = (&self.name, self.dialect);
        let (after, now) = (dialect.bytes(after), dialect.now());
        let mut condition = format!(
            "name > {after} AND expires_at < {cutoff} AND expires_at < {now} AND fence <= {floor}"
        );
        if let Some(through) = through {
            condition += &format!(" AND name <= {}", dialect.bytes(through));
        }
        if dialect == Dialect::Postgres {
            // It would lock rows in any order, and takes a second to notice a deadlock.
            condition = format!(
                "name = ANY(ARRAY(SELECT name FROM {table} WHERE {condition} FOR UPDATE SKIP LOCKED))"
            );
        }
        format!("DELETE FROM {table} WHERE {condition};")
    }

    /// Changes nothing, but needs every permission that locking does.
    pub fn rehearse(&self) -> String {
        let table = &self.name;
        let columns = COLUMNS.join(", ");
        format!(
            "INSERT INTO {table} ({columns}) SELECT {columns} FROM {table} WHERE false; \
             UPDATE {table} SET stamp = 0 WHERE false; DELETE FROM {table} WHERE false;"
        )
    }
}

//! The lock table: its rows, and every statement on it.
//!
//! Values are written into the statements, as numbers, hex and journal text, none of which can hold a
//! quote. So a whole transaction is one message, and works without prepared statements, which a
//! pooler would lose.

use super::dialect::{Dialect, from_hex};
use super::driver::Cells;
use super::identifier::quote;
use super::journal::{Compaction, Journal, Micros, SPARE_FENCES, Stamp, VERSION};
use crate::backend::StoreError;

/// The name of the row that no key can have. Its `fence` is the floor: no less than the fence of any
/// row that was swept. Its `expires_at` is when the next sweep is due.
pub const FLOOR: &[u8] = b"";

/// With the longest key, this fills the `name` column.
const MAX_PREFIX_BYTES: usize = 256;

/// For no more rows than this, another statement costs MySQL more than it saves.
const FEW_ROWS: usize = 8;

/// The most fences that one record uses.
const FENCE_STEP: u32 = SPARE_FENCES + 1;

/// dlock writes no fence this great. Such a row is neither written nor swept, since it could overflow
/// and fail a whole batch, and as the floor it would spoil the fences of every key.
const MAX_FENCE: i64 = 1 << 53;

#[derive(Debug)]
pub struct Row {
    pub name: Vec<u8>,
    /// The stamp of the last write, or a negative number if that is unknown.
    pub stamp: Stamp,
    /// Nothing in the journal lasts longer.
    pub expires_at: Micros,
    /// No fence in the journal is greater.
    pub fence: i64,
    pub journal: String,
    /// When the row was read.
    pub now: Micros,
}

impl Row {
    /// Reads the result of [`Table::select`] or [`Table::page`].
    pub fn parse(cells: Cells) -> Result<Self, StoreError> {
        let parse = || {
            let [name, stamp, expires_at, fence, now, journal] = cells.try_into().ok()?;
            Some(Self {
                name: from_hex(&name?)?,
                stamp: Stamp(stamp?.parse().ok()?),
                expires_at: expires_at?.parse().ok()?,
                fence: fence?.parse().ok()?,
                now: now?.parse().ok()?,
                journal: journal?,
            })
        };
        parse().ok_or_else(|| {
            StoreError::config("the lock table's columns are not dlock's; set another `table`")
        })
    }

    /// Gives `None` for a row that this version of dlock did not write.
    pub fn replay(&self) -> Option<Journal> {
        Journal::replay(&self.journal).filter(|_| self.fence < MAX_FENCE)
    }
}

/// One record for one row.
pub struct Append<'a> {
    pub name: &'a [u8],
    /// The text after the time.
    pub record: String,
    /// The longest that the record can make an entry last.
    pub reach: Micros,
    /// If the row still has this stamp, the entries that the record leaves alone end by this time.
    /// That lets `expires_at` fall, so that a released row is swept soon.
    pub unchanged: Option<(Stamp, Micros)>,
}

impl Append<'_> {
    /// The stamp to offer, when the other entries end if that was the row's, and the record's reach.
    pub fn numbers(&self, stamp: Stamp) -> [i64; 3] {
        // The offered stamp doubles as the expected one, negated so that it matches nothing if the
        // row turns out to be missing and is inserted with it.
        match self.unchanged {
            Some((Stamp(seen), until)) if seen > 0 => [-seen, until, self.reach],
            _ => [stamp.0, 0, self.reach],
        }
    }
}

#[derive(Debug)]
pub struct Table {
    pub dialect: Dialect,
    /// Quoted.
    pub name: String,
    prefix: String,
}

impl Table {
    pub fn new(dialect: Dialect, name: &str, prefix: String) -> Result<Self, StoreError> {
        if prefix.len() > MAX_PREFIX_BYTES {
            return Err(StoreError::config(format!(
                "the URL parameter `prefix` must have at most {MAX_PREFIX_BYTES} bytes"
            )));
        }
        let name = quote(name, dialect.quote_mark()).map_err(|problem| {
            StoreError::config(format!("the URL parameter `table` is invalid: {problem}"))
        })?;
        Ok(Self {
            dialect,
            name,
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
        self.dialect.create_table(&self.name)
    }

    /// Reads the named rows and the floor.
    pub fn select<'a>(&self, names: impl IntoIterator<Item = &'a [u8]>) -> String {
        let names = [FLOOR].into_iter().chain(names);
        let names: Vec<_> = names.map(|name| self.dialect.bytes(name)).collect();
        self.select_where(&format!("name IN ({})", names.join(", ")))
    }

    /// Reads the first rows that may be in use among those whose names start with `start`.
    pub fn page(&self, start: &[u8], after: &[u8], size: usize) -> String {
        // UTF-8 has no such byte.
        let end = [start, &[0xFF]].concat();
        let [start, after, end] = [start, after, &end].map(|name| self.dialect.bytes(name));
        self.select_where(&format!(
            "name >= {start} AND name > {after} AND name < {end} AND expires_at >= {} \
             ORDER BY name LIMIT {size}",
            self.dialect.now()
        ))
    }

    pub fn select_where(&self, condition: &str) -> String {
        let (name, now) = (self.dialect.hex_name(), self.dialect.now());
        format!(
            "SELECT {name}, stamp, expires_at, fence, {now}, journal FROM {} WHERE {condition};",
            self.name
        )
    }

    /// Appends a record to each row, making it if need be. Rows must come in the order of their names,
    /// so that two transactions do not deadlock.
    pub fn append(&self, appends: &[Append<'_>], stamp: Stamp, floor: i64) -> String {
        let (dialect, floor) = (self.dialect, floor.to_string());
        // Expressions are dear to plan, so each has its place once for all rows where it can.
        let (set_now, now) = match dialect == Dialect::MySql && appends.len() > FEW_ROWS {
            true => (format!("SET @dlock_now = {};", dialect.now()), "@dlock_now"),
            false => (String::new(), dialect.now()),
        };
        let rows = appends.iter().map(|append| {
            let [expected, until, reach] = append.numbers(stamp).map(|n| n.to_string());
            let (name, record) = (dialect.bytes(append.name), format!("'{}'", append.record));
            let cells = [&*name, &expected, &until, &reach, &record];
            match dialect {
                Dialect::MySql => format!("({})", self.offer(cells, now, &floor)),
                _ => format!("({})", cells.join(", ")),
            }
        });
        let rows = format!("VALUES {}", rows.collect::<Vec<_>>().join(", "));
        let stamp = stamp.0.to_string();
        if dialect == Dialect::MySql {
            return set_now + &self.merge(&rows, &stamp);
        }
        let cells = ["column1", "column2", "column3", "column4", "column5"];
        let offer = self.offer(cells, now, &floor);
        self.merge(
            &format!("SELECT {offer} FROM ({rows}) AS offered WHERE true"),
            &stamp,
        )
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
        let ours = format!(
            "substr({journal}, 1, {}) = '{VERSION}' AND {old_fence} < {MAX_FENCE}",
            VERSION.len()
        );
        dialect.upsert(&self.name, rows, &changes, &ours)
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

    fn update(&self, name: &[u8], changes: &str, condition: &str) -> String {
        let (table, name) = (&self.name, self.dialect.bytes(name));
        format!("UPDATE {table} SET {changes} WHERE name = {name} AND {condition};")
    }

    /// Of the `size` rows after `after`: the last one's name, if there are that many, and the greatest
    /// fence of those that have expired.
    pub fn survey(&self, after: &[u8], size: usize) -> String {
        let (name, now) = (self.dialect.hex_name(), self.dialect.now());
        let after = self.dialect.bytes(after);
        let rows = format!("FROM {} WHERE name > {after} ORDER BY name", self.name);
        format!(
            "SELECT (SELECT {name} FROM (SELECT name {rows} LIMIT 1 OFFSET {}) AS last_row), \
             (SELECT max(fence) FROM (SELECT fence, expires_at {rows} LIMIT {size}) AS page_rows \
             WHERE expires_at < {now} AND fence < {MAX_FENCE});",
            size - 1
        )
    }

    /// Raises the floor, and makes the next sweep due after `pause`.
    pub fn raise_floor(&self, floor: i64, pause: Micros) -> String {
        let (dialect, greatest) = (self.dialect, self.dialect.greatest());
        let (name, now) = (dialect.bytes(FLOOR), dialect.now());
        let (old_floor, new_floor) = dialect.old_and_new("fence");
        let (_, due) = dialect.old_and_new("expires_at");
        let row = format!("VALUES ({name}, 0, {now} + {pause}, {floor}, '')");
        let floor = format!("{greatest}({old_floor}, {new_floor})");
        let changes = [("expires_at", due), ("fence", floor)];
        dialect.upsert(&self.name, &row, &changes, "true")
    }

    /// Deletes the expired rows of a range that the floor covers.
    pub fn delete_expired(&self, after: &[u8], through: Option<&[u8]>, floor: i64) -> String {
        let (table, dialect) = (&self.name, self.dialect);
        let (after, now) = (dialect.bytes(after), dialect.now());
        let mut condition = format!("name > {after} AND expires_at < {now} AND fence <= {floor}");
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
        let columns = "name, stamp, expires_at, fence, journal";
        format!(
            "INSERT INTO {table} ({columns}) SELECT {columns} FROM {table} WHERE false; \
             UPDATE {table} SET stamp = 0 WHERE false; DELETE FROM {table} WHERE false;"
        )
    }
}

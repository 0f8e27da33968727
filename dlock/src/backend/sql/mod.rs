//! Locks in a table of PostgreSQL, MySQL or SQLite.

#[allow(dead_code)]
pub(crate) mod identifier;

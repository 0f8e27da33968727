//! The `dlock` command, as a shell would use it. Tests use SQLite where that will do.

#![cfg(target_os = "linux")]

mod doubt;
mod fleet;
mod inspect;
mod records;
mod run;
mod stopping;
mod terminal;

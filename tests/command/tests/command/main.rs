//! The `dlock` command, as a shell would use it. Tests use `memory://` or SQLite where those will do.

#![cfg(target_os = "linux")]

mod fleet;
mod inspect;
mod run;
mod stopping;
mod terminal;

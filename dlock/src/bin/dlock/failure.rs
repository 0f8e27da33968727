//! Why the command failed, and its exit status, as in `sysexits.h` and the shell.

use std::ffi::OsString;
use std::io;

pub const USAGE: u8 = 64;
const UNAVAILABLE: u8 = 69;
const OS_ERROR: u8 = 71;
const IO_ERROR: u8 = 74;
const TEMPORARY: u8 = 75;
const CONFIG: u8 = 78;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no store is named; pass --url or set DLOCK_URL, as in redis://127.0.0.1")]
    NoUrl,
    #[error(
        "memory:// lives in one process, so it would exclude nobody; for one host, use a file, as in \
         sqlite:///var/lib/locks.db"
    )]
    InMemory,
    #[error(transparent)]
    Lock(#[from] dlock::Error),
    #[error("cannot run {0:?}: {1}")]
    Start(OsString, io::Error),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("the system refused a request: {0}")]
    System(io::Error),
}

impl Failure {
    pub fn status(&self) -> u8 {
        use dlock::Error::{Config, InvalidKey, Lost, Unsupported};
        match self {
            Self::Lock(InvalidKey { .. }) => USAGE,
            Self::Lock(Lost { .. }) => TEMPORARY,
            Self::Lock(Config { .. } | Unsupported { .. }) | Self::NoUrl | Self::InMemory => CONFIG,
            Self::Lock(_) => UNAVAILABLE,
            Self::Start(_, error) if error.kind() == io::ErrorKind::NotFound => NOT_FOUND,
            Self::Start(..) => NOT_EXECUTABLE,
            Self::Output(_) => IO_ERROR,
            Self::System(_) => OS_ERROR,
        }
    }
}

//! Where a server listens.

use std::fmt;
use std::path::PathBuf;

use crate::backend::url::Host;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Address {
    pub fn tcp(host: &str, port: u16) -> Self {
        let host = host.to_owned();
        Self::Tcp { host, port }
    }

    /// An address that this server gave for a peer. It leaves out the host if that is its own.
    pub fn peer(&self, host: &str, port: u16) -> Self {
        match (self, host) {
            (Self::Tcp { host, .. }, "" | "?") => Self::tcp(host, port),
            (Self::Unix(_), "" | "?") => self.clone(),
            _ => Self::tcp(host, port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It may have been read from a server.
        let text = match self {
            Self::Tcp { host, port } => {
                let name = host.clone();
                Host { name, port: None }.address(*port)
            }
            Self::Unix(path) => path.display().to_string(),
        };
        write!(f, "{}", text.escape_debug())
    }
}

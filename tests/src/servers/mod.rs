//! Launchers of real servers, built on [`Server`](crate::process::Server).

pub mod redis;
pub mod sql;

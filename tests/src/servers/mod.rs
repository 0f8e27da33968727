//! Launchers of real servers, built on [`Server`](crate::process::Server).

pub mod ensemble;
pub mod etcd;
pub mod kubernetes;
pub mod mongodb;
pub mod object;
pub mod redis;
pub mod sql;
pub mod zookeeper;

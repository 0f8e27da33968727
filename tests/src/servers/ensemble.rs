//! What the launchers of etcd and ZooKeeper have in common.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use crate::certs::Certs;
use crate::process::{Server, wait_until};

/// How to start an [`Ensemble`].
#[derive(Clone, Copy, Debug)]
pub struct Setup<'a> {
    /// The number of members.
    pub size: usize,
    /// Keeps the server's own durability and timing, for benchmarks. Tests trade them for speed.
    pub stock: bool,
    /// Serves TLS at each member's `tls_port`, and demands a client certificate there.
    pub certs: Option<&'a Certs>,
}

impl Setup<'_> {
    /// One server, for tests.
    pub const SINGLE: Self = Self {
        size: 1,
        stock: false,
        certs: None,
    };

    /// Three servers, for tests.
    pub const THREE: Self = Self {
        size: 3,
        ..Self::SINGLE
    };
}

/// One server of an [`Ensemble`].
#[derive(Debug)]
pub struct Member {
    /// The process, to kill, restart, freeze or thaw.
    pub server: Server,
    /// The loopback port for clients.
    pub port: u16,
    /// The loopback port for TLS clients, open only with [`Setup::certs`].
    pub tls_port: u16,
}

/// One or more servers that agree by majority.
pub trait Ensemble: Send + Sync + Sized + 'static {
    /// The scheme of dlock's URLs.
    const SCHEME: &str;

    /// Starts the members, and waits until all of them serve.
    fn start(setup: Setup<'_>) -> Self;

    /// The members, running or not.
    fn members(&self) -> &[Member];

    /// Whether a member leads, or `None` if it does not serve.
    fn leads(&self, member: usize) -> Option<bool>;

    /// Cuts a member off from the majority, unless the ensemble is stock. Its clients still reach it.
    fn isolate(&self, member: usize);

    /// Ends every [`isolate`](Self::isolate).
    fn heal(&self);

    /// The index of the leading member, once there is one.
    fn leader(&self) -> usize {
        let mut leader = None;
        wait_until("a leader", || {
            leader = (0..self.members().len()).find(|&member| self.leads(member) == Some(true));
            leader.is_some()
        });
        leader.expect("just found")
    }

    /// Waits until a member serves, as after a restart.
    fn wait_for(&self, member: usize) {
        let server = &self.members()[member].server;
        server.wait_until(|| self.leads(member).is_some());
    }

    /// Every member, as `host:port,host:port`.
    fn hosts(&self) -> String {
        let host = |member: &Member| format!("127.0.0.1:{}", member.port);
        let hosts: Vec<_> = self.members().iter().map(host).collect();
        hosts.join(",")
    }

    /// dlock's URL for every member.
    fn url(&self) -> String {
        format!("{}://{}", Self::SCHEME, self.hosts())
    }

    /// dlock's URL for one port, such as a proxy's.
    fn url_at(port: u16) -> String {
        format!("{}://127.0.0.1:{port}", Self::SCHEME)
    }
}

/// Sends `request`, and reads until the server closes the connection.
pub(super) fn exchange(port: u16, request: &str) -> Option<String> {
    let patience = Duration::from_secs(2);
    let address = (Ipv4Addr::LOCALHOST, port).into();
    let mut stream = TcpStream::connect_timeout(&address, patience).ok()?;
    stream.set_read_timeout(Some(patience)).ok()?;
    stream.write_all(request.as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    Some(reply)
}

/// The value in a line of `report` that is `name`, white space and a value.
pub(super) fn field<'a>(report: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = (report.lines()).filter_map(|line| line.split_once(char::is_whitespace));
    pairs.find_map(|(key, value)| (key == name).then_some(value.trim()))
}

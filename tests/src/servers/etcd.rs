//! etcd, alone or as a cluster. Starting it needs no `protoc`.

use std::process::Command;

use super::ensemble::{Ensemble, Member, Setup, exchange, field};
use crate::process::{Server, find_program, free_port};
use crate::proxy::{Direction, Proxy};

/// A running etcd cluster.
#[derive(Debug)]
pub struct Etcd {
    members: Vec<Member>,
    /// What each member sends its peers passes through its link. A stock cluster has none.
    links: Vec<Proxy>,
}

impl Etcd {
    /// One of a member's Prometheus metrics.
    pub fn metric(&self, member: usize, name: &str) -> Option<f64> {
        let report = exchange(self.members[member].port, "GET /metrics HTTP/1.0\r\n\r\n")?;
        field(&report, name)?.parse().ok()
    }

    /// An `etcdctl` command for this cluster.
    pub fn ctl(&self) -> Command {
        let mut command = Command::new(find_program("etcdctl"));
        command.env("ETCDCTL_API", "3");
        command.args(["--dial-timeout=60s", "--command-timeout=60s"]);
        command.arg("--endpoints").arg(self.hosts());
        command
    }

    /// Runs `etcdctl`, which must succeed, and returns its output.
    pub fn run_ctl(&self, arguments: &[&str]) -> String {
        let output = self.ctl().args(arguments).output().expect("run etcdctl");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "etcdctl {arguments:?}: {errors}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

impl Ensemble for Etcd {
    const SCHEME: &str = "etcd";

    fn start(setup: Setup<'_>) -> Self {
        let ports: Vec<_> = (0..setup.size).map(|_| free_port()).collect();
        let linked = ports.iter().filter(|_| !setup.stock);
        let links: Vec<_> = linked.copied().map(Proxy::start).collect();
        let advertised = |index: usize| http(links.get(index).map_or(ports[index], Proxy::port));
        let peers: Vec<_> = (0..setup.size).map(advertised).collect();
        let members = (0..setup.size).map(|index| launch(index, ports[index], &peers, setup));
        let etcd = Self {
            members: members.collect(),
            links,
        };
        (0..setup.size).for_each(|member| etcd.wait_for(member));
        etcd
    }

    fn members(&self) -> &[Member] {
        &self.members
    }

    fn isolate(&self, member: usize) {
        self.links[member].silence(Direction::Both);
    }

    fn heal(&self) {
        self.links.iter().for_each(Proxy::heal);
    }

    fn leads(&self, member: usize) -> Option<bool> {
        let has_leader = self.metric(member, "etcd_server_has_leader")? == 1.0;
        let leads = self.metric(member, "etcd_server_is_leader")? == 1.0;
        has_leader.then_some(leads)
    }
}

fn launch(index: usize, peer_port: u16, peers: &[String], setup: Setup<'_>) -> Member {
    let server = Server::new(&format!("etcd {index}"));
    let (port, tls_port) = (free_port(), free_port());
    let named = |(index, url)| format!("member{index}={url}");
    let cluster: Vec<_> = peers.iter().enumerate().map(named).collect();
    let mut clients = http(port);

    let mut command = server.command(find_program("etcd"));
    if let Some(certs) = setup.certs {
        clients += &format!(",https://127.0.0.1:{tls_port}");
        command.arg("--cert-file").arg(&certs.server_cert);
        command.arg("--key-file").arg(&certs.server_key);
        command.arg("--trusted-ca-file").arg(&certs.ca);
        command.arg("--client-cert-auth");
    }
    if !setup.stock {
        command.args(["--unsafe-no-fsync", "--bcrypt-cost=4"]);
    }
    command
        .args(["--name", &format!("member{index}"), "--data-dir", "data"])
        .args(["--listen-client-urls", &clients])
        .args(["--advertise-client-urls", &clients])
        .args(["--listen-peer-urls", &http(peer_port)])
        .args(["--initial-advertise-peer-urls", &peers[index]])
        .args(["--initial-cluster", &cluster.join(",")]);
    server.start(command);
    Member {
        server,
        port,
        tls_port,
    }
}

fn http(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

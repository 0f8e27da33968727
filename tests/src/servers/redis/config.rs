//! The settings that all servers of a deployment share.

use std::sync::Arc;
use std::time::Duration;

use crate::certs::Certs;

/// How to start the servers of a deployment.
#[derive(Clone, Debug)]
pub struct RedisConfig {
    pub(super) program: &'static str,
    pub(super) lines: Vec<String>,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) sentinel_password: Option<String>,
    pub(super) certs: Option<Arc<Certs>>,
    pub(super) proxied: bool,
    pub(super) has_shiftable_clock: bool,
    pub(super) failure_timeout: Duration,
}

impl Default for RedisConfig {
    fn default() -> Self {
        Self {
            program: "redis-server",
            lines: Vec::new(),
            user: None,
            password: None,
            sentinel_password: None,
            certs: None,
            proxied: false,
            has_shiftable_clock: false,
            // Long enough that a loaded machine causes no failover.
            failure_timeout: Duration::from_secs(30),
        }
    }
}

impl RedisConfig {
    /// Runs another server that reads Redis's settings, such as `valkey-server`.
    pub fn program(mut self, program: &'static str) -> Self {
        self.program = program;
        self
    }

    /// Adds a line of `redis.conf`, such as `maxmemory 10mb`. It overrides the launcher's own.
    pub fn set(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Requires the default user's password, which must need no escaping in a URL.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.into());
        self.set(format!("requirepass {password}"))
    }

    /// Turns the default user off, and makes URLs log in as a user with these ACL rules.
    pub fn user(mut self, name: &str, password: &str, rules: &str) -> Self {
        self.user = Some(name.into());
        self.password = Some(password.into());
        self.set("user default off")
            .set(format!("user {name} on >{password} {rules}"))
    }

    /// Requires a password on the Sentinels themselves.
    pub fn sentinel_password(mut self, password: &str) -> Self {
        self.sentinel_password = Some(password.into());
        self
    }

    /// Speaks only TLS, under a new private authority, and requires client certificates.
    pub fn tls(self) -> Self {
        self.tls_with(Certs::generate())
    }

    /// As [`tls`](Self::tls), with these certificates.
    pub fn tls_with(mut self, certs: Certs) -> Self {
        self.certs = Some(Arc::new(certs));
        self
    }

    /// Puts a [`link`](super::RedisServer::link) in front of each server, and announces its port. Clients,
    /// replicas and Sentinels then all pass through it; the cluster bus does not.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Runs each server under libfaketime, for [`shift_clock`](super::RedisServer::shift_clock).
    pub fn shiftable_clock(mut self) -> Self {
        self.has_shiftable_clock = true;
        self
    }

    /// How long Sentinel or Cluster waits for a silent primary before it fails over. 30 s by default.
    pub fn failure_timeout(mut self, timeout: Duration) -> Self {
        self.failure_timeout = timeout;
        self
    }

    /// `scheme` is the form without TLS.
    pub(super) fn url(&self, scheme: &str, ports: &[u16], path: &str) -> String {
        let credentials = self.password.as_ref().map_or(String::new(), |password| {
            format!("{}:{password}@", self.user.as_deref().unwrap_or_default())
        });
        let hosts: Vec<_> = ports
            .iter()
            .map(|port| format!("127.0.0.1:{port}"))
            .collect();
        let location = format!("{credentials}{}{path}", hosts.join(","));
        let Some(certs) = &self.certs else {
            return format!("{scheme}://{location}");
        };
        let (store, topology) = scheme.split_at(scheme.find('+').unwrap_or(scheme.len()));
        format!(
            "{store}s{topology}://{location}?tls_ca={}&tls_cert={}&tls_key={}",
            certs.ca.display(),
            certs.client_cert.display(),
            certs.client_key.display(),
        )
    }

    pub(super) fn listening_lines(&self, port: u16) -> String {
        let Some(certs) = &self.certs else {
            return format!("port {port}");
        };
        format!(
            "port 0
             tls-port {port}
             tls-replication yes
             tls-cluster yes
             tls-ca-cert-file {:?}
             tls-cert-file {:?}
             tls-key-file {:?}",
            certs.ca, certs.server_cert, certs.server_key,
        )
    }
}

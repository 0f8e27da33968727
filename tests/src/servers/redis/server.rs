//! One `redis-server` process.

use std::path::PathBuf;

use redis::{Connection, FromRedisValue, RedisResult};

use super::RedisConfig;
use crate::certs::Certs;
use crate::process::{PATIENCE, Server, find_program, free_port, wait_until};
use crate::proxy::Proxy;

/// The password of the users `admin`, `replica` and `sentinel`. Each party has a user of its own, so that
/// a test can restrict clients, or shut one party out, and leave the rest working.
pub(super) const INTERNAL_PASSWORD: &str = "internal";

/// One server, which keeps no data over a restart unless its settings say so.
///
/// The harness talks to it over a Unix socket, as a user that may do anything.
#[derive(Debug)]
pub struct RedisServer {
    link: Option<Proxy>,
    process: Server,
    config: RedisConfig,
    own_port: u16,
}

impl RedisServer {
    /// Starts a server with no password and no TLS.
    pub fn start() -> Self {
        Self::start_with(&RedisConfig::default())
    }

    /// Starts a server with these settings.
    pub fn start_with(config: &RedisConfig) -> Self {
        let server = Self::prepare("redis", config);
        server.launch_store("");
        server
    }

    /// Picks ports and starts nothing, for settings that mention them.
    pub(super) fn prepare(name: &str, config: &RedisConfig) -> Self {
        let own_port = free_port();
        Self {
            link: config.proxied.then(|| Proxy::start(own_port)),
            process: Server::new(&format!("{name} on port {own_port}")),
            config: config.clone(),
            own_port,
        }
    }

    pub(super) fn launch_store(&self, topology: &str) {
        let settings = format!(
            "save \"\"
             repl-diskless-sync no
             replica-announce-port {port}
             user replica on >{INTERNAL_PASSWORD} ~* &* +@all
             user sentinel on >{INTERNAL_PASSWORD} ~* &* +@all
             masteruser replica
             masterauth {INTERNAL_PASSWORD}
             {topology}
             {lines}",
            port = self.port(),
            lines = self.config.lines.join("\n"),
        );
        self.launch(&settings, &[]);
    }

    pub(super) fn launch(&self, settings: &str, arguments: &[&str]) {
        let file = format!(
            "bind 127.0.0.1
             {listening}
             unixsocket {socket:?}
             user admin on >{INTERNAL_PASSWORD} ~* &* +@all
             {settings}\n",
            listening = self.config.listening_lines(self.own_port),
            socket = self.socket(),
        );
        let mut command = self.process.command(find_program(self.config.program));
        command
            .arg(self.process.write("redis.conf", file))
            .args(arguments);
        if self.config.has_shiftable_clock {
            // The C library's allocator comes first, because jemalloc reads the clock as libfaketime starts.
            command
                .env(
                    "LD_PRELOAD",
                    "/usr/$LIB/faketime/libfaketime.so.1 libc.so.6",
                )
                .env("FAKETIME_TIMESTAMP_FILE", self.process.write("clock", "+0"))
                .env("FAKETIME_NO_CACHE", "1")
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        self.process.start(command);
        self.wait_until_ready();
    }

    /// The port for clients: that of the [`link`](Self::link), if there is one.
    pub fn port(&self) -> u16 {
        self.link.as_ref().map_or(self.own_port, Proxy::port)
    }

    /// A `redis://` or `rediss://` URL.
    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// The URL with another port, such as that of a test's own proxy.
    pub fn url_at(&self, port: u16) -> String {
        self.config.url("redis", &[port], "")
    }

    /// The path of its Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.process.dir().join("redis.sock")
    }

    /// The files of a [`tls`](RedisConfig::tls) server.
    pub fn certs(&self) -> &Certs {
        self.config.certs.as_ref().expect("a server with TLS")
    }

    /// The proxy in front of a [`proxied`](RedisConfig::proxied) server.
    pub fn link(&self) -> &Proxy {
        self.link.as_ref().expect("a proxied server")
    }

    /// The process, to kill, stop, freeze or thaw.
    pub fn process(&self) -> &Server {
        &self.process
    }

    /// Kills the server if it runs, and returns once it answers again on the same port.
    pub fn restart(&self) {
        self.process.restart();
        self.wait_until_ready();
    }

    /// Sets a [`shiftable_clock`](RedisConfig::shiftable_clock) so many seconds from the true time.
    pub fn shift_clock(&self, seconds: i64) {
        let next = self.process.write("next-clock", format!("{seconds:+}"));
        std::fs::rename(next, self.process.dir().join("clock")).expect("replace the clock's file");
        let (theirs, _): (i64, i64) = self.call(&["TIME"]);
        let ours = std::time::UNIX_EPOCH
            .elapsed()
            .expect("read the clock")
            .as_secs() as i64;
        assert!(
            (theirs - ours - seconds).abs() < 60,
            "this test needs libfaketime: run scripts/install-tools"
        );
    }

    /// A blocking connection that may do anything.
    pub fn connection(&self) -> Connection {
        self.connect().expect("connect to Redis")
    }

    /// Runs one command, which must succeed.
    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_call(words) {
            Ok(reply) => reply,
            Err(error) => panic!("{words:?} failed on port {}: {error}", self.own_port),
        }
    }

    /// Runs one command.
    pub fn try_call<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query(&mut self.connect()?)
    }

    /// One field of `INFO everything`, such as `connected_slaves` or `cmdstat_wait`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.call(&["INFO", "everything"]);
        info.lines()
            .find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// The names of all keys in database 0, sorted.
    pub fn keys(&self) -> Vec<String> {
        let keys: Vec<Vec<u8>> = self.call(&["KEYS", "*"]);
        let mut keys: Vec<_> = keys
            .iter()
            .map(|key| String::from_utf8_lossy(key).into_owned())
            .collect();
        keys.sort();
        keys
    }

    /// Whether the server runs, and takes itself for a primary.
    pub fn is_primary(&self) -> bool {
        self.process.is_running() && self.info("role").as_deref() == Some("master")
    }

    /// Drops its replicas and refuses them, while it goes on serving clients.
    pub fn shut_out_replicas(&self) {
        self.call::<()>(&["ACL", "SETUSER", "replica", "-@all"]);
        self.call::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
    }

    /// Refuses every command of its Sentinels, which then take it for dead and cannot demote it.
    pub fn shut_out_sentinels(&self) {
        self.call::<()>(&["ACL", "SETUSER", "sentinel", "-@all"]);
    }

    /// Ends both kinds of shutting out.
    pub fn readmit(&self) {
        for user in ["replica", "sentinel"] {
            self.call::<()>(&["ACL", "SETUSER", user, "+@all"]);
        }
    }

    /// Waits until this many replicas have copied the server's data and follow it.
    pub fn wait_for_replicas(&self, count: usize) {
        wait_until("replicas to catch up", || {
            let online = |index| {
                let replica = self.info(&format!("slave{index}")).unwrap_or_default();
                replica.contains("state=online")
            };
            (0..count).all(online)
        });
    }

    fn connect(&self) -> RedisResult<Connection> {
        let url = format!(
            "redis+unix://{}?user=admin&pass={INTERNAL_PASSWORD}",
            self.socket().display()
        );
        let connection = redis::Client::open(url)?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    fn wait_until_ready(&self) {
        self.process
            .wait_until(|| self.try_call::<()>(&["PING"]).is_ok());
    }
}

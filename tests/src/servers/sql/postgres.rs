//! PostgreSQL and PgBouncer.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sqlx::{Connection, PgConnection};

use super::Setup;
use crate::block_on;
use crate::process::{Server, Signal, find_program, find_program_in, libfaketime};

/// Only the administrator gets in unchecked, so that tests can make roles that need a password.
const ACCESS: &str = "host all postgres 127.0.0.1/32 trust
host replication postgres 127.0.0.1/32 trust
local all postgres trust
host all all 127.0.0.1/32 scram-sha-256
";

pub(super) fn url(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}

pub(super) fn start(port: u16, setup: Setup<'_>) -> Server {
    let server = new_server();
    let mut initdb = server.command(program("initdb"));
    initdb.args(["-D", "data", "-U", "postgres", "-A", "trust"]);
    server.run(initdb.args(["-E", "UTF8", "--no-locale", "--no-sync"]));
    let by_certificate = setup.tls.map(|_| "hostssl all dlock 127.0.0.1/32 cert\n");
    server.write(
        "data/pg_hba.conf",
        [by_certificate.unwrap_or(""), ACCESS].concat(),
    );
    run(server, port, setup)
}

pub(super) fn start_standby(port: u16, primary: u16) -> Server {
    let server = new_server();
    let mut copy = server.command(program("pg_basebackup"));
    copy.args(["-D", "data", "-d", &url(primary), "--write-recovery-conf"]);
    server.run(copy.args(["--checkpoint=fast", "--no-sync"]));
    run(server, port, Setup::default())
}

/// The file is replaced whole, since the server reads it each time that it reads the clock.
pub(super) fn shift_clock(server: &Server, seconds: i64) {
    let next = server.write("clock.next", format!("{seconds:+}\n"));
    fs::rename(next, server.dir().join("clock")).expect("set the server's clock");
}

fn new_server() -> Server {
    // A kill would leave its shared memory behind.
    Server::new("postgres")
        .unprivileged()
        .stop_with(Signal::QUIT)
}

fn run(server: Server, port: u16, setup: Setup<'_>) -> Server {
    let mut command = server.command(program("postgres"));
    if setup.fake_clock {
        shift_clock(&server, 0);
        command.env("LD_PRELOAD", libfaketime());
        command.env("FAKETIME_TIMESTAMP_FILE", server.dir().join("clock"));
        command.envs([
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ]);
    }
    command.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string()]);
    command.arg("-k").arg(server.dir());
    set(&mut command, "max_connections", "300");
    // Its files then live in the folder, and go with it.
    set(&mut command, "dynamic_shared_memory_type", "mmap");
    if !setup.durable {
        set(&mut command, "fsync", "off");
    }
    if let Some(certs) = setup.tls {
        let key = fs::read(&certs.server_key).expect("read the server's key");
        let key = server.write("server.key", key);
        set(&mut command, "ssl", "on");
        set(&mut command, "ssl_key_file", key.display());
        set(&mut command, "ssl_cert_file", certs.server_cert.display());
        set(&mut command, "ssl_ca_file", certs.ca.display());
    }
    server.start(command);
    server.wait_until(|| block_on(async { PgConnection::connect(&url(port)).await.is_ok() }));
    server
}

pub(super) fn start_pooler(port: u16, database_port: u16) -> Server {
    let server = Server::new("pgbouncer").unprivileged();
    let settings = format!(
        "[databases]
* = host=127.0.0.1 port={database_port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
max_client_conn = 500
server_round_robin = 1
server_login_retry = 1
ignore_startup_parameters = extra_float_digits
log_connections = 0
log_disconnections = 0
"
    );
    let mut command = server.command(find_program("pgbouncer"));
    command.arg(server.write("pgbouncer.ini", settings));
    server.start(command);
    server.wait_for_port(port);
    server
}

fn set(command: &mut Command, name: &str, value: impl std::fmt::Display) {
    command.args(["-c", &format!("{name}={value}")]);
}

/// Debian keeps the server's programs off `PATH`, in a folder for each version.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let mut folders: Vec<_> = versions.flatten().map(|v| v.path().join("bin")).collect();
    folders.sort();
    find_program_in(name, folders.into_iter().rev())
}

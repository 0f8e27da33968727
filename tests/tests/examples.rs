//! Runs every example, each of which checks its own outcome.

use std::collections::BTreeMap;
use std::env;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use dlock_tests::process::{is_listening, wait_until};
use dlock_tests::servers::redis::RedisServer;
use dlock_tests::servers::sql::{Engine, SqlServer};
use serde_json::{Deserializer, Value};

/// Each example's name and program. `cargo test` builds them only for some choices of targets.
static EXAMPLES: LazyLock<BTreeMap<String, PathBuf>> = LazyLock::new(|| {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args([
        "build",
        "--workspace",
        "--examples",
        "--message-format=json-render-diagnostics",
    ]);
    // The features and the environment of this test's own build, so that no dependency is rebuilt.
    cargo.args(cfg!(feature = "etcd").then_some("--all-features"));
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let example_in = |message: Value| {
        let (target, program) = (&message["target"], message["executable"].as_str()?);
        (target["kind"][0] == "example")
            .then_some((target["name"].as_str()?.into(), program.into()))
    };
    let messages = Deserializer::from_slice(&output.stdout).into_iter();
    let examples: BTreeMap<_, _> = messages
        .map(Result::unwrap)
        .filter_map(example_in)
        .collect();
    assert!(!examples.is_empty());
    examples
});

fn example(name: &str) -> Command {
    let mut command = Command::new(&EXAMPLES[name]);
    command.env_remove("DLOCK_URL");
    command
}

/// Returns what the example printed.
fn run(name: &str, url: Option<&str>) -> String {
    let output = example(name).args(url).output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(
        output.status.success(),
        "{name} on {url:?}:\n{stdout}{stderr}"
    );
    stdout.into()
}

fn run_all(url: Option<&str>) {
    for name in EXAMPLES.keys() {
        let printed = run(name, url);
        if name == "flash_sale" {
            let row = |name| printed.lines().find(|line| line.contains(name)).unwrap();
            assert!(row("a mutex per process").contains("oversold"), "{printed}");
            assert!(
                row("#[distributed_lock]").contains("sold out exactly"),
                "{printed}"
            );
        }
    }
}

#[test]
fn all_run_with_no_server() {
    run_all(None);
}

#[test]
#[ignore = "needs redis-server"]
fn all_run_on_redis() {
    run_all(Some(&RedisServer::start().url()));
}

#[test]
#[ignore = "needs postgres and mysqld"]
fn the_bank_runs_on_database_servers() {
    for engine in [Engine::Postgres, Engine::MySql] {
        let server = SqlServer::start(engine);
        run("transfer", Some(&server.url()));
        run("fencing", Some(&server.url()));
    }
}

#[test]
fn a_bad_url_fails_without_showing_its_password() {
    for name in EXAMPLES.keys() {
        let output = example(name)
            .arg("nonsense://ada:hunter2@127.0.0.1")
            .output()
            .unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success(), "{name}");
        assert!(
            error.contains("nonsense") && !error.contains("hunter2"),
            "{name}: {error}"
        );
    }
}

#[test]
fn the_flash_sales_servers_serve_until_it_is_killed() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = example("flash_sale");
    command
        .arg("--serve")
        .env("TMPDIR", folder.path())
        .stdout(Stdio::piped());
    let mut sale = command.spawn().unwrap();
    let mut output = BufReader::new(sale.stdout.take().unwrap());
    let port_in = |line: String| {
        line.split_once("127.0.0.1:")?
            .1
            .split_once('/')?
            .0
            .parse()
            .ok()
    };
    let lines = output.by_ref().lines().map_while(Result::ok);
    let ports: Vec<u16> = lines.filter_map(port_in).take(2).collect();
    let replies: Vec<_> = ports.iter().map(|&port| buy(port)).collect();
    sale.kill().unwrap();
    sale.wait().unwrap();

    let left = replies
        .iter()
        .map(|reply| reply.as_ref().unwrap().lines().last().unwrap());
    assert_eq!(
        left.collect::<Vec<_>>(),
        ["yours! 99 left", "yours! 98 left"]
    );
    wait_until("the servers to exit", || {
        !ports.iter().any(|&port| is_listening(port))
    });
}

fn buy(port: u16) -> std::io::Result<String> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    server.write_all(b"POST /buy/sneakers HTTP/1.0\r\nContent-Length: 0\r\n\r\n")?;
    std::io::read_to_string(server)
}

//! What a figure was measured on.

use std::process::Command;
use std::sync::LazyLock;
use std::{fs, thread};

use harness::process::find_program;

use crate::options::Options;
use crate::workers::without_panic;

const CARGO_LOCK: &str = include_str!("../../Cargo.lock");
const POM: &str = include_str!("../../peers/java/pom.xml");
const GO_MOD: &str = include_str!("../../peers/go/go.mod");

pub fn conditions(options: &Options) -> String {
    static MACHINE: LazyLock<String> = LazyLock::new(|| format!("{}. {}", hardware(), versions()));
    let (rounds, turn) = (options.rounds(), humantime::format_duration(options.turn));
    format!("Finals of {rounds} turns of {turn}, on {}.", *MACHINE)
}

fn hardware() -> String {
    let field = |file, name| {
        let text = fs::read_to_string(file).unwrap_or_default();
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_once(':'));
        value.map_or("unknown".into(), |(_, value)| value.trim().to_owned())
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let kibibytes = field("/proc/meminfo", "MemTotal")
        .trim_end_matches(" kB")
        .parse()
        .unwrap_or(0.0);
    format!(
        "{cores} cores ({}) and {:.0} GiB, shared by servers and clients",
        field("/proc/cpuinfo", "model name"),
        kibibytes / f64::from(1 << 20)
    )
}

/// Of whatever is installed.
fn versions() -> String {
    let printed = |program, argument| {
        let output =
            without_panic(|| Ok(Command::new(find_program(program)).arg(argument).output()?));
        output.map_or(String::new(), |output| {
            String::from_utf8_lossy(&output.stdout).into_owned()
        })
    };
    let after = |text: &str, marker| {
        text.split_once(marker)
            .map_or("", |(_, rest)| rest)
            .to_owned()
    };
    let zookeeper_jar = fs::canonicalize("/usr/share/java/zookeeper.jar").unwrap_or_default();
    let sources = [
        ("Linux", printed("uname", "-r")),
        ("Redis", printed("redis-server", "--version")),
        ("Valkey", printed("valkey-server", "--version")),
        ("PostgreSQL", printed("psql", "--version")),
        (
            "MariaDB",
            after(&printed("mariadb", "--version"), "Distrib"),
        ),
        ("etcd", printed("etcd", "--version")),
        ("ZooKeeper", zookeeper_jar.display().to_string()),
        ("Kubernetes", printed("kube-apiserver", "--version")),
        ("MongoDB", printed("mongod", "--version")),
        ("Rust", printed("rustc", "--version")),
        ("Java", printed("java", "--version")),
        ("Go", printed("go", "version")),
        ("redis-rs", after(CARGO_LOCK, "name = \"redis\"")),
        ("sqlx", after(CARGO_LOCK, "name = \"sqlx\"")),
        ("rslock", after(CARGO_LOCK, "name = \"rslock\"")),
        (
            "distributed-lock-redis",
            after(CARGO_LOCK, "name = \"distributed-lock-redis\""),
        ),
        ("Redisson", after(POM, ">redisson<")),
        ("Curator", after(POM, ">curator-recipes<")),
        ("go-redsync", after(GO_MOD, "redsync/v4 ")),
        ("rueidislock", after(GO_MOD, "redis/rueidis ")),
        ("client-go", after(GO_MOD, "k8s.io/client-go ")),
        ("etcd's Go client", after(GO_MOD, "etcd/client/v3 ")),
    ];
    let named = sources
        .iter()
        .filter_map(|(name, text)| Some(format!("{name} {}", first_version(text)?)));
    named.collect::<Vec<_>>().join(", ")
}

fn first_version(text: &str) -> Option<&str> {
    let numbers = text.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
    numbers
        .map(|number| number.trim_matches('.'))
        .find(|number| number.contains('.'))
}

//! What dlock's features bring into a user's project.

use std::process::Command;
use std::{env, fs};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn cargo(arguments: &[&str], folder: impl AsRef<std::path::Path>) -> String {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    let output = cargo
        .args(arguments)
        .arg("--offline")
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A project can have one crate that links to SQLite. This one stands for any version of rusqlite or sqlx.
#[test]
fn only_the_sqlite_feature_constrains_a_projects_sqlite() {
    let project = tempfile::tempdir().unwrap();
    let manifest = format!(
        r#"[package]
        name = "user"
        edition = "2024"
        links = "sqlite3"
        [lib]
        path = "build.rs"
        [dependencies]
        dlock = {{ path = "{ROOT}/dlock", features = ["tls", "postgres", "mysql", "etcd", "zookeeper"] }}"#
    );
    fs::write(project.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(project.path().join("build.rs"), "").unwrap();
    fs::copy(
        format!("{ROOT}/Cargo.lock"),
        project.path().join("Cargo.lock"),
    )
    .unwrap();
    cargo(&["update", "--workspace"], &project);
    let resolved = fs::read_to_string(project.path().join("Cargo.lock")).unwrap();
    assert!(resolved.contains("sqlx-postgres") && !resolved.contains("libsqlite3-sys"));
    for unused in ["mongodb", "object_store", "reqwest"] {
        assert!(!resolved.contains(&format!("\"{unused}\"")), "{unused}");
    }
}

#[test]
fn the_first_example_builds_only_its_own_stores() {
    let crates = cargo(
        &["tree", "--locked", "--edges=normal,build", "--prefix=none"],
        ROOT,
    );
    assert!(crates.contains("dlock-examples") && crates.contains("sqlx-sqlite"));
    for unused in [
        "sqlx-postgres",
        "sqlx-mysql",
        "zookeeper-client",
        "rustls",
        "tonic",
    ] {
        assert!(!crates.contains(unused), "{unused}");
    }
}

/// k8s-openapi does not build if two of its versions are chosen.
#[test]
fn only_kubernetes_latest_chooses_a_version_of_kubernetes() {
    for (feature, chooses) in [("kubernetes", false), ("kubernetes-latest", true)] {
        let tree = [
            "tree",
            "--locked",
            "--package=dlock",
            "--edges=normal",
            "--format={p} {f}",
        ];
        let crates = cargo(&[&tree[..], &["--features", feature]].concat(), ROOT);
        let line = crates.lines().find(|line| line.contains("k8s-openapi"));
        assert_eq!(line.unwrap().contains("v1_"), chooses, "{feature}");
    }
}

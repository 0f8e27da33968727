//! Builds programs that depend on release 0.1.0, on today's code, or on both.
//!
//! They are examples of one more package in a copy of the workspace, whose other members are links. Cargo
//! then picks the same features as for the tests, and builds none of the dependencies again.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const RELEASE: &str = "608e2d7";
const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const SCRATCH: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/release");

/// The scratch folder, which one test at a time may use.
pub struct Workspace {
    _lock: File,
}

impl Workspace {
    pub fn open() -> Self {
        fs::create_dir_all(SCRATCH).unwrap();
        let lock = File::create(Path::new(SCRATCH).join("lock")).unwrap();
        lock.lock().unwrap();
        let workspace = Self { _lock: lock };
        workspace.unpack_release();
        workspace.copy_today();
        workspace
    }

    /// The files of the release.
    pub fn released(&self) -> PathBuf {
        Path::new(SCRATCH).join("released")
    }

    /// Compiles a program, and returns its path.
    pub fn build(&self, name: &str, source: &str) -> PathBuf {
        write_if_changed(
            &self.today().join(format!("release/examples/{name}.rs")),
            source,
        );
        let built = output(
            Command::new(env!("CARGO"))
                .args(["build", "--workspace", "--all-features", "--example", name])
                .arg("--message-format=json-render-diagnostics")
                .arg("--manifest-path")
                .arg(self.today().join("Cargo.toml"))
                .arg("--target-dir")
                .arg(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()),
        );
        let mut messages = serde_json::Deserializer::from_slice(&built).into_iter::<Value>();
        let program = messages.find_map(|it| Some(it.ok()?["executable"].as_str()?.into()));
        program.expect("Cargo names the program")
    }

    fn today(&self) -> PathBuf {
        Path::new(SCRATCH).join("today")
    }

    fn unpack_release(&self) {
        if self.released().exists() {
            return;
        }
        let unpacked = tempfile::tempdir_in(SCRATCH).unwrap();
        let archive = unpacked.path().join("archive.tar");
        output(
            Command::new("git")
                .args(["archive", RELEASE, "-o"])
                .arg(&archive),
        );
        output(
            Command::new("tar")
                .arg("-xf")
                .arg(&archive)
                .arg("-C")
                .arg(unpacked.path()),
        );
        // A lock file cannot hold two local packages of one name and version.
        let manifest = unpacked.path().join("Cargo.toml");
        let text = fs::read_to_string(&manifest).unwrap();
        fs::write(&manifest, text.replace("0.1.0\"", "0.1.0-released\"")).unwrap();
        fs::rename(unpacked.keep(), self.released()).unwrap();
    }

    fn copy_today(&self) {
        let manifest = include_str!("package/manifest.toml");
        write_if_changed(&self.today().join("release/Cargo.toml"), manifest);
        for entry in fs::read_dir(REPOSITORY).unwrap().map(Result::unwrap) {
            let (original, copy) = (entry.path(), self.today().join(entry.file_name()));
            let _ = fs::remove_file(&copy);
            match entry.file_name().to_str() {
                Some("target" | ".git") => {}
                Some("Cargo.toml" | "Cargo.lock") => {
                    let text = fs::read_to_string(original).unwrap();
                    fs::write(
                        copy,
                        text.replace("\nmembers = [", "\nmembers = [\"release\", "),
                    )
                    .unwrap();
                }
                _ => symlink(original, copy).unwrap(),
            }
        }
    }
}

/// Cargo goes by the time of a file's last change.
fn write_if_changed(path: &Path, text: &str) {
    if !fs::read_to_string(path).is_ok_and(|old| old == text) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

fn output(command: &mut Command) -> Vec<u8> {
    // Build scripts that watch the variables which Cargo sets for a test would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    let output = command.current_dir(REPOSITORY).output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{complaints}");
    output.stdout
}

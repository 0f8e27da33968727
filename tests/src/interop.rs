//! Builds and runs the programs in `tests/interop`, which use other languages' lock libraries.
//!
//! A `name` may also be the absolute path of a project elsewhere.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use crate::process::{PATIENCE, find_program, find_program_in};

/// A command that runs `main_class` of the Maven project in `tests/interop/<name>`, built if need be.
pub fn java(name: &str, main_class: &str) -> Command {
    let mut maven = Command::new(find_program("mvn"));
    maven.args(["-q", "-B", "compile", "dependency:copy-dependencies"]);
    let output = build(name, maven).join("target");
    let class_path = env::join_paths([output.join("classes"), output.join("dependency/*")]);
    let mut java = Command::new(find_program("java"));
    java.arg("-cp")
        .arg(class_path.expect("a path with no colon"))
        .arg(main_class);
    java
}

/// A command that runs the Go module in `tests/interop/<name>`, built if need be.
pub fn go(name: &str) -> Command {
    let mut go = Command::new(find_program_in("go", ["/usr/local/go/bin".into()]));
    go.args(["build", "-buildvcs=false", "-o", "peer", "."]);
    Command::new(build(name, go).join("peer"))
}

/// Builds in a copy under `target`, unless that copy was built from the same sources. Returns the copy.
fn build(name: &str, mut tool: Command) -> PathBuf {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let source = tests.join("interop").join(name);
    let name = source.file_name().expect("a project's folder").display();
    let builds = tests.with_file_name("target").join("interop");
    let copy = builds.join(name.to_string());
    let stamp = copy.join("built-from");

    fs::create_dir_all(&builds).expect("make the build folder");
    let turn = File::create(builds.join(format!("{name}.lock"))).expect("open the build's lock");
    turn.lock().expect("wait for other builds");

    let files = files_under(&source);
    let read = |file: &PathBuf| fs::read(file).expect("read a source file");
    let contents: Vec<u8> = files.iter().flat_map(read).collect();
    if fs::read(&stamp).is_ok_and(|built| built == contents) {
        return copy;
    }
    let _ = fs::remove_dir_all(&copy);
    for file in &files {
        let to = copy.join(file.strip_prefix(&source).expect("a file of the project"));
        fs::create_dir_all(to.parent().expect("a folder")).expect("make a folder");
        fs::copy(file, to).expect("copy a source file");
    }
    let built = tool.current_dir(&copy).output().expect("run the build");
    assert!(
        built.status.success(),
        "{tool:?} failed:\n{}{}",
        String::from_utf8_lossy(&built.stdout),
        String::from_utf8_lossy(&built.stderr),
    );
    fs::write(stamp, contents).expect("record the build");
    copy
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    let entries = fs::read_dir(path).expect("list the project");
    let mut files: Vec<_> = entries
        .flat_map(|entry| files_under(&entry.expect("list the project").path()))
        .collect();
    files.sort();
    files
}

/// A running program that prints `ready`, then answers lines with lines, and exits when its input ends.
///
/// It is killed on drop.
#[derive(Debug)]
pub struct Peer {
    child: Child,
    lines: Receiver<String>,
}

impl Peer {
    /// Starts the program, and waits until it is ready.
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("start the peer");
        let output = BufReader::new(child.stdout.take().expect("piped"));
        let errors = BufReader::new(child.stderr.take().expect("piped"));

        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            (output.lines().map_while(Result::ok)).try_for_each(|line| sender.send(line))
        });
        // Through `eprintln`, so that only a failed test shows it.
        thread::spawn(move || {
            (errors.lines().map_while(Result::ok)).for_each(|line| eprintln!("peer: {line}"));
        });
        let peer = Self { child, lines };
        assert_eq!(peer.answer(), "ready");
        peer
    }

    /// Sends a line, and waits for the answer.
    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        self.send(line);
        self.answer()
    }

    /// Sends a line, and does not wait.
    pub fn send(&self, line: &str) {
        let mut input = self.child.stdin.as_ref().expect("piped");
        input
            .write_all(format!("{line}\n").as_bytes())
            .expect("write to the peer");
    }

    /// Waits for the next line.
    #[track_caller]
    pub fn answer(&self) -> String {
        self.answer_within(PATIENCE).expect("the peer's answer")
    }

    /// The next line, unless the peer stays silent for this long. It must not exit.
    #[track_caller]
    pub fn answer_within(&self, wait: Duration) -> Option<String> {
        match self.lines.recv_timeout(wait) {
            Ok(line) => Some(line),
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            Err(mpsc::RecvTimeoutError::Disconnected) => panic!("the peer has exited"),
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

//! Ports, programs, and child servers that never outlive their test.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, geteuid, kill_process};
use tempfile::TempDir;

/// How long the harness waits for anything. It is generous, for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

const NOBODY: u32 = 65534;

/// A loopback TCP port that no other call, in this process or another, returns while this process lives.
pub fn free_port() -> u16 {
    for _ in 0..10_000 {
        // Below the range from which systems pick the ports of outgoing connections.
        let port = fastrand::u16(12_000..32_000);
        // The UDP port of the same number is the claim: it is exclusive, and ends with the process.
        if let Ok(claim) = UdpSocket::bind((Ipv4Addr::LOCALHOST, port))
            && std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
        {
            std::mem::forget(claim);
            // A child that another thread is spawning shares the trial listener until its `exec`.
            wait_until("the trial listener to close", || !is_listening(port));
            return port;
        }
    }
    panic!("no free loopback port");
}

/// Whether something accepts connections on this loopback port.
pub fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Polls until `done`, and panics after [`PATIENCE`]. `what` completes "waiting for".
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
}

/// Finds a program on `PATH`, or in the folders where packages and `scripts/install-tools` put servers.
pub fn find_program(name: &str) -> PathBuf {
    find_program_in(name, [])
}

/// As [`find_program`], with more folders to try after `PATH`.
pub fn find_program_in(name: &str, folders: impl IntoIterator<Item = PathBuf>) -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(folders)
        .chain(["/usr/local/sbin", "/usr/sbin"].map(PathBuf::from))
        .chain(tools_folder().map(|tools| tools.join("bin")))
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| {
            panic!("this test needs `{name}`, which is not on PATH: run scripts/install-tools")
        })
}

/// The library that shifts a process's clock. Debian keeps it in a folder for the architecture.
pub fn libfaketime() -> PathBuf {
    let folders = fs::read_dir("/usr/lib").into_iter().flatten().flatten();
    let folders = folders.map(|folder| folder.path());
    let folders = folders.chain(["/usr/lib", "/usr/local/lib"].map(PathBuf::from));
    let mut libraries = folders.map(|folder| folder.join("faketime/libfaketime.so.1"));
    let library = libraries.find(|library| library.exists());
    library.expect("libfaketime is missing; run scripts/install-tools")
}

/// Where `scripts/install-tools` puts what Debian lacks.
fn tools_folder() -> Option<PathBuf> {
    let chosen = env::var_os("DLOCK_TOOLS").map(PathBuf::from);
    chosen.or_else(|| Some(env::home_dir()?.join(".cache/dlock-tools")))
}

/// A child process with a temporary folder and a log, which is shown if the test fails.
///
/// Both go when it is dropped, or when the test process ends in any way, so it may live in a `static`.
///
/// ```no_run
/// use dlock_tests::process::{Server, find_program, free_port};
///
/// let (server, port) = (Server::new("redis"), free_port());
/// let mut command = server.command(find_program("redis-server"));
/// command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
/// server.start(command);
/// server.wait_for_port(port);
/// ```
#[derive(Debug)]
pub struct Server {
    name: String,
    dir: TempDir,
    as_nobody: bool,
    stop_signal: Option<Signal>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    command: Option<Command>,
    running: Option<Running>,
    ending: Option<ExitStatus>,
}

#[derive(Debug)]
struct Running {
    child: Child,
    /// A shell that cleans up once its input closes, which happens however this process ends.
    janitor: Child,
}

impl Server {
    /// Makes the folder, and starts nothing yet. `name` is for messages.
    pub fn new(name: &str) -> Self {
        let dir = tempfile::Builder::new().prefix("dlock-").tempdir();
        Self {
            name: name.into(),
            dir: dir.expect("make a temporary folder"),
            as_nobody: false,
            stop_signal: None,
            state: Mutex::default(),
        }
    }

    /// For servers that refuse root: if this process is root, the folder and the commands are `nobody`'s.
    pub fn unprivileged(mut self) -> Self {
        self.as_nobody = geteuid().is_root();
        self.hand_over(self.dir());
        self
    }

    /// The signal of [`stop`](Self::stop), `TERM` by default. Once set, a drop stops rather than kills.
    pub fn stop_with(mut self, signal: Signal) -> Self {
        self.stop_signal = Some(signal);
        self
    }

    /// The server's folder, which is also the working directory of its commands.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file in the folder that only the server's user can read, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::write(&path, contents).expect("write the server's file");
        fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("restrict the file");
        self.hand_over(&path);
        path
    }

    /// A command that runs in the folder, as the server's user, and writes to the log.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let log = || {
            let file = File::options()
                .create(true)
                .append(true)
                .open(self.log_path());
            file.expect("open the log")
        };
        let mut command = Command::new(program);
        command.current_dir(self.dir());
        command.stdin(Stdio::null()).stdout(log()).stderr(log());
        if self.as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Runs a step of the set-up, such as `initdb`, which must succeed.
    pub fn run(&self, command: &mut Command) {
        let status = command.status();
        assert!(
            status.as_ref().is_ok_and(|status| status.success()),
            "{command:?} failed: {status:?}"
        );
    }

    /// Starts the server, in place of any that runs. The command must stay in the foreground.
    pub fn start(&self, command: Command) {
        self.state().command = Some(command);
        self.restart();
    }

    /// Kills the server if it runs, and starts the last command again. It does not wait until it is ready.
    pub fn restart(&self) {
        self.kill();
        let mut state = self.state();
        let command = state
            .command
            .as_mut()
            .expect("`start` comes before `restart`");
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("could not start {command:?}: {error}"));
        let janitor = Command::new("sh")
            .args([
                "-c",
                r#"read -r _; kill -KILL "$1"; sleep 1; rm -rf -- "$2""#,
                "janitor",
            ])
            .arg(child.id().to_string())
            .arg(self.dir())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of the Ctrl-C that ends the tests.
            .process_group(0)
            .spawn()
            .expect("start `sh`");
        state.running = Some(Running { child, janitor });
    }

    /// Polls until `ready`. It panics at once if the server exits.
    pub fn wait_until(&self, mut ready: impl FnMut() -> bool) {
        wait_until(&self.name, || {
            assert!(self.is_running(), "{} has exited", self.name);
            ready()
        });
    }

    /// Waits until the server accepts connections on `port`.
    pub fn wait_for_port(&self, port: u16) {
        self.wait_until(|| is_listening(port));
    }

    /// The process id, unless the server has exited.
    pub fn pid(&self) -> Option<u32> {
        let mut state = self.state();
        let running = state.running.as_mut()?;
        let Some(ending) = running.child.try_wait().transpose() else {
            return Some(running.child.id());
        };
        // The id may now go to another process, which the janitor must not kill.
        let _ = running.janitor.kill();
        let _ = running.janitor.wait();
        state.running = None;
        state.ending = ending.ok();
        None
    }

    /// How the server last ended, once that has been seen.
    pub fn ending(&self) -> Option<ExitStatus> {
        self.state().ending
    }

    /// Whether the server has been started and has not exited. A frozen server counts.
    pub fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    /// Ends the server and its children with no warning, as a crash would.
    pub fn kill(&self) {
        let family = self.signal_family(Signal::KILL);
        wait_until("the killed server to exit", || {
            !self.is_running() && family.iter().all(|&pid| live_parent(pid).is_none())
        });
    }

    /// Asks the server to shut down, and waits until it has.
    pub fn stop(&self) {
        self.thaw();
        if let Some(pid) = self.pid() {
            send(pid, self.stop_signal.unwrap_or(Signal::TERM));
        }
        wait_until("the server to shut down", || !self.is_running());
    }

    /// Suspends the server and its children. Its sockets stay open.
    pub fn freeze(&self) {
        self.signal_family(Signal::STOP);
    }

    /// Resumes a frozen server.
    pub fn thaw(&self) {
        self.signal_family(Signal::CONT);
    }

    /// All that the server and its set-up have printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// Children are found by parentage, because PostgreSQL's leave their process group.
    fn signal_family(&self, signal: Signal) -> Vec<u32> {
        let Some(pid) = self.pid() else {
            return Vec::new();
        };
        // Stopped first, so that it neither forks nor orphans a child meanwhile.
        send(pid, Signal::STOP);
        let mut family: Vec<u32> = fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(|&other| live_parent(other) == Some(pid))
            .collect();
        family.push(pid);
        family.iter().for_each(|&member| send(member, signal));
        family
    }

    fn hand_over(&self, path: &Path) {
        if self.as_nobody {
            chown(path, Some(NOBODY), Some(NOBODY)).expect("give the path to `nobody`");
        }
    }

    fn log_path(&self) -> PathBuf {
        self.dir().join("output.log")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("---- the end of {}'s log ----\n{tail}", self.name);
        }
        match self.stop_signal {
            Some(_) => self.stop(),
            None => self.kill(),
        }
    }
}

fn send(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        // It may have exited by itself.
        let _ = kill_process(pid, signal);
    }
}

/// The parent of a process that has not exited, on systems with `/proc`.
fn live_parent(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    fields.next()?.parse().ok()
}

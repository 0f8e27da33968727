//! The command line. The doc comments here are the text of `--help`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Runs commands under a distributed lock, and shows who holds what
#[derive(Parser)]
#[command(name = "dlock", bin_name = "dlock", version)]
pub struct Arguments {
    /// The store, such as `redis://127.0.0.1`
    // The variable's value may hold a password.
    #[arg(long, global = true, env = "DLOCK_URL", hide_env_values = true)]
    pub url: Option<String>,

    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock
    #[cfg(unix)]
    #[command(after_help = EXIT_STATUSES)]
    Run(Run),

    #[command(flatten)]
    Inspect(Query),

    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum Query {
    /// List the held locks
    List {
        /// Only keys that start with this
        prefix: Option<String>,
        #[command(flatten)]
        format: Format,
    },

    /// Show who holds a lock
    Show {
        key: String,
        #[command(flatten)]
        format: Format,
    },

    /// Take a lock from its holders, and wait until they must have stopped
    Unlock {
        key: String,
        /// Remove only the holder with this id, as `show` prints it
        #[arg(long, value_name = "ID", allow_hyphen_values = true)]
        holder: Option<String>,
        /// Free the key at once. Its holders overlap with the next one until they find out
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        format: Format,
    },

    /// Try a real lock, and report what the store guarantees and what weakens it
    Check {
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Run {
    /// The lock to hold. The command sees it in DLOCK_KEY, and its fence in DLOCK_FENCE
    pub key: String,

    /// How long to wait, such as 30s or 5m [default: forever, or 0s with --min-hold]
    #[arg(short, long, value_name = "DURATION", value_parser = wait)]
    pub wait: Option<Wait>,

    /// Do not wait
    #[arg(short, long, conflicts_with = "wait")]
    pub nonblock: bool,

    /// The exit status when someone else has the lock
    #[arg(short = 'E', long, value_name = "STATUS", default_value_t = 1)]
    pub conflict_exit_code: u8,

    /// How long the lock outlives a dead holder
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    pub lease: Duration,

    /// After the command exits with 0, other runs skip it for this long, and exit with 0 too
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    #[arg(conflicts_with_all = ["min_hold", "shared", "permits"])]
    pub once: Option<Duration>,

    /// Keep the key taken this long after the grant, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub min_hold: Option<Duration>,

    /// Give up the lock, and stop the command, after this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub max_hold: Option<Duration>,

    /// Share the lock with other readers
    #[arg(short, long)]
    pub shared: bool,

    /// Let this many commands hold the lock at once
    #[arg(long, value_name = "COUNT", conflicts_with = "shared")]
    pub permits: Option<u32>,

    /// On loss, send SIGTERM and let the command run this long without its lock before SIGKILL
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0s")]
    pub grace: Duration,

    /// What happens to the command while the store cannot confirm the lock
    #[arg(long, value_name = "ACTION", default_value = "pause")]
    pub on_doubt: OnDoubt,

    /// How long the key stays taken after the command is killed [default: 3s, or the lease]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub lock_delay: Option<Duration>,

    /// What `show` and `list` say of this holder [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,

    /// The program and its arguments
    #[arg(last = true, required = true, value_hint = clap::ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

impl Run {
    /// With `-E 0` a busy lock is routine, and cron would mail every line.
    pub fn is_quiet_when_busy(&self) -> bool {
        self.conflict_exit_code == 0
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum OnDoubt {
    /// Freeze it until the lock is confirmed or lost
    Pause,
    /// Let it run, and rely on its fence
    Continue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    AtMost(Duration),
    Forever,
}

const EXIT_STATUSES: &str = "\
Exit status: the command's own, 128 plus the signal that ended it, or
    1  someone else has the lock (see -E)    75  the lock was lost
   64  bad arguments                         78  bad URL, password or setting
   69  the store is unavailable        126, 127  the command could not start";

fn wait(text: &str) -> Result<Wait, humantime::DurationError> {
    match text.trim().eq_ignore_ascii_case("forever") {
        true => Ok(Wait::Forever),
        false => duration(text).map(Wait::AtMost),
    }
}

/// A bare number is seconds, as for `flock`. Case is ignored, or `5M` would be five months.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let text = text.trim().to_lowercase();
    let seconds = text.parse().ok();
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .map_or_else(|| humantime::parse_duration(&text), Ok)
}

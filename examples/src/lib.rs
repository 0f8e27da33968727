//! What the examples share and that is not about locks: arguments, child processes and a tiny bank.

pub mod bank;

use std::path::Path;
use std::process::Stdio;
use std::{env, io, process, thread};

use anyhow::{Result, ensure};
use clap::Parser;
use tokio::process::Command;

/// An example of dlock. It checks its own outcome, and exits non-zero if that is wrong.
#[derive(Parser)]
struct Args {
    /// Where the locks live, such as redis://127.0.0.1 or postgres://user@host/db
    #[arg(default_value = "memory://example")]
    url: String,
}

/// The URL given on the command line, or one that needs no server.
pub fn url() -> String {
    Args::parse().url
}

/// The kind of store that `url` names. It is safe to print, while the rest may hold a password.
pub fn scheme(url: &str) -> String {
    let (scheme, _) = url.split_once(':').unwrap_or_default();
    scheme.trim().to_lowercase()
}

/// A URL that several processes can share: the given one, once it answers, or a file in `folder`.
pub async fn shared_url(given: Option<String>, folder: &Path) -> Result<String> {
    let url = given.unwrap_or_else(|| format!("sqlite://{}", folder.join("locks.db").display()));
    ensure!(
        scheme(&url) != "memory",
        "memory:// locks within one process, and this example starts several"
    );
    dlock::Client::connect(&url).await?.close().await;
    Ok(url)
}

/// A command that starts this program again, with its locks at `url` and its output piped.
pub fn child(url: &str) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env("DLOCK_URL", url).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Ok(command)
}

/// Ends a [`child`] once its input closes, which happens however its parent ends.
pub fn exit_with_parent() {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
}

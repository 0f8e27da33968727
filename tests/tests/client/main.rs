//! What holds inside one process, whatever the store. None of it needs a server.

mod global;
mod isolation;
mod metrics;
mod paused;
mod support;
mod tracing;

use std::process::Command;

const IN_CHILD: &str = "DLOCK_TEST_CHILD";

/// Runs the calling test in a process of its own, whose global client, subscriber and recorder are unset.
fn alone(dlock_url: Option<&str>, test: impl Future<Output = ()>) {
    if std::env::var_os(IN_CHILD).is_some() {
        return tokio::runtime::Runtime::new().unwrap().block_on(test);
    }
    let thread = std::thread::current();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", thread.name().unwrap(), "--nocapture"])
        .env(IN_CHILD, "1")
        .env_remove("DLOCK_URL")
        .envs(dlock_url.map(|url| ("DLOCK_URL", url)))
        .output()
        .unwrap();
    let (stdout, stderr) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(stdout.contains("1 passed"), "{stdout}{stderr}");
}

use std::sync::Arc;
use std::time::Duration;

use dlock::Client;
use tracing::{Instrument, Level, info_span};

use crate::alone;
use crate::support::eventually;

/// Runs `work`, and returns dlock's log lines once they include `last`.
async fn logged(last: &str, work: impl AsyncFnOnce(Client)) -> Vec<String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    let file = Arc::new(path.reopen().unwrap());
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::DEBUG);
    subscriber.with_writer(file).init();
    let client = Client::connect("memory://").await.unwrap();
    work(client.clone())
        .instrument(info_span!("checkout"))
        .await;
    client.close().await;

    let read = || std::fs::read_to_string(path.path()).unwrap();
    eventually("the last event is logged", || read().contains(last)).await;
    read().lines().map(Into::into).collect()
}

#[test]
fn a_wait_a_grant_and_a_loss_are_logged_in_the_callers_span() {
    alone(None, async {
        let lines = logged("lock lost", async |client| {
            let mutex = client.mutex("a\nb\u{1b}").wait(Duration::from_millis(10));
            let guard = mutex.lock().await.unwrap();
            mutex.lock().await.unwrap_err();
            client.force_unlock(guard.key()).await.unwrap();
            guard.lost().await;
        })
        .await;
        let events = [
            "lock granted",
            "waiting for the lock",
            "lock not granted",
            "lock lost",
        ];
        assert_eq!(lines.len(), events.len(), "{lines:#?}");
        for (line, event) in lines.iter().zip(events) {
            assert!(
                line.contains(&format!("checkout: dlock: {event}")),
                "{line}"
            );
            assert!(line.contains(r#"key="a\nb\u{1b}""#), "{line}");
        }
    });
}

#[test]
fn a_task_that_waits_for_itself_is_warned_and_told_the_fix() {
    alone(None, async {
        let lines = logged("WARN", async |client| {
            let mutex = client.mutex("key").wait(Duration::from_secs(3));
            let _guard = mutex.lock().await.unwrap();
            let error = mutex.lock().await.unwrap_err();
            assert!(error.to_string().contains("guard.scope"), "{error}");
        })
        .await;
        let warnings: Vec<_> = lines.iter().filter(|line| line.contains("WARN")).collect();
        assert!(
            matches!(warnings[..], [only] if only.contains("guard.scope")),
            "{lines:#?}"
        );
    });
}

//! Nothing outside dlock can stop its driver, and if something does, no hold outlives its lease.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use dlock::backend::Batch;
use dlock::{Client, Error, LossReason};
use dlock_tests::hooked::Hooked;
use tracing::{Instrument, info_span};

use crate::alone;
use crate::support::{eventually, ms, pass, work_for};

fn hooked(hook: impl Fn(&Batch) + Send + Sync + 'static) -> Client {
    Client::with_backend(|_| Ok(Hooked(hook))).unwrap()
}

/// A log that takes nothing while its mutex is held.
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
#[expect(clippy::await_holding_lock, reason = "that is what blocks the log")]
fn a_blocked_log_costs_no_hold_and_no_wait() {
    alone(None, async {
        let text = Arc::new(Mutex::new(Vec::new()));
        let log = text.clone();
        tracing_subscriber::fmt()
            .with_writer(move || Log(log.clone()))
            .init();
        let blocked = text.lock().unwrap();
        let client = hooked(|_| tracing::warn!(detail = 7, "a driver's own warning"));
        let held = client.mutex("held").lease(ms(3000)).lock().await.unwrap();
        let lost = client
            .mutex("lost")
            .max_hold(ms(10))
            .run(|_| work_for(60_000));
        assert!(
            lost.instrument(info_span!("request"))
                .await
                .unwrap_err()
                .is_lost()
        );

        let waited = client.mutex("held").wait(ms(3500)).lock().await;
        assert!(waited.unwrap_err().is_busy() && held.is_held());
        drop(blocked);
        let has = |part| String::from_utf8_lossy(&text.lock().unwrap()).contains(part);
        eventually("all is logged", || {
            has("own warning detail=7") && has("lock lost")
        })
        .await;
    });
}

#[tokio::test]
async fn holds_and_waits_end_on_time_while_a_backend_blocks_the_driver() {
    let is_blocked = Arc::new(AtomicBool::new(true));
    let blocks = is_blocked.clone();
    let client = hooked(move |batch| {
        while !batch.renewals.is_empty() && blocks.load(SeqCst) {
            std::thread::sleep(ms(10));
        }
    });
    let outcome = client
        .mutex("key")
        .lease(ms(1500))
        .run(|_| work_for(60_000))
        .await;
    assert!(
        matches!(
            outcome,
            Err(Error::Lost {
                reason: LossReason::Expired,
                ..
            })
        ),
        "{outcome:?}"
    );
    let outcome = client.mutex("other").wait(ms(200)).lock().await;
    assert!(
        matches!(outcome, Err(Error::Unavailable { .. })),
        "{outcome:?}"
    );
    is_blocked.store(false, SeqCst);
}

#[tokio::test]
async fn if_the_driver_dies_every_hold_ends_and_every_call_fails() {
    struct Panics;

    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("on purpose");
        }
    }

    let may_answer = Arc::new(Mutex::new(()));
    let gate = may_answer.clone();
    let client = hooked(move |_| drop(gate.lock()));
    let held = client.mutex("held").lock().await.unwrap();
    let (mut call, waker) = (
        Box::pin(client.mutex("key").lock()),
        Waker::from(Arc::new(Panics)),
    );
    {
        let _shut = may_answer.lock();
        assert!(
            call.as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
    }
    assert_eq!(held.lost().await, LossReason::Closed);
    assert!(matches!(
        client.mutex("new").lock().await,
        Err(Error::Closed { .. })
    ));
    client.close().await;
}

#[tokio::test]
async fn check_fails_on_a_store_that_excludes_nobody() {
    let error = hooked(|_| {}).check().await.unwrap_err();
    assert!(error.to_string().contains("two holders"), "{error}");
}

#[cfg(unix)]
#[test]
#[expect(unsafe_code, reason = "`fork` has no safe form")]
fn a_forked_child_is_told_to_connect_again_and_leaves_its_parents_holds_alone() {
    alone(None, async {
        dlock::init("memory://").await.unwrap();
        let mutex = dlock::Mutex::new("key");
        let guard = mutex.lock().await.unwrap();
        // The other threads go to sleep, so that the child finds none of their locks taken.
        pass(200).await;
        // SAFETY: the child uses nothing of the runtime, whose threads it lacks, and leaves by `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let is_told = mutex
                .blocking_lock()
                .is_err_and(|error| error.to_string().contains("forked"));
            let has_no_hold = !guard.is_held();
            drop(guard);
            let own = Client::builder("memory://")
                .connect_lazy()
                .and_then(dlock::init_with);
            let can_lock = own.and_then(|()| mutex.blocking_lock()).is_ok();
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(i32::from(!(is_told && has_no_hold && can_lock))) };
        }
        let mut status = -1;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        guard.unlock().await.unwrap();
    });
}

//! Each option reaches the lock.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use dlock::{Client, Error, Guard, Holder, LossReason, Mode, distributed_lock};
use tokio::time::sleep;

use crate::rival;

const HOUR: Duration = Duration::from_secs(3_600);

async fn holder(guard: &Guard) -> Result<Holder, Error> {
    Ok(Client::global()?.holders(guard.key()).await?.remove(0))
}

/// Takes the lock away, and returns once its holder knows.
async fn lose(guard: &Guard) {
    assert!(rival().await.force_unlock(guard.key()).await.unwrap());
    guard.lost().await;
}

fn loss<T>(outcome: Result<T, Error>) -> Option<LossReason> {
    match outcome {
        Err(Error::Lost { reason, .. }) => Some(reason),
        _ => None,
    }
}

#[tokio::test]
async fn lease_is_a_literal_or_an_expression() {
    #[distributed_lock(key = "lease:literal", lease = "1h 30m", guard = lock)]
    async fn literal() -> Result<Holder, Error> {
        holder(lock).await
    }
    #[distributed_lock(key = "lease:computed", lease = HOUR * hours, guard = lock)]
    async fn computed(hours: u32) -> Result<Holder, Error> {
        holder(lock).await
    }
    let left = |holder: Holder| holder.lease_left.unwrap();
    rival().await;
    assert!((HOUR..=HOUR * 3 / 2).contains(&left(literal().await.unwrap())));
    assert!((HOUR * 23..=HOUR * 24).contains(&left(computed(24).await.unwrap())));
    assert!(matches!(computed(25).await, Err(Error::Config { .. })));
}

/// The attribute has its own copy of the limits. It accepts these, so the library must too.
#[tokio::test]
async fn the_largest_literals_are_accepted_at_run_time() {
    #[distributed_lock(key = "limits", lease = "24h", min_hold = "366d", lock_delay = "24h")]
    async fn largest() -> Result<(), Error> {
        Ok(())
    }
    rival().await;
    largest().await.unwrap();
    assert_eq!(dlock::MIN_LEASE, Duration::from_millis(100));
    assert_eq!(dlock::MAX_LEASE, HOUR * 24);
    assert_eq!((dlock::MAX_KEY_BYTES, dlock::MAX_KEYS), (1_024, 1_000));
}

#[tokio::test]
async fn wait_overrides_the_clients_default() {
    #[distributed_lock(key = "wait", client = locks, wait = "1s")]
    async fn bounded(locks: &Client) -> Result<(), Error> {
        Ok(())
    }
    #[distributed_lock(key = "wait", client = locks, wait = "forever")]
    async fn patient(locks: &Client) -> Result<(), Error> {
        Ok(())
    }
    let held = rival().await.mutex("wait").lock().await.unwrap();
    let hasty = Client::builder(crate::STORE)
        .wait(Duration::ZERO)
        .connect()
        .await
        .unwrap();

    let start = Instant::now();
    assert!(bounded(&hasty).await.unwrap_err().is_busy());
    assert!(start.elapsed() >= Duration::from_secs(1));

    let (outcome, ()) = tokio::join!(patient(&hasty), async {
        sleep(Duration::from_millis(150)).await;
        drop(held);
    });
    outcome.unwrap();
}

#[tokio::test]
async fn renew_false_and_max_hold_end_a_hung_body() {
    #[distributed_lock(key = "fixed", lease = "500ms", renew = false)]
    async fn fixed() -> Result<(), Error> {
        pending().await
    }
    #[distributed_lock(key = "bounded", max_hold = "200ms")]
    async fn bounded() -> Result<(), Error> {
        pending().await
    }
    rival().await;
    assert_eq!(loss(fixed().await), Some(LossReason::Expired));
    assert_eq!(loss(bounded().await), Some(LossReason::MaxHold));
}

#[tokio::test]
async fn min_hold_refuses_a_duplicate() {
    #[distributed_lock(key = "submit:<form>", min_hold = "1h")]
    async fn submit(form: u8) -> Result<(), Error> {
        Ok(())
    }
    rival().await;
    submit(1).await.unwrap();
    assert!(submit(1).await.unwrap_err().is_busy());
    submit(2).await.unwrap();
}

#[tokio::test]
async fn on_lost_decides_whether_the_body_goes_on() {
    async fn body(lock: &Guard, finished: &AtomicBool) -> Result<(), Error> {
        lose(lock).await;
        sleep(Duration::from_millis(20)).await;
        finished.store(true, SeqCst);
        Ok(())
    }
    #[distributed_lock(key = "lost:cancel", lease = "3s", on_lost = "cancel", guard = lock)]
    async fn cancel(finished: &AtomicBool) -> Result<(), Error> {
        body(lock, finished).await
    }
    #[distributed_lock(key = "lost:finish", lease = "3s", on_lost = "finish", guard = lock)]
    async fn finish(finished: &AtomicBool) -> Result<(), Error> {
        body(lock, finished).await
    }
    rival().await;
    let finished = AtomicBool::new(false);
    assert!(cancel(&finished).await.unwrap_err().is_lost());
    assert!(!finished.load(SeqCst));
    assert!(finish(&finished).await.unwrap_err().is_lost());
    assert!(finished.load(SeqCst));
}

#[tokio::test]
async fn on_error_makes_the_return_value() {
    fn refused(error: Error) -> String {
        format!("refused {}", error.key().unwrap())
    }
    #[distributed_lock(key = "handled", wait = "0s", on_error = refused)]
    async fn named() -> String {
        "ran".into()
    }
    #[distributed_lock(key = "handled", wait = "0s", on_error = |error| error.is_busy().then_some(fallback))]
    async fn closure(fallback: u8) -> Option<u8> {
        fallback.checked_sub(1)?.checked_add(2)
    }
    let rival = rival().await;
    assert_eq!((named().await, closure(1).await), ("ran".into(), Some(2)));
    let _held = rival.mutex("handled").lock().await.unwrap();
    assert_eq!(
        (named().await, closure(1).await),
        ("refused handled".into(), Some(1))
    );
}

#[tokio::test]
async fn a_loss_replaces_success_but_not_the_bodys_own_error() {
    #[distributed_lock(
        key = "own-error",
        lease = "3s",
        on_lost = "finish",
        on_error = |_| Err("lost"),
        guard = lock,
    )]
    async fn work(outcome: Result<(), &'static str>) -> Result<(), &'static str> {
        lose(lock).await;
        outcome
    }
    rival().await;
    assert_eq!(work(Ok(())).await, Err("lost"));
    assert_eq!(work(Err("own")).await, Err("own"));
}

#[tokio::test]
async fn guard_gives_a_rising_fence() {
    #[distributed_lock(key = "fence", guard = lock)]
    async fn fence() -> Result<u64, Error> {
        Ok(lock.fence())
    }
    rival().await;
    assert!(fence().await.unwrap() < fence().await.unwrap());
}

#[tokio::test]
async fn client_chooses_the_store() {
    #[distributed_lock(key = "elsewhere", client = *locks)]
    async fn holders(locks: &Client) -> Result<(usize, usize), Error> {
        let own = locks.holders("elsewhere").await?.len();
        Ok((own, Client::global()?.holders("elsewhere").await?.len()))
    }
    #[distributed_lock(key = "elsewhere:<client>", client = locks.clone())]
    async fn temporary(locks: Client, client: u8) -> Result<usize, Error> {
        Ok(locks.holders("elsewhere:1").await?.len())
    }
    rival().await;
    let private = Client::connect("memory://").await.unwrap();
    assert_eq!(holders(&private).await.unwrap(), (1, 0));
    assert_eq!(temporary(private, 1).await.unwrap(), 1);
}

#[tokio::test]
async fn mode_lets_readers_share_and_shuts_out_writers() {
    #[distributed_lock(key = "mode", mode = "read", wait = "0s", guard = lock)]
    async fn read() -> Result<Mode, Error> {
        Ok(holder(lock).await?.mode)
    }
    #[distributed_lock(key = ["mode", "mode:other"], mode = "write", wait = "0s", guard = lock)]
    async fn write() -> Result<Mode, Error> {
        Ok(holder(lock).await?.mode)
    }
    let reader = rival().await.rwlock("mode").read().await.unwrap();
    assert_eq!(read().await.unwrap(), Mode::Shared);
    assert!(write().await.unwrap_err().is_busy());
    reader.unlock().await.unwrap();
    assert_eq!(write().await.unwrap(), Mode::Exclusive);
}

#[tokio::test]
async fn permits_admit_that_many() {
    #[distributed_lock(key = "permits", permits = 2, wait = "0s")]
    async fn literal() -> Result<(), Error> {
        Ok(())
    }
    #[distributed_lock(key = "permits", permits = limit, wait = "0s")]
    async fn computed(limit: u32) -> Result<(), Error> {
        Ok(())
    }
    let semaphore = rival().await.semaphore("permits", 2);
    let _first = semaphore.acquire().await.unwrap();
    literal().await.unwrap();
    computed(2).await.unwrap();
    let _second = semaphore.acquire().await.unwrap();
    assert!(literal().await.unwrap_err().is_busy());
}

#[tokio::test]
async fn note_is_a_template_or_an_expression() {
    #[distributed_lock(key = "note:template", note = "request <id>", guard = lock)]
    async fn template(id: u8) -> Result<Holder, Error> {
        holder(lock).await
    }
    #[distributed_lock(key = "note:computed", note = id * 2, guard = lock)]
    async fn computed(id: u8) -> Result<Holder, Error> {
        holder(lock).await
    }
    rival().await;
    assert_eq!(template(7).await.unwrap().note.unwrap(), "request 7");
    assert_eq!(computed(7).await.unwrap().note.unwrap(), "14");
}

//! `memory://` under Tokio's paused time.

use dlock::{Client, Error, LossReason};
use tokio::time::{Instant, timeout};

use crate::support::{ms, pair, pass};

#[test]
fn one_client_serves_each_paused_runtime_with_no_time_passing() {
    let client = Client::builder("memory://").connect_lazy().unwrap();
    for _ in 0..50 {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let left_over = runtime.block_on(async {
            let asked = Instant::now();
            let guard = timeout(ms(60_000), client.mutex("key").lock()).await;
            assert_eq!(asked.elapsed(), ms(0));
            guard.unwrap().unwrap()
        });
        drop(runtime);
        assert!(!left_over.is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn leases_and_waits_follow_the_paused_clock() {
    let (client, rival) = pair().await;
    let renewed = client.mutex("renewed").lock().await.unwrap();
    let fixed = client
        .mutex("fixed")
        .lease(ms(3_600_000))
        .renew(false)
        .lock()
        .await
        .unwrap();
    let asked = Instant::now();
    assert!(rival.mutex("renewed").lock().await.unwrap_err().is_busy());
    assert_eq!(asked.elapsed().as_secs(), 30);
    assert_eq!(fixed.lost().await, LossReason::Expired);
    pass(1).await;
    assert!(renewed.is_held());
}

#[tokio::test(start_paused = true)]
async fn synchronous_code_can_lock_on_the_paused_runtimes_own_thread() {
    let (client, rival) = pair().await;
    let tried = client
        .mutex("key")
        .blocking_run(|_| Ok::<_, Error>(rival.mutex("key").wait(ms(0)).blocking_lock()));
    assert!(tried.unwrap().unwrap_err().is_busy());
    drop(rival.mutex("key").lock().await.unwrap());
}

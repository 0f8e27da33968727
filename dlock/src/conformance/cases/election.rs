//! One leader, whose value all can read.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::ELECTION;
use crate::conformance::scene::{MOMENT, Scene, granted, soon, waiter};
use crate::{Error, Follower};

cases![election:
    the_next_candidate_leads_after_a_resignation [ELECTION],
    candidates_of_one_client_show_their_own_values [ELECTION],
    a_value_comes_back_unchanged [ELECTION],
    a_follower_sees_each_leader [ELECTION],
    a_follower_that_is_often_interrupted_still_reports [ELECTION],
    lead_stops_its_body_on_loss_and_campaigns_again [ELECTION],
];

async fn leader(s: &Scene) -> Option<String> {
    let leader = s.c.election(&s.key).leader().await.unwrap();
    leader.map(|holder| holder.value.expect("the leader has a value"))
}

async fn assert_succession(s: &Scene, successor: &crate::Client) {
    assert_eq!(leader(s).await, None);
    let first = granted(s.a.election(&s.key).campaign("first")).await;
    let fence = first.fence();
    let second = waiter(successor.election(&s.key).campaign("second"));
    sleep(MOMENT).await;
    assert!(!second.is_finished(), "two leaders at once");
    assert_eq!(leader(s).await.as_deref(), Some("first"));

    drop(first);
    let second = second.join().await;
    assert!(second.fence() > fence);
    assert_eq!(leader(s).await.as_deref(), Some("second"));
    second.unlock().await.unwrap();
    assert_eq!(leader(s).await, None);
}

async fn the_next_candidate_leads_after_a_resignation(s: Scene) {
    assert_succession(&s, &s.b).await;
}

async fn candidates_of_one_client_show_their_own_values(s: Scene) {
    assert_succession(&s, &s.a).await;
}

async fn a_value_comes_back_unchanged(s: Scene) {
    for value in [
        "http://10.0.0.1:80/a b",
        " a\0|:;,='\"\\%41\n\u{1f512} ",
        &"\u{e9}".repeat(512),
    ] {
        let guard = granted(s.a.election(&s.key).campaign(value)).await;
        assert_eq!(leader(&s).await.as_deref(), Some(value));
        guard.unlock().await.unwrap();
    }
}

async fn a_follower_sees_each_leader(s: Scene) {
    async fn next(follower: &mut Follower) -> Option<String> {
        soon(follower.next())
            .await
            .unwrap()
            .and_then(|leader| leader.value)
    }
    let first = granted(s.a.election(&s.key).campaign("first")).await;
    let mut follower = s.c.election(&s.key).follow();
    assert_eq!(next(&mut follower).await.as_deref(), Some("first"));
    first.unlock().await.unwrap();
    assert_eq!(next(&mut follower).await, None);
    let _second = granted(s.b.election(&s.key).campaign("second")).await;
    assert_eq!(next(&mut follower).await.as_deref(), Some("second"));
}

async fn a_follower_that_is_often_interrupted_still_reports(s: Scene) {
    let mut follower = s.c.election(&s.key).follow();
    assert_eq!(soon(follower.next()).await.unwrap(), None);
    let _leader = granted(s.a.election(&s.key).campaign("new")).await;
    let interrupted = async {
        loop {
            if let Ok(report) = timeout(Duration::from_millis(200), follower.next()).await {
                return report.unwrap().and_then(|leader| leader.value);
            }
        }
    };
    assert_eq!(soon(interrupted).await.as_deref(), Some("new"));
}

async fn lead_stops_its_body_on_loss_and_campaigns_again(s: Scene) {
    let (s, deposed) = (&s, &AtomicBool::new(false));
    let fences = std::sync::Mutex::new(Vec::new());
    let election = s.a.election(&s.key).lease(s.lease);
    let call = election.lead("a", |guard| {
        crate::locked(&fences).push(guard.fence());
        async move {
            if !deposed.swap(true, SeqCst) {
                s.b.force_unlock(&s.key).await?;
                pending::<()>().await;
            }
            Ok::<_, Error>(leader(s).await)
        }
    });
    assert_eq!(soon(call).await.unwrap().as_deref(), Some("a"));
    let fences = crate::locked(&fences);
    assert!(
        matches!(fences[..], [first, second] if first < second),
        "{fences:?}"
    );
}

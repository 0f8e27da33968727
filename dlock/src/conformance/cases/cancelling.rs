//! A call that is dropped at any point leaves nothing behind.

use std::future::pending;
use std::pin::pin;
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;

use super::{LINK, ROOM};
use crate::conformance::Fault;
use crate::conformance::scene::{
    MOMENT, Room, Scene, assert_timed_out, eventually, granted, join_all, spawn,
};
use crate::{Client, Error};

cases![cancelling:
    an_acquire_a_body_or_an_unlock [ROOM],
    the_same_on_a_slow_link [LINK, ROOM],
    a_waiter [ROOM],
    impatient_contenders_leave_nothing [ROOM],
];

/// How many times a call is polled, and the pause after each poll. The last pause lets a reply arrive
/// that the call never sees.
fn cut_offs() -> impl Iterator<Item = (usize, Duration)> {
    let pauses = [0, 300, 3_000, 30_000].map(Duration::from_micros);
    let polled = (1..=2).flat_map(move |polls| pauses.map(|pause| (polls, pause)));
    [(0, Duration::ZERO)].into_iter().chain(polled)
}

fn abandon(call: impl Future, (polls, pause): (usize, Duration)) {
    let mut call = pin!(call);
    for _ in 0..polls {
        if call.as_mut().now_or_never().is_some() {
            return;
        }
        thread::sleep(pause);
    }
}

/// Each call has a key of its own, so that no later call can clean up after it.
async fn abandon_each_call(s: &Scene, client: &Client) {
    for (index, cut_off) in cut_offs().enumerate() {
        let mutex = |call: &str| client.mutex(s.named(format!("{call}-{index}")));
        abandon(mutex("lock").lock(), cut_off);
        abandon(mutex("try").try_lock(), cut_off);
        abandon(
            mutex("run")
                .lock_delay(MOMENT)
                .run(|_| pending::<Result<(), Error>>()),
            cut_off,
        );
        abandon(granted(mutex("unlock").lock()).await.unlock(), cut_off);
    }
}

async fn an_acquire_a_body_or_an_unlock(s: Scene) {
    abandon_each_call(&s, &s.a).await;
}

async fn the_same_on_a_slow_link(s: Scene) {
    let (client, link) = s.link().await;
    link.inflict(Fault::Delay(Duration::from_millis(2)));
    abandon_each_call(&s, &client).await;
}

async fn a_waiter(s: Scene) {
    let guard = granted(s.a.mutex(&s.key).lock()).await;
    for cut_off in cut_offs() {
        abandon(s.a.mutex(&s.key).lock(), cut_off);
        abandon(s.b.mutex(&s.key).lock(), cut_off);
    }
    eventually("the queue is empty", || async {
        let info = s.c.inspect(&s.key).await.unwrap();
        (info.waiters == 0).then_some(()).ok_or(info)
    })
    .await;
    guard.unlock().await.unwrap();
}

async fn impatient_contenders_leave_nothing(s: Scene) {
    let room = Room::default();
    let tasks = (0..12).map(|task| {
        let (mutex, room) = (s.clients()[task % 3].mutex(&s.key), room.clone());
        spawn(async move {
            for _ in 0..8 {
                let wait = Duration::from_millis(fastrand::u64(0..8));
                match mutex.clone().wait(wait).lock().await {
                    Ok(_guard) => room.visit(1).await,
                    Err(error) => assert_timed_out(error),
                }
            }
        })
    });
    join_all(tasks.collect::<Vec<_>>()).await;
}

//! Seeded fleets that run nested bodies through the public API, while they are cancelled and the store fails.
//!
//! Each step of a body is checked against the last step on its key. A seed repeats its run exactly.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use tokio::time::{Instant, timeout};

use super::{Fault, Peer, fleet, millis, pass, paused};
use crate::{Client, Error, Guard, finish};

const KEYS: [&str; 3] = ["a", "b", "c"];
const LOCK_DELAY: Duration = Duration::from_millis(300);

#[derive(Default)]
struct History {
    /// The greatest fence under which each key has been worked on.
    fences: BTreeMap<&'static str, u64>,
    /// The fence of each key's last interrupted body, and when that was dropped.
    interruptions: BTreeMap<&'static str, (u64, Instant)>,
    steps: Vec<(Duration, &'static str, u64)>,
}

#[derive(Clone)]
struct Actor {
    client: Client,
    history: Arc<Mutex<History>>,
    start: Instant,
    /// Without a sound link, a delay may not reach the store.
    checks_delays: bool,
}

/// Records an interruption, unless the body comes to its end.
struct Body<'a>(&'a Actor, &'static str, Option<u64>);

impl Drop for Body<'_> {
    fn drop(&mut self) {
        if let (Some(fence), Ok(mut history)) = (self.2, self.0.history.lock()) {
            history
                .interruptions
                .insert(self.1, (fence, Instant::now()));
        }
    }
}

impl Actor {
    fn call(self, mut rng: Rng, first_key: usize) -> BoxFuture<'static, Result<(), Error>> {
        let index = rng.usize(first_key..KEYS.len());
        let mut mutex = self.client.mutex(KEYS[index]).lock_delay(LOCK_DELAY);
        mutex = mutex.lease(millis(rng.choice([900, 6000]).unwrap()));
        mutex = mutex.wait(millis(rng.choice([0, 300, 5000]).unwrap()));
        if rng.u8(..8) == 0 {
            mutex = mutex.max_hold(millis(rng.u64(1..300)));
        }
        let (patience, finishes) = (millis(rng.u64(1..1500)), rng.bool());
        let call = mutex.run(move |guard| async move { self.work(guard, rng, index).await });
        let call = if finishes {
            finish(call).boxed()
        } else {
            call.boxed()
        };
        timeout(patience, call)
            .map(|outcome| outcome.unwrap_or(Ok(())))
            .boxed()
    }

    async fn work(&self, guard: Guard, mut rng: Rng, index: usize) -> Result<(), Error> {
        let mut body = Body(self, KEYS[index], Some(guard.fence()));
        for _ in 0..rng.u8(..4) {
            self.step(KEYS[index], guard.fence());
            let kind = rng.u8(..12);
            let mut nested = || self.clone().call(rng.fork(), index);
            match kind {
                0 => drop(nested().await),
                1 => drop(join(nested(), nested()).await),
                2 => drop(tokio::spawn(guard.scope(nested()))),
                _ => pass(rng.u64(..150)).await,
            }
        }
        self.step(KEYS[index], guard.fence());
        body.2 = None;
        Ok(())
    }

    fn step(&self, key: &'static str, fence: u64) {
        let mut history = self.history.lock().unwrap();
        let last = history.fences.insert(key, fence).unwrap_or(0);
        assert!(
            fence >= last,
            "{key} was worked on under {fence} after {last}"
        );
        if let Some(&(earlier, at)) = history.interruptions.get(key) {
            let is_early = earlier < fence && at.elapsed() < LOCK_DELAY;
            assert!(
                !(is_early && self.checks_delays),
                "{key} passed on after {:?}",
                at.elapsed()
            );
        }
        history.steps.push((self.start.elapsed(), key, fence));
    }
}

fn simulate(seed: u64, has_faults: bool) -> Vec<(Duration, &'static str, u64)> {
    paused(async {
        let (peers, mut rng): ([Peer; 3], _) = (fleet(), Rng::with_seed(seed));
        let (history, start) = (Arc::<Mutex<History>>::default(), Instant::now());
        for _ in 0..60 {
            let peer = &peers[rng.usize(..peers.len())];
            let faults = [
                Fault::Slow(90),
                Fault::Refused,
                Fault::Silent,
                Fault::ReplyLost,
                Fault::Late(700),
            ];
            match rng.u8(..if has_faults { 20 } else { 12 }) {
                12..16 => peer.wire.set(Fault::None),
                16..19 => peer.wire.set(rng.choice(faults).unwrap()),
                19 => peer.server.wipe(),
                _ => {
                    let actor = Actor {
                        client: peer.client.clone(),
                        history: history.clone(),
                        start,
                        checks_delays: !has_faults,
                    };
                    tokio::spawn(actor.call(rng.fork(), 0));
                }
            }
            pass(rng.u64(..400)).await;
        }
        peers.iter().for_each(|peer| peer.wire.set(Fault::None));
        pass(60_000).await;
        // A failed check poisons the history.
        let mut history = history
            .lock()
            .unwrap_or_else(|_| panic!("seed {seed} broke a promise"));
        assert!(
            peers.iter().all(Peer::is_idle),
            "seed {seed} left something"
        );
        std::mem::take(&mut history.steps)
    })
}

/// `DLOCK_SEEDS` sets how many seeds are run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("DLOCK_SEEDS").map_or(100, |count| count.parse().unwrap())
}

#[test]
fn an_interrupted_body_keeps_its_key_for_the_lock_delay() {
    assert!(seeds().all(|seed| !simulate(seed, false).is_empty()));
}

#[test]
fn no_body_runs_after_its_successor_through_faults_and_wipes() {
    let steps: usize = seeds().map(|seed| simulate(seed, true).len()).sum();
    assert!(steps > 1000, "only {steps} steps ran");
}

#[test]
fn a_seed_repeats_its_run() {
    for seed in 0..10 {
        assert_eq!(simulate(seed, true), simulate(seed, true));
    }
}

//! Random steps by three processes, with the promises checked at every grant and after every step.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tokio::task::JoinHandle;

use super::{Fault, Peer, fleet, millis, pass, paused};
use crate::{Error, Guard, Mode};

const KEYS: [&str; 3] = ["a", "b", "c"];
const PEERS: usize = 3;
const PERMITS: u32 = 2;
/// Longer than any lease, late delivery, time-out and place in a queue put together.
const SETTLED: u64 = 10_000;

#[derive(Clone, Debug)]
struct Call {
    peer: usize,
    keys: Vec<&'static str>,
    mode: Mode,
    lease: Duration,
    wait: Duration,
    limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    None,
    FixedLease,
    MaxHold(u64),
    MinHold(u64),
}

#[derive(Clone, Debug)]
enum Step {
    Lock(Call),
    Cancel(Index),
    Drop(Index),
    Unlock(Index),
    Yield,
    Pass(u64),
    Link(usize, Fault),
    Close(usize),
}

fn call() -> impl Strategy<Value = Call> {
    let keys = prop_oneof![
        3 => Just(vec![KEYS[0]]),
        2 => prop::sample::subsequence(&KEYS, 1..=KEYS.len()),
    ];
    let mode = prop_oneof![
        4 => Just(Mode::Exclusive),
        1 => Just(Mode::Shared),
        1 => Just(Mode::Counted { permits: PERMITS }),
    ];
    let lease = prop_oneof![3 => Just(millis(600)), 1 => Just(millis(100))];
    let wait = prop_oneof![
        Just(Duration::ZERO),
        (1..500u64).prop_map(millis),
        Just(Duration::MAX)
    ];
    let limit = prop_oneof![
        6 => Just(Limit::None),
        1 => Just(Limit::FixedLease),
        1 => (1..900u64).prop_map(Limit::MaxHold),
        1 => (1..900u64).prop_map(Limit::MinHold),
    ];
    (0..PEERS, keys, mode, lease, wait, limit).prop_map(|(peer, keys, mode, lease, wait, limit)| {
        Call {
            peer,
            keys,
            mode,
            lease,
            wait,
            limit,
        }
    })
}

fn calm_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => call().prop_map(Step::Lock),
        2 => any::<Index>().prop_map(Step::Cancel),
        5 => any::<Index>().prop_map(Step::Drop),
        2 => any::<Index>().prop_map(Step::Unlock),
        6 => Just(Step::Yield),
        3 => (1..20u64).prop_map(Step::Pass),
        1 => (1..900u64).prop_map(Step::Pass),
        1 => (0..PEERS, 1..5u64).prop_map(|(peer, delay)| Step::Link(peer, Fault::Slow(delay))),
    ]
}

fn rough_step() -> impl Strategy<Value = Step> {
    let fault = prop_oneof![
        Just(Fault::None),
        Just(Fault::None),
        (1..400u64).prop_map(Fault::Slow),
        Just(Fault::Refused),
        Just(Fault::Silent),
        Just(Fault::ReplyLost),
        Just(Fault::EachFails),
        (1..900u64).prop_map(Fault::Late),
    ];
    prop_oneof![
        100 => calm_step(),
        15 => (0..PEERS, fault).prop_map(|(peer, fault)| Step::Link(peer, fault)),
        1 => (0..PEERS).prop_map(Step::Close),
    ]
}

/// What the callers have been told.
#[derive(Default)]
struct Ledger {
    holds: Vec<(Call, Guard)>,
    last_exclusive_fence: BTreeMap<String, u64>,
    errors: Vec<Error>,
}

impl Ledger {
    fn record(&mut self, call: Call, guard: Guard) {
        for (key, fence) in guard.fences() {
            let last = self.last_exclusive_fence.entry(key.into()).or_default();
            assert!(
                fence >= *last,
                "the fence of {key} fell from {last} to {fence}"
            );
            if call.mode == Mode::Exclusive {
                assert_ne!(fence, *last, "a fence of {key} was used twice");
                *last = fence;
            }
        }
        self.holds.push((call, guard));
        self.assert_no_conflict();
    }

    fn modes_holding(&self, key: &str) -> Vec<Mode> {
        let holds = self.holds.iter();
        let valid = holds.filter(|(call, guard)| call.keys.contains(&key) && guard.is_held());
        valid.map(|(call, _)| call.mode).collect()
    }

    fn assert_no_conflict(&self) {
        for key in KEYS {
            let modes = self.modes_holding(key);
            let room = match modes.first() {
                None | Some(Mode::Exclusive) => 1,
                Some(Mode::Shared) => usize::MAX,
                Some(Mode::Counted { permits }) => *permits as usize,
            };
            let agree = modes.iter().all(|mode| *mode == modes[0]);
            assert!(agree && modes.len() <= room, "{key} is held as {modes:?}");
        }
    }

    fn take(&mut self, index: Index) -> Option<Guard> {
        let count = self.holds.len();
        (count > 0).then(|| self.holds.swap_remove(index.index(count)).1)
    }
}

struct World {
    peers: [Peer; PEERS],
    /// Looks into the store, and is never closed.
    observer: Peer,
    ledger: Arc<Mutex<Ledger>>,
    calls: Vec<JoinHandle<()>>,
}

impl World {
    fn new() -> Self {
        let [observer, peers @ ..] = fleet::<{ PEERS + 1 }>();
        let (ledger, calls) = Default::default();
        Self {
            peers,
            observer,
            ledger,
            calls,
        }
    }

    async fn apply(&mut self, step: Step) {
        match step {
            Step::Lock(call) => self.start(call),
            Step::Cancel(index) if !self.calls.is_empty() => index.get(&self.calls).abort(),
            Step::Cancel(_) => {}
            Step::Drop(index) => drop(self.ledger.lock().unwrap().take(index)),
            Step::Unlock(index) => {
                let unlock = self.ledger.lock().unwrap().take(index).map(Guard::unlock);
                let unlock = unlock.map(|unlock| tokio::spawn(async { drop(unlock.await) }));
                self.calls.extend(unlock);
            }
            Step::Yield => tokio::task::yield_now().await,
            Step::Pass(span) => {
                pass(span).await;
                self.assert_store_has_every_hold().await;
            }
            Step::Link(peer, fault) => self.peers[peer].wire.set(fault),
            Step::Close(peer) => drop(self.peers[peer].client.close()),
        }
        self.reap().await;
    }

    fn start(&mut self, mut call: Call) {
        macro_rules! with_options {
            ($lock:expr) => {{
                let lock = $lock.client(&self.peers[call.peer].client);
                let lock = lock.lease(call.lease).wait(call.wait);
                match call.limit {
                    Limit::None => lock,
                    Limit::FixedLease => lock.renew(false),
                    Limit::MaxHold(span) => lock.max_hold(millis(span)),
                    Limit::MinHold(span) => lock.min_hold(millis(span)),
                }
            }};
        }
        let lock: futures_util::future::BoxFuture<_> = match call.mode {
            Mode::Exclusive => Box::pin(with_options!(crate::Mutex::all(&call.keys)).lock()),
            Mode::Shared => Box::pin(with_options!(crate::RwLock::all(&call.keys)).read()),
            Mode::Counted { permits } => {
                call.keys.truncate(1);
                Box::pin(with_options!(crate::Semaphore::new(call.keys[0], permits)).acquire())
            }
        };
        let ledger = self.ledger.clone();
        self.calls.push(tokio::spawn(async move {
            match lock.await {
                Ok(guard) => ledger.lock().unwrap().record(call, guard),
                Err(error) => ledger.lock().unwrap().errors.push(error),
            }
        }));
    }

    /// Passes on the panic of any call that has ended.
    async fn reap(&mut self) {
        for call in self.calls.extract_if(.., |call| call.is_finished()) {
            if let Err(error) = call.await {
                assert!(error.is_cancelled(), "{error}");
            }
        }
    }

    async fn assert_store_has_every_hold(&self) {
        for key in KEYS {
            let before: Vec<_> = {
                let ledger = self.ledger.lock().unwrap();
                let holds = ledger
                    .holds
                    .iter()
                    .filter(|(call, _)| call.keys.contains(&key));
                holds.map(|(_, guard)| guard.reenter()).collect()
            };
            let stored = self.observer.client.holders(key).await.unwrap().len();
            let valid = before.iter().filter(|guard| guard.is_held()).count();
            assert!(
                stored >= valid,
                "{valid} hold {key}, and the store has {stored}"
            );
        }
    }

    /// Mends the links, and lets each holder go as soon as it has its guard.
    async fn drain(&mut self) {
        self.peers
            .iter()
            .for_each(|peer| peer.wire.set(Fault::None));
        for _ in 0..(SETTLED + 1000 * self.calls.len() as u64) / 20 {
            self.ledger.lock().unwrap().holds.clear();
            if self.calls.is_empty() {
                return;
            }
            pass(20).await;
            self.reap().await;
        }
        panic!("{} calls never ended", self.calls.len());
    }

    async fn assert_nothing_is_left(&self) {
        for key in KEYS {
            let info = self.observer.client.inspect(key).await.unwrap();
            assert!(
                info.holders.is_empty() && info.waiters == 0,
                "left: {info:?}"
            );
        }
        assert!(self.peers.iter().all(Peer::is_idle));
    }
}

proptest! {
    // `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override these, for a longer search.
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn on_a_sound_link_nothing_is_lost_or_left(steps in prop::collection::vec(calm_step(), 1..120)) {
        paused(async {
            let mut world = World::new();
            let mut lingering = 0;
            for step in steps {
                if let Step::Lock(Call { limit: Limit::MinHold(span), .. }) = step {
                    lingering = lingering.max(span);
                }
                world.apply(step).await;
                for (call, guard) in &world.ledger.lock().unwrap().holds {
                    let limited = matches!(call.limit, Limit::FixedLease | Limit::MaxHold(_));
                    assert!(limited || guard.is_held(), "{call:?}: {:?}", guard.check());
                }
            }
            world.drain().await;
            // Less than the shortest lease, so what is gone by now was released.
            pass(lingering + 50).await;
            world.assert_nothing_is_left().await;
            let errors = &world.ledger.lock().unwrap().errors;
            assert!(errors.iter().all(Error::is_busy), "{errors:?}");
        });
    }

    #[test]
    fn through_faults_holds_never_conflict(steps in prop::collection::vec(rough_step(), 1..120)) {
        paused(async {
            let mut world = World::new();
            for step in steps {
                world.apply(step).await;
            }
            world.drain().await;
            pass(SETTLED).await;
            world.assert_nothing_is_left().await;
        });
    }
}

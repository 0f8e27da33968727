//! Every order in which three clients, a faulty network and a faulty store can use one key.
//!
//! The store is the real [`KeyState`]. Around it is a small model of a client, and of the marker with
//! which a store notices that it has forgotten. A client that crashes is one that takes no further step.
//!
//! The store's clock always reads [`NOW`], and time passes by moving all else into the past. So the
//! states are finite though time has no end. `DLOCK_MODEL_FAULTS` is how many faults of the network, and
//! how many of the store, one history may have.

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::ops::{SECOND, TWO, claimant, free_as, owner, renew};
use crate::backend::ForceUnlock;
use crate::backend::rules::op::{Hold, Reason, Stage};
use crate::backend::rules::{ForceWait, KeyState, Micros, Op, Outcome, SPARE_FENCES, duration};
use crate::info::{HoldState, Mode};

const TICK: Micros = 2 * SECOND;
const NOW: Micros = 100 * TICK;
/// In ticks. Each lasts through its last one.
const LEASE: i8 = 2;
const GRACE: i8 = 1;

const EXCLUSION: &str = "running holders exclude each other";
const FENCES: &str = "fences rise";
const PROGRESS: &str = "a live waiter is woken, and is granted a key that the others abandon";

const MUTEXES: [Mode; 3] = [Mode::Exclusive; 3];

/// A mistake that is planted around the rules, to show that the check can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bug {
    GrantsRightAfterAWipe,
    GivesExpiredHoldsNoGrace,
    ForcesAtOnce,
    ReleasesForAnyone,
    ForgetsSpareFences,
    KeepsDeadWaiters,
}

struct Fleet {
    modes: [Mode; 3],
    network_faults: u8,
    store_faults: u8,
    bug: Option<Bug>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    key: KeyState,
    /// The ticks until the marker is old enough for grants.
    marker_wait: i8,
    clients: [Client; 3],
    /// Requests that their clients have given up on, and that may still arrive.
    late: Vec<(usize, Request)>,
    network_faults: u8,
    store_faults: u8,
    /// The greatest fence that a client may have used.
    last_fence: i64,
    fence_fell: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Client {
    Waiting,
    Holding {
        lease_left: i8,
        /// Below zero, the hold is in doubt and its body is paused.
        confirmed_for: i8,
        /// Whether the store is still in the epoch of the last confirmation.
        same_epoch: bool,
    },
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Request {
    Acquire,
    Renew,
    Release,
    ReleaseWithDelay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Send(usize, Request),
    /// The request is applied, and the client hears nothing.
    LoseReply(usize, Request),
    /// The request arrives later or never. The client is free to repeat it.
    HoldBack(usize, Request),
    Deliver(usize),
    Confirm(usize),
    Tick,
    Wipe,
    JumpClock,
    Force,
}

impl Fleet {
    fn new(modes: [Mode; 3], [network_faults, store_faults]: [u8; 2], bug: Option<Bug>) -> Self {
        Self {
            modes,
            network_faults,
            store_faults,
            bug,
        }
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn empty_key(&self) -> KeyState {
        let grace = if self.has(Bug::GivesExpiredHoldsNoGrace) {
            0
        } else {
            GRACE
        };
        KeyState::new(ticks(grace))
    }

    /// The store's side of a request.
    fn serve(&self, world: &mut World, client: usize, request: Request) -> Outcome {
        let id = id_of(client);
        let op = match request {
            Request::Acquire if world.marker_wait > 0 => return Outcome::Refused,
            Request::Acquire => Op::Take {
                by: claimant(id, self.modes[client]),
                span: ticks(LEASE),
                // The last client only ever tries.
                wait: client < 2,
                once: false,
            },
            Request::Renew => renew(id, ticks(LEASE)),
            Request::Release if self.has(Bug::ReleasesForAnyone) => Op::Unlock,
            Request::Release => free_as(id, 0, Reason::MinHold),
            Request::ReleaseWithDelay => free_as(id, TICK, Reason::Delay),
        };
        let outcome = world.key.apply(NOW, 0, [op]).remove(0);
        if let (Outcome::Granted { fence }, true) = (&outcome, self.has(Bug::ForgetsSpareFences)) {
            world.key.fence = *fence;
        }
        outcome
    }

    /// The client's side of a request. A reply that is slow changes nothing, since a client counts from
    /// when it sent the request.
    fn hear(&self, world: &mut World, client: usize, request: Request, reply: Option<Outcome>) {
        let holding = Client::Holding {
            lease_left: LEASE,
            confirmed_for: GRACE,
            same_epoch: true,
        };
        world.clients[client] = match (request, reply) {
            (Request::Acquire, Some(Outcome::Granted { fence })) => {
                world.fence_fell |= fence <= world.last_fence;
                let is_exclusive = self.modes[client] == Mode::Exclusive;
                world.last_fence = fence + if is_exclusive { SPARE_FENCES.into() } else { 0 };
                holding
            }
            (Request::Renew, Some(Outcome::Applied)) => holding,
            (Request::Renew, Some(_)) | (Request::Release | Request::ReleaseWithDelay, _) => {
                Client::Done
            }
            (Request::Acquire | Request::Renew, _) => return,
        };
    }

    fn tick(&self, world: &mut World) {
        self.age_key(world, TICK);
        world.marker_wait = (world.marker_wait - 1).max(0);
        // The clock has now passed every fence, and the next is above the clock.
        (world.key.fence, world.last_fence) = (0, 0);
        for client in &mut world.clients {
            match client {
                Client::Holding { lease_left: 0, .. } => *client = Client::Done,
                Client::Holding {
                    lease_left,
                    confirmed_for,
                    ..
                } => {
                    (*lease_left, *confirmed_for) = (*lease_left - 1, (*confirmed_for - 1).max(-1))
                }
                Client::Waiting | Client::Done => {}
            }
        }
    }

    /// Moves the key's entries into the past, and wipes out details that the rules do not act on. Nothing
    /// expires here: that is for the next request to see.
    fn age_key(&self, world: &mut World, by: Micros) {
        let age = |until: &mut Micros| *until = (*until - by).max(NOW - TICK);
        let age_hold = |hold: &mut Hold| {
            age(&mut hold.until);
            (hold.fence, hold.since) = (0, 0);
            if let Stage::Kept { at, .. } = &mut hold.stage {
                *at = 0;
            }
        };
        let key = &mut world.key;
        for mut hold in Vec::from_iter(key.holds.iter().cloned()) {
            age_hold(&mut hold);
            key.holds.insert(hold);
        }
        key.expired.iter_mut().for_each(age_hold);
        if !self.has(Bug::KeepsDeadWaiters) {
            key.queue
                .iter_mut()
                .for_each(|waiter| age(&mut waiter.until));
        }
        key.time = NOW;
    }

    fn break_store(&self, world: &mut World, action: Action) {
        world.store_faults -= 1;
        for client in &mut world.clients {
            if let Client::Holding { same_epoch, .. } = client {
                *same_epoch = false;
            }
        }
        match action {
            Action::Wipe => {
                world.key = self.empty_key();
                world.marker_wait = if self.has(Bug::GrantsRightAfterAWipe) {
                    0
                } else {
                    GRACE + 1
                };
            }
            Action::JumpClock => self.age_key(world, NOW),
            _ => {
                let how = ForceUnlock {
                    immediate: self.has(Bug::ForcesAtOnce),
                    ..ForceUnlock::default()
                };
                let ops = world
                    .key
                    .force(&how, ForceWait::Grace(duration(ticks(GRACE))));
                world.key.apply(NOW, 0, ops);
            }
        }
    }

    fn excludes(&self, world: &World) -> bool {
        let is_running = |client: &&Client| matches!(client, Client::Holding { confirmed_for, .. } if *confirmed_for >= 0);
        let running = world.clients.iter().zip(self.modes);
        let modes = Vec::from_iter(running.filter(|it| is_running(&it.0)).map(|it| it.1));
        modes.len() < 2 || modes == [TWO; 2] || modes.iter().all(|&mode| mode == Mode::Shared)
    }

    /// From here on the first client asks once in each tick, and nobody else does anything.
    fn lets_a_waiter_in(&self, world: &World) -> bool {
        if world.clients[0] != Client::Waiting {
            return true;
        }
        let (key, waiter) = (&world.key, owner(id_of(0)));
        let is_next = key.holds.active() == 0 && key.position(waiter) == Some(0);
        let is_woken = key.to_wake().iter().any(|it| it.owner == waiter);
        let mut world = world.clone();
        let is_granted = (0..=(LEASE + 1) + (GRACE + 1)).any(|_| {
            let outcome = self.serve(&mut world, 0, Request::Acquire);
            self.tick(&mut world);
            matches!(outcome, Outcome::Granted { .. })
        });
        is_granted && (is_woken || !is_next)
    }
}

impl Model for Fleet {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![World {
            key: self.empty_key(),
            marker_wait: 0,
            clients: [Client::Waiting; 3],
            late: Vec::new(),
            network_faults: self.network_faults,
            store_faults: self.store_faults,
            last_fence: 0,
            fence_fell: false,
        }]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        actions.push(Action::Tick);
        actions.extend((0..world.late.len()).map(Action::Deliver));
        if world.store_faults > 0 {
            actions.extend([Action::Wipe, Action::Force]);
            // A key's grace period is counted on the store's clock, so a jump within it would end it early.
            let holders = world.key.describe("", NOW).holders;
            if holders
                .iter()
                .all(|holder| holder.state != HoldState::Grace)
            {
                actions.push(Action::JumpClock);
            }
        }
        for (client, phase) in world.clients.iter().enumerate() {
            let requests: &[_] = match phase {
                Client::Waiting => &[Request::Acquire, Request::Release],
                Client::Holding { .. } => {
                    actions.push(Action::Confirm(client));
                    &[Request::Renew, Request::Release, Request::ReleaseWithDelay]
                }
                Client::Done => &[],
            };
            for &request in requests {
                actions.push(Action::Send(client, request));
                if world.network_faults > 0 {
                    actions.push(Action::LoseReply(client, request));
                    actions.push(Action::HoldBack(client, request));
                }
            }
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        let world = &mut next;
        match action {
            Action::Send(client, request) => {
                let reply = self.serve(world, client, request);
                self.hear(world, client, request, Some(reply));
            }
            Action::LoseReply(client, request) => {
                world.network_faults -= 1;
                self.serve(world, client, request);
                self.hear(world, client, request, None);
            }
            Action::HoldBack(client, request) => {
                world.network_faults -= 1;
                world.late.push((client, request));
                world.late.sort();
                self.hear(world, client, request, None);
            }
            Action::Deliver(index) => {
                let (client, request) = world.late.remove(index);
                self.serve(world, client, request);
            }
            Action::Confirm(client) => match &mut world.clients[client] {
                Client::Holding {
                    confirmed_for,
                    same_epoch: true,
                    ..
                } => *confirmed_for = GRACE,
                _ => return None,
            },
            Action::Tick => self.tick(world),
            Action::Wipe | Action::JumpClock | Action::Force => self.break_store(world, action),
        }
        self.age_key(world, 0);
        // All that matters of the fences is whether the key's own covers the last that was used.
        let covers = world.key.fence >= world.last_fence;
        world.last_fence = if world.last_fence > 0 { NOW + 1 } else { 0 };
        world.key.fence = if covers { world.last_fence } else { 0 };
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(EXCLUSION, Self::excludes),
            Property::always(FENCES, |_, world: &World| !world.fence_fell),
            Property::always(PROGRESS, Self::lets_a_waiter_in),
        ]
    }
}

fn ticks(count: i8) -> Micros {
    Micros::from(count) * TICK
}

fn id_of(client: usize) -> u8 {
    [2, 3, 4][client]
}

/// The short run has one fault of the store, and this many of the network.
fn prove(modes: [Mode; 3], network_faults: u8) {
    let faults = match std::env::var("DLOCK_MODEL_FAULTS") {
        Ok(count) => [count.parse().unwrap(); 2],
        Err(_) => [network_faults, 1],
    };
    let checker = Fleet::new(modes, faults, None).checker();
    let checker = checker
        .finish_when(HasDiscoveries::AnyFailures)
        .spawn_bfs()
        .join();
    checker.assert_properties();
    let (states, depth) = (checker.unique_state_count(), checker.max_depth());
    println!("{modes:?}, faults {faults:?}: {states} states, depth {depth}");
}

#[test]
fn three_mutexes() {
    prove(MUTEXES, 1);
}

#[test]
fn a_writer_and_two_readers() {
    prove([Mode::Exclusive, Mode::Shared, Mode::Shared], 0);
}

#[test]
fn three_callers_and_two_permits() {
    prove([TWO; 3], 0);
}

#[test]
fn each_planted_bug_is_found() {
    for (bug, property) in [
        (Bug::GrantsRightAfterAWipe, EXCLUSION),
        (Bug::GivesExpiredHoldsNoGrace, EXCLUSION),
        (Bug::ForcesAtOnce, EXCLUSION),
        (Bug::ReleasesForAnyone, EXCLUSION),
        (Bug::ForgetsSpareFences, FENCES),
        (Bug::KeepsDeadWaiters, PROGRESS),
    ] {
        let checker = Fleet::new(MUTEXES, [0, 1], Some(bug)).checker();
        let found = HasDiscoveries::AnyOf([property].into());
        let checker = checker.finish_when(found).spawn_bfs().join();
        assert!(checker.discovery(property).is_some(), "{bug:?}");
    }
}

//! A model check of votes and fences. The real [`Tally`] makes every decision.
//!
//! Three servers each keep one entry and a fence counter, as the script does. Clients try one key once,
//! and may renew it once. Their requests reach each server in order, but after any delay or never, and
//! a holder may stop at any moment. An entry expires only once its client no longer relies on it.

use std::time::Duration;

use stateright::{Checker, Model, Property};

use super::tally::{Ballot, Patience, Split, Tally};
use crate::backend::redis::step::{Action, Fences, Refusal, StepOutcome};
use crate::backend::{Owner, StoreError};

const SERVERS: usize = 3;

#[derive(Clone, Copy)]
struct Redlock {
    clients: usize,
    /// Whether clients stop and entries expire, so that the key can pass on. Only then do fences matter.
    has_leases: bool,
    /// Whether a try asks again after a split vote.
    retries: bool,
    /// How many of the clients renew.
    renewers: usize,
    /// How many replies may be lost, and how many servers may restart empty.
    losses: u8,
    restarts: u8,
    /// Whether every server has only just started.
    is_new: bool,
    /// These two end the search where split votes could be repeated for ever.
    highest_fence: u8,
    longest_queue: usize,
    bug: Option<Bug>,
}

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    RestartedServersVote,
    FenceIsNotStored,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq)]
struct World {
    servers: [Server; SERVERS],
    clients: Vec<Client>,
    losses_left: u8,
    restarts_left: u8,
    last_fence: Option<u8>,
    has_fence_fallen: bool,
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq)]
struct Server {
    entry: Option<Entry>,
    /// The entry that a restart lost. The server is young until that would have expired.
    forgotten: Option<Entry>,
    counter: u8,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
struct Entry {
    client: usize,
    is_renewed: bool,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq)]
struct Client {
    /// The request whose vote is open.
    asking: Option<Request>,
    answers: [Option<Answer>; SERVERS],
    in_flight: [Vec<Request>; SERVERS],
    lease: Lease,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
enum Lease {
    Wanted,
    Granted,
    Renewed,
    Ended,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
enum Request {
    Try,
    Stamp(u8),
    Yield,
    Renew,
    Refill,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
enum Answer {
    Granted { fence: u8, is_young: bool },
    Busy(usize),
    Stamped { is_young: bool },
    Done,
    Missing,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Deliver { client: usize, server: usize },
    LoseReply { client: usize, server: usize },
    Decide(usize),
    Renew(usize),
    Stop(usize),
    Expire(usize),
    Restart(usize),
}

impl Model for Redlock {
    type State = World;
    type Action = Event;

    fn init_states(&self) -> Vec<World> {
        let client = Client {
            asking: Some(Request::Try),
            answers: [None; SERVERS],
            in_flight: [(); SERVERS].map(|()| vec![Request::Try]),
            lease: Lease::Wanted,
        };
        let mut servers = [Server::default(); SERVERS];
        // One server's clock is ahead.
        servers[0].counter = if self.has_leases { 2 } else { 0 };
        vec![World {
            servers,
            clients: vec![client; self.clients],
            losses_left: self.losses,
            restarts_left: self.restarts,
            last_fence: None,
            has_fence_fallen: false,
        }]
    }

    fn actions(&self, _: &World, events: &mut Vec<Event>) {
        for client in 0..self.clients {
            for server in 0..SERVERS {
                events.push(Event::Deliver { client, server });
                events.push(Event::LoseReply { client, server });
            }
            events.push(Event::Decide(client));
        }
        if self.has_leases {
            events.extend((0..self.renewers).map(Event::Renew));
            events.extend((0..self.clients).map(Event::Stop));
            events.extend((0..SERVERS).flat_map(|at| [Event::Expire(at), Event::Restart(at)]));
        }
    }

    /// `None` for an event that cannot happen now.
    fn next_state(&self, before: &World, event: Event) -> Option<World> {
        let mut world = before.clone();
        match event {
            Event::Deliver { client, server } => self.deliver(&mut world, client, server)?,
            Event::LoseReply { client, server } => {
                world.losses_left = world.losses_left.checked_sub(1)?;
                let client = &mut world.clients[client];
                client.asking?;
                client.answers[server].is_none().then_some(())?;
                client.answers[server] = Some(Answer::Lost);
            }
            Event::Decide(client) => self.decide(&mut world, client)?,
            Event::Renew(client) => {
                let client = &mut world.clients[client];
                (client.lease == Lease::Granted && client.asking.is_none()).then_some(())?;
                client.ask(Request::Renew);
            }
            Event::Stop(client) => {
                let client = &mut world.clients[client];
                (client.lease != Lease::Wanted).then_some(())?;
                client.settle(Lease::Ended);
            }
            Event::Expire(server) => {
                let may_expire = |entry: &mut Entry| match before.clients[entry.client].lease {
                    Lease::Wanted | Lease::Granted => false,
                    Lease::Renewed => !entry.is_renewed,
                    Lease::Ended => true,
                };
                let server = &mut world.servers[server];
                server.entry.take_if(may_expire);
                server.forgotten.take_if(may_expire);
            }
            Event::Restart(server) => {
                world.restarts_left = world.restarts_left.checked_sub(1)?;
                // A counter starts again from the clock, which has passed every fence so far.
                let counter = before.servers.iter().map(|server| server.counter).max()?;
                world.servers[server] = Server {
                    forgotten: Some(before.servers[server].entry?),
                    entry: None,
                    counter,
                };
            }
        }
        // An entry that a client leaves behind may expire at once, so its last requests add nothing.
        for client in &mut world.clients {
            if self.has_leases && client.lease == Lease::Ended {
                client.in_flight = Default::default();
            }
        }
        (world != *before).then_some(world)
    }

    fn within_boundary(&self, world: &World) -> bool {
        let queues = world.clients.iter().flat_map(|client| &client.in_flight);
        let is_low = |server: &Server| server.counter <= self.highest_fence;
        world.servers.iter().all(is_low)
            && queues
                .map(Vec::len)
                .all(|length| length <= self.longest_queue)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("one holder", |_, world: &World| {
                let holds =
                    |client: &&Client| matches!(client.lease, Lease::Granted | Lease::Renewed);
                world.clients.iter().filter(holds).count() <= 1
            }),
            Property::always("fences rise", |_, world: &World| !world.has_fence_fallen),
            Property::always("a free key is granted", |model: &Self, world: &World| {
                let is_trying = |client: &Client| client.lease != Lease::Ended;
                model.has_leases || world.clients.iter().any(is_trying)
            }),
            Property::sometimes("a grant", |_, world: &World| world.last_fence.is_some()),
        ]
    }
}

impl Redlock {
    fn deliver(&self, world: &mut World, id: usize, at: usize) -> Option<()> {
        let (client, server) = (&mut world.clients[id], &mut world.servers[at]);
        let request = *client.in_flight[at].first()?;
        client.in_flight[at].remove(0);
        let holder = server.entry.map(|entry| entry.client);
        let entry = |is_renewed| {
            Some(Entry {
                client: id,
                is_renewed,
            })
        };
        let is_young = (self.is_new || server.forgotten.is_some())
            && self.bug != Some(Bug::RestartedServersVote);
        let answer = match (request, holder) {
            (Request::Try, Some(rival)) if rival != id => Answer::Busy(rival),
            (Request::Try, _) => {
                server.entry = entry(false);
                server.counter += u8::from(self.has_leases);
                Answer::Granted {
                    fence: server.counter,
                    is_young,
                }
            }
            (Request::Refill, None) => {
                server.entry = entry(true);
                Answer::Done
            }
            _ if holder != Some(id) => Answer::Missing,
            (Request::Stamp(fence), _) => {
                server.counter = server.counter.max(fence);
                Answer::Stamped { is_young }
            }
            (Request::Yield, _) => {
                server.entry = None;
                Answer::Done
            }
            (Request::Renew | Request::Refill, _) => {
                server.entry = entry(true);
                Answer::Done
            }
        };
        // Only the last request in flight can belong to the open vote.
        if client.asking.is_some() && client.in_flight[at].is_empty() {
            client.answers[at].get_or_insert(answer);
        }
        Some(())
    }

    fn decide(&self, world: &mut World, id: usize) -> Option<()> {
        let client = &mut world.clients[id];
        let request = client.asking?;
        let answers = client.answers.iter().enumerate();
        let ballots: Vec<_> = answers
            .filter_map(|(server, answer)| Some(answer.as_ref()?.ballot(server)))
            .collect();
        let tally = Tally {
            ballots: &ballots,
            servers: SERVERS,
            step: 0,
        };
        let (verdict, patience) = tally.verdict(match request {
            Request::Try => Action::Try,
            Request::Stamp(_) => Action::Stamp,
            _ => Action::Renew,
        });
        (ballots.len() > SERVERS / 2 && patience != Patience::Full).then_some(())?;

        let is_stored = |fences| tally.is_stored(fences) || self.bug == Some(Bug::FenceIsNotStored);
        let split = (tally.split(owner(id))).filter(|_| self.retries);
        match (request, verdict) {
            (_, StepOutcome::Granted(fences)) if is_stored(fences) => {
                world.grant(id, fences.first as u8)
            }
            (_, StepOutcome::Granted(fences)) => client.ask(Request::Stamp(fences.first as u8)),
            (Request::Stamp(fence), StepOutcome::Done) => world.grant(id, fence),
            (_, StepOutcome::Done) => {
                for server in 0..SERVERS {
                    if client.answers[server] == Some(Answer::Missing) {
                        client.in_flight[server].push(Request::Refill);
                    }
                }
                client.settle(Lease::Renewed);
            }
            (Request::Renew, _) => client.settle(Lease::Ended),
            (_, StepOutcome::Busy(_)) if split == Some(Split::Lead) => client.ask(Request::Try),
            (_, verdict) => {
                for server in 0..SERVERS {
                    if !matches!(client.answers[server], Some(Answer::Busy(_) | Answer::Lost)) {
                        client.in_flight[server].push(Request::Yield);
                    }
                }
                match (verdict, split) {
                    (StepOutcome::Busy(_), Some(_)) => client.ask(Request::Try),
                    _ => client.settle(Lease::Ended),
                }
            }
        }
        Some(())
    }
}

impl World {
    fn grant(&mut self, client: usize, fence: u8) {
        self.clients[client].settle(Lease::Granted);
        self.has_fence_fallen |= self.last_fence.replace(fence) >= Some(fence);
    }
}

impl Client {
    fn ask(&mut self, request: Request) {
        (self.asking, self.answers) = (Some(request), [None; SERVERS]);
        for queue in &mut self.in_flight {
            queue.push(request);
        }
    }

    fn settle(&mut self, lease: Lease) {
        (self.asking, self.answers, self.lease) = (None, [None; SERVERS], lease);
    }
}

impl Answer {
    fn ballot(self, server: usize) -> Ballot {
        let outcome = match self {
            Self::Granted { fence, .. } => Ok(StepOutcome::Granted(Fences {
                first: fence.into(),
                spares: 0,
            })),
            Self::Busy(rival) => Ok(StepOutcome::Busy(Refusal {
                holder: None,
                owner: Some(owner(rival)),
                retry_in: Duration::ZERO,
                free_in: None,
                foreign: false,
            })),
            Self::Done | Self::Stamped { .. } => Ok(StepOutcome::Done),
            Self::Missing => Ok(StepOutcome::Missing),
            Self::Lost => Err(StoreError::timed_out()),
        };
        Ballot {
            server,
            outcomes: outcome.map(|outcome| vec![outcome]),
            is_young: matches!(
                self,
                Self::Granted { is_young: true, .. } | Self::Stamped { is_young: true }
            ),
            epoch: None,
        }
    }
}

fn owner(client: usize) -> Owner {
    Owner::from_u128(client as u128)
}

/// Two clients, on servers that lose a reply or restart.
const FAULTS: Redlock = Redlock {
    clients: 2,
    has_leases: true,
    losses: 1,
    restarts: 1,
    is_new: false,
    retries: false,
    renewers: 1,
    highest_fence: 4,
    longest_queue: 2,
    bug: None,
};

/// Three clients that try together, on healthy servers.
const RACE: Redlock = Redlock {
    clients: 3,
    has_leases: false,
    retries: true,
    losses: 0,
    restarts: 0,
    ..FAULTS
};

fn expect_correct(model: Redlock) {
    let checker = model.checker().spawn_dfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

fn expect_caught(model: Redlock, property: &'static str) {
    let checker = model.checker();
    let until_failure = checker.finish_when(stateright::HasDiscoveries::AnyOf([property].into()));
    until_failure
        .spawn_bfs()
        .join()
        .assert_any_discovery(property);
}

#[test]
fn holders_exclude_each_other_and_fences_rise_through_faults() {
    expect_correct(FAULTS);
}

#[test]
fn one_of_three_racing_tries_wins() {
    expect_correct(RACE);
}

#[test]
fn one_of_two_racing_tries_wins_where_all_servers_must_agree() {
    expect_correct(Redlock {
        clients: 2,
        is_new: true,
        longest_queue: 3,
        ..RACE
    });
}

#[test]
fn planted_bugs_are_caught() {
    let with = |bug| Redlock {
        bug: Some(bug),
        ..FAULTS
    };
    expect_caught(with(Bug::RestartedServersVote), "one holder");
    expect_caught(with(Bug::FenceIsNotStored), "fences rise");
    let retries = false;
    expect_caught(Redlock { retries, ..RACE }, "a free key is granted");
}

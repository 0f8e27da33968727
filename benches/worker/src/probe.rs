//! Puts dlock in the states whose cost the runner measures from outside.

use std::future::ready;
use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result};
use dlock::{Client, Guard};
use futures_util::future::try_join_all;
use protocol::{Library, Probe};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::contenders::Key;
use crate::contenders::ours::Attribute;
use crate::{kept, shared};

/// How many tasks share the work of taking many keys.
const TAKERS: u64 = 256;

pub struct Prober {
    state: State,
    runtime: Runtime,
}

#[derive(Default)]
struct State {
    client: Option<Client>,
    guards: Vec<Vec<Guard>>,
    waiters: Vec<JoinHandle<Result<(), dlock::Error>>>,
}

impl Prober {
    pub fn new() -> Result<Self> {
        Ok(Self {
            state: State::default(),
            runtime: Runtime::new()?,
        })
    }

    pub fn step(&mut self, probe: Probe) -> Result<u64> {
        self.runtime.block_on(self.state.step(probe))
    }
}

impl State {
    async fn step(&mut self, probe: Probe) -> Result<u64> {
        match probe {
            Probe::Open { url } => {
                let client = self.client.insert(Client::connect(&url).await?);
                client.mutex("first").lock().await?.unlock().await?;
            }
            Probe::Hold { keys } => {
                let client = self.client()?;
                let takers =
                    (0..TAKERS).map(|first| tokio::spawn(take(client.clone(), first, keys)));
                self.guards = try_join_all(takers)
                    .await?
                    .into_iter()
                    .collect::<Result<_>>()?;
            }
            Probe::CountHeld => {
                let held = self.guards.iter().flatten().filter(|guard| guard.is_held());
                return Ok(held.count() as u64);
            }
            Probe::Close => {
                self.guards.clear();
                self.client()?.close().await;
            }
            Probe::Wait { tasks } => {
                let mutex = self.client()?.mutex(Key::order(0).to_string());
                let wait = |_| {
                    let lock = mutex.lock();
                    tokio::spawn(async { lock.await.map(drop) })
                };
                self.waiters = (0..tasks).map(wait).collect();
            }
            Probe::CountServed => {
                let outcomes = try_join_all(self.waiters.drain(..)).await?;
                return Ok(outcomes.iter().flatten().count() as u64);
            }
            Probe::Reenter { times, through } => {
                let guard = self
                    .guards
                    .iter()
                    .flatten()
                    .next()
                    .context("nothing is held")?;
                guard
                    .scope(reenter(self.client()?, times, through))
                    .await??;
            }
            Probe::Crowd {
                mode,
                holders,
                limit_millis,
            } => {
                let crowd = shared::crowd(self.client()?, mode, holders);
                let limit = Duration::from_millis(limit_millis);
                return tokio::time::timeout(limit, crowd).await.unwrap_or(Ok(0));
            }
            Probe::Resign {
                endpoint,
                prefix,
                after_millis,
            } => return shared::resign(&endpoint.url, &prefix, &after_millis).await,
            Probe::Share {
                callers,
                work_millis,
            } => {
                let work = Duration::from_millis(work_millis);
                return kept::share(self.client()?, callers, work).await;
            }
            Probe::RunEach {
                keys,
                tasks,
                keep_millis,
            } => {
                let keep = Duration::from_millis(keep_millis);
                return kept::run_each(self.client()?, keys, tasks, keep).await;
            }
            Probe::GetEach { url, keys, tasks } => return kept::get_each(&url, keys, tasks).await,
        }
        Ok(0)
    }

    fn client(&self) -> Result<Client> {
        self.client.clone().context("not connected")
    }
}

async fn take(client: Client, first: u64, keys: u64) -> Result<Vec<Guard>> {
    let numbers = (first..keys).step_by(TAKERS as usize);
    let mut guards = Vec::with_capacity(numbers.size_hint().0);
    for number in numbers {
        guards.push(client.mutex(Key::order(number).to_string()).lock().await?);
    }
    Ok(guards)
}

async fn reenter(client: Client, times: u64, through: Library) -> Result<()> {
    let attribute = Attribute::new(client.clone(), 0);
    for _ in 0..times {
        let key = black_box(Key::order(0));
        if through == Library::Macro {
            attribute.exclusive(key, ready(Ok(Duration::ZERO))).await?;
        } else {
            drop(client.mutex(key.to_string()).lock().await?);
        }
    }
    Ok(())
}

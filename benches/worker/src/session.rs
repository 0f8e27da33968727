//! One contender on a runtime of its own, from `Connect` to `Finish`.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, bail};
use protocol::ledger::Ledger;
use protocol::{Body, Connect, Flavor, Library, Reply, Run};
use redis::aio::MultiplexedConnection;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::body::Work;
use crate::contenders::{Contender, local, ours, record_peers, redis_peers, sql_peers};
use crate::http;
use crate::tasks::{Race, Tally, current_thread};
use crate::timer::Pauses;

/// A connected contender, whose type only matters inside a run.
pub trait Session {
    fn run(&mut self, run: Run) -> Result<Reply>;
    /// Returns the port.
    fn serve(&mut self) -> Result<u16>;
    /// Of the last run, in microseconds.
    fn waits(&self) -> Vec<f32>;
    fn finish(self: Box<Self>) -> Result<()>;
}

pub fn connect(connect: &Connect) -> Result<Box<dyn Session>> {
    match connect.library {
        Library::Macro => Connected::<ours::Attribute>::open(connect),
        Library::Guard => Connected::<ours::Guards>::open(connect),
        Library::Recipe => Connected::<redis_peers::Recipe>::open(connect),
        Library::Rslock => Connected::<redis_peers::Rslock>::open(connect),
        Library::DistributedLock => Connected::<redis_peers::DistributedLockRedis>::open(connect),
        Library::SqlRecipe => Connected::<sql_peers::Recipe>::open(connect),
        Library::Advisory => Connected::<sql_peers::Advisory>::open(connect),
        Library::ObjectRecipe => Connected::<record_peers::ConditionalPut>::open(connect),
        Library::MongoRecipe => Connected::<record_peers::Upsert>::open(connect),
        Library::Local => Connected::<local::Local>::open(connect),
        Library::NoLock => Connected::<local::NoLock>::open(connect),
        Library::HttpClient => Connected::<http::Client>::open(connect),
        other => bail!("{other:?} is not written in Rust"),
    }
}

struct Connected<C> {
    contender: Arc<C>,
    pauses: Pauses,
    shop: Option<MultiplexedConnection>,
    tallies: Vec<Tally>,
    /// The thread that drives the runtime until the sender is dropped.
    server: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    runtime: Arc<Runtime>,
}

impl<C: Contender> Connected<C> {
    fn open(connect: &Connect) -> Result<Box<dyn Session>> {
        let runtime = Arc::new(match connect.tuning.runtime {
            Some(Flavor::CurrentThread) => current_thread()?,
            Some(Flavor::MultiThread) | None => Runtime::new()?,
        });
        let shop = match connect.load.body {
            Body::Sale => Some(runtime.block_on(redis_peers::connection(&connect.endpoint))?),
            Body::Empty | Body::Brief | Body::Pause => None,
        };
        Ok(Box::new(Self {
            contender: Arc::new(runtime.block_on(C::connect(connect))?),
            pauses: runtime.block_on(async { Pauses::start(connect.load.body.sleep()) })?,
            shop,
            tallies: Vec::new(),
            server: None,
            runtime,
        }))
    }
}

impl<C: Contender> Session for Connected<C> {
    fn run(&mut self, run: Run) -> Result<Reply> {
        let work = Work {
            load: run.load,
            ledger: Ledger::open(&run.ledger)?,
            pauses: self.pauses.clone(),
            shop: self.shop.clone(),
        };
        self.tallies = Race::run(&self.runtime, Arc::clone(&self.contender), run, work)?;
        let sum = |count: fn(&Tally) -> u64| self.tallies.iter().map(count).sum();
        Ok(Reply {
            cycles: sum(|tally| tally.waits.len() as u64),
            cycles_in_time: match C::AWAITS_RELEASE {
                true => sum(|tally| tally.in_time),
                false => 0,
            },
            ..Reply::default()
        })
    }

    fn serve(&mut self) -> Result<u16> {
        let runtime = Arc::clone(&self.runtime);
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let port = listener.local_addr()?.port();
        let route = Arc::clone(&self.contender).route(self.pauses.clone());
        runtime.spawn(http::serve(listener, route));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || drop(runtime.block_on(stopped)));
        self.server = Some((stop, thread));
        Ok(port)
    }

    fn waits(&self) -> Vec<f32> {
        let waits = self.tallies.iter().flat_map(|tally| &tally.waits);
        waits.copied().collect()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        if let Some((stop, thread)) = self.server {
            drop(stop);
            thread.join().map_err(|_| anyhow!("the server panicked"))?;
        }
        // Inside the runtime, since some clients spawn a task as they are dropped.
        let contender = self.contender;
        self.runtime
            .block_on(async move { contender.settle().await });
        Ok(())
    }
}

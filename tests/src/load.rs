//! Contention in the background, checked for overlaps, falling fences and stuck waiters.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use dlock::{Client, Guard};
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::block_on;
use crate::process::PATIENCE;

const CLIENTS: usize = 3;
/// More than one, so that keys are also handed over inside a client.
const TASKS_PER_CLIENT_AND_KEY: usize = 2;

/// Three clients whose tasks take turns on some keys, on a thread of their own, while a test causes faults.
///
/// ```no_run
/// # use std::time::Duration;
/// # let (url, restart_the_server) = ("", || ());
/// let load = dlock_tests::load::Load::start(url, ["a", "b"], Duration::from_secs(3));
/// restart_the_server();
/// load.expect_progress(Duration::from_secs(30));
/// load.finish();
/// ```
#[derive(Debug)]
pub struct Load {
    tasks: Vec<Arc<Task>>,
    ledger: Arc<Ledger>,
    /// Dropping it stops the thread.
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

/// What a [`Load`] did.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// The holds that lasted until their task let go.
    pub holds: u64,
    /// The holds that were lost first.
    pub losses: u64,
}

#[derive(Debug, Default)]
struct Ledger {
    faults: Mutex<Vec<String>>,
    losses: AtomicU64,
}

#[derive(Debug)]
struct Task {
    client: usize,
    resource: Arc<Resource>,
    holds: AtomicU64,
}

/// What a key protects.
#[derive(Debug)]
struct Resource {
    key: String,
    visits: Mutex<Visits>,
}

#[derive(Debug, Default)]
struct Visits {
    inside: Option<Arc<Guard>>,
    last_fence: Option<u64>,
}

impl Load {
    /// Connects, and returns once every task has held its key.
    pub fn start(
        url: &str,
        keys: impl IntoIterator<Item = impl Into<String>>,
        lease: Duration,
    ) -> Self {
        let connect = |_| block_on(Client::builder(url).lease(lease).wait_forever().connect());
        let clients = (0..CLIENTS).map(connect).collect::<Result<Vec<_>, _>>();
        Self::on(clients.expect("connect the load's clients"), keys)
    }

    /// As [`start`](Self::start), with clients of the caller's own. They are closed at the end, and any
    /// error that one of their calls returns is a fault, so they should wait for ever.
    pub fn on(clients: Vec<Client>, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut tasks = Vec::new();
        for key in keys {
            let resource = Arc::new(Resource {
                key: key.into(),
                visits: Mutex::default(),
            });
            for index in 0..clients.len() * TASKS_PER_CLIENT_AND_KEY {
                tasks.push(Arc::new(Task {
                    client: index % clients.len(),
                    resource: resource.clone(),
                    holds: AtomicU64::new(0),
                }));
            }
        }
        let ledger = Arc::<Ledger>::default();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn({
            let (tasks, ledger) = (tasks.clone(), ledger.clone());
            move || {
                block_on(async {
                    let runs = (tasks.iter()).map(|task| task.run(&clients[task.client], &ledger));
                    tokio::select! {
                        _ = join_all(runs) => {}
                        _ = stopped => {}
                    }
                    for task in &tasks {
                        lock(&task.resource.visits).inside = None;
                    }
                    join_all(clients.iter().map(Client::close)).await;
                });
            }
        });
        let load = Self {
            tasks,
            ledger,
            stop,
            thread,
        };
        load.expect_progress(PATIENCE);
        load
    }

    /// Waits until every task has had a whole new hold. Panics if one is stuck for longer than `within`,
    /// or at any fault so far.
    #[track_caller]
    pub fn expect_progress(&self, within: Duration) {
        let start = Instant::now();
        let count = |task: &Task| task.holds.load(Ordering::Relaxed);
        // The hold that ends next may have begun before this call.
        let goals: Vec<_> = self.tasks.iter().map(|task| count(task) + 2).collect();
        for (task, goal) in self.tasks.iter().zip(goals) {
            while count(task) < goal {
                self.ledger.expect_no_fault();
                assert!(
                    start.elapsed() < within,
                    "a task of client {} has been stuck on {:?} for {within:?}",
                    task.client,
                    task.resource.key,
                );
                thread::sleep(Duration::from_millis(10));
            }
        }
        self.ledger.expect_no_fault();
    }

    /// Stops, closes the clients, and panics if there was an overlap, a falling fence or an error.
    #[track_caller]
    pub fn finish(self) -> Report {
        drop(self.stop);
        self.thread.join().expect("the load's thread");
        self.ledger.expect_no_fault();
        let holds = (self.tasks.iter()).map(|task| task.holds.load(Ordering::Relaxed));
        Report {
            holds: holds.sum(),
            losses: self.ledger.losses.load(Ordering::Relaxed),
        }
    }
}

impl Task {
    async fn run(&self, client: &Client, ledger: &Ledger) {
        let Resource { key, visits } = &*self.resource;
        let mutex = client.mutex(key);
        loop {
            let guard = match mutex.lock().await {
                Ok(guard) => Arc::new(guard),
                Err(error) => return lock(&ledger.faults).push(error.to_string()),
            };
            if let Err(fault) = lock(visits).enter(&guard) {
                lock(&ledger.faults).push(format!("on {key:?}, {fault}"));
            }
            sleep(Duration::from_millis(fastrand::u64(..10))).await;
            let counter = if guard.is_held() {
                &self.holds
            } else {
                &ledger.losses
            };
            counter.fetch_add(1, Ordering::Relaxed);
            lock(visits).leave(&guard);
            drop(guard);
            sleep(Duration::from_millis(fastrand::u64(..40))).await;
        }
    }
}

impl Visits {
    /// A guard counts only while it says that it is held: a holder that has been told is no overlap.
    fn enter(&mut self, guard: &Arc<Guard>) -> Result<(), String> {
        if !guard.is_held() {
            return Ok(());
        }
        let fence = guard.fence();
        let before = self.inside.replace(guard.clone());
        if let Some(other) = before.filter(|other| other.is_held()) {
            let other = other.fence();
            return Err(format!("fences {other} and {fence} were held at once"));
        }
        match self.last_fence.replace(fence) {
            Some(last) if last >= fence => Err(format!("fence {fence} came after {last}")),
            _ => Ok(()),
        }
    }

    fn leave(&mut self, guard: &Arc<Guard>) {
        self.inside.take_if(|inside| Arc::ptr_eq(inside, guard));
    }
}

impl Ledger {
    #[track_caller]
    fn expect_no_fault(&self) {
        let faults = lock(&self.faults);
        assert!(
            faults.is_empty(),
            "the load saw {} faults, first: {:#?}",
            faults.len(),
            &faults[..faults.len().min(5)],
        );
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(url: &str) -> Client {
        let client = Client::builder(url).wait_forever().connect_lazy();
        client.expect("a memory client")
    }

    #[test]
    fn clients_of_one_store_pass() {
        let load = Load::start("memory://load-passes", ["a"], Duration::from_secs(30));
        assert!(load.finish().holds > 0);
    }

    #[test]
    #[should_panic(expected = "the load saw")]
    fn clients_of_separate_stores_are_caught() {
        let load = Load::on(vec![client("memory://"), client("memory://")], ["a"]);
        (0..100).for_each(|_| load.expect_progress(PATIENCE));
    }

    #[test]
    #[should_panic(expected = "has been stuck")]
    fn a_stuck_waiter_is_caught() {
        let url = "memory://load-stuck";
        let load = Load::start(url, ["a"], Duration::from_secs(30));
        let client = client(url);
        let _guard = client.mutex("a").blocking_lock().expect("lock");
        load.expect_progress(Duration::from_millis(200));
    }
}

//! One run, from starting the store to the report.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::net::UnixListener;
use tokio::runtime::Runtime;

use super::checker::Checker;
use super::counter::{self, Counters};
use super::crew::{Crew, WorkerFault};
use super::history::{self, Clock, Event, Fact, Nanos};
use super::links::{LinkFault, Links};
use super::schedule::{Blow, blows};
use super::stores::{self, Store, StoreFault};
use super::wipes::Wipes;
use super::{
    Backend, GRACE, KEY_PREFIX, LEASE, Report, Safeguard, Totals, Violation, WORKERS, worker,
};
use crate::process::PATIENCE;
use crate::proxy::Proxy;
use crate::servers::redis::with_parameters;

/// One violation usually brings many more, which tell nothing new.
const VIOLATIONS_KEPT: usize = 4;

/// What to run.
#[derive(Clone, Debug)]
pub struct Run {
    /// The `faults` program, which is started as each worker.
    pub program: PathBuf,
    /// The store and its client.
    pub backend: Backend,
    /// Fixes the faults and the workers' choices, but not how the system interleaves them.
    pub seed: u64,
    /// For how long new faults begin.
    pub duration: Duration,
    /// What is switched off. The run should then fail.
    pub without: Vec<Safeguard>,
}

/// What the threads of a run share.
struct Stage {
    clock: Clock,
    end: Instant,
    wipes: Wipes,
    faults: Mutex<Vec<(Nanos, String)>>,
    violations: Mutex<Vec<Violation>>,
    violated: Condvar,
}

impl Run {
    /// Starts the store and the workers, injects faults, lets all settle, and reports.
    pub fn execute(&self) -> Report {
        let store = stores::start(self.backend);
        let links = Links::start(&store.ports());
        let runtime = Runtime::new().expect("build a runtime");
        let folder = tempfile::tempdir().expect("make a temporary folder");
        let socket = folder.path().join("counters");
        let counters = Arc::<Mutex<Counters>>::default();
        let listener = runtime.block_on(async { UnixListener::bind(&socket) });
        let clock = Clock::start();
        runtime.spawn(counter::serve(
            listener.expect("bind"),
            counters.clone(),
            clock,
        ));

        let stage = Stage {
            clock,
            end: Instant::now() + self.duration,
            wipes: Wipes::default(),
            faults: Mutex::default(),
            violations: Mutex::default(),
            violated: Condvar::new(),
        };
        let ports = |worker| Vec::from_iter(links.of(worker).iter().map(Proxy::port));
        let urls = (0..WORKERS).map(|worker| self.url(&*store, &ports(worker)));
        let mut totals = thread::scope(|scope| {
            let (crew, pipes) = Crew::start(self, stage.clock, socket, urls);
            let histories = pipes.into_iter().map(history::read).collect();
            let checker = scope.spawn(|| stage.check(history::merge(histories), &counters));
            self.inject(&stage, &crew, &links, &*store);
            let time = Duration::from_nanos(stage.clock.now());
            if stage.is_clean() {
                crew.finish().into_iter().for_each(|v| stage.report(v));
            }
            if stage.is_clean() {
                let leftovers = self.leftovers(&runtime, &*store, &ports(0));
                leftovers.into_iter().for_each(|v| stage.report(v));
            }
            drop(crew);
            let totals = checker.join().expect("the checker");
            Totals { time, ..totals }
        });

        let mut counters = counters.lock().unwrap();
        let mut violations = stage.violations.into_inner().unwrap();
        violations.extend(counters.lost_update.take());
        let faults = stage.faults.into_inner().unwrap();
        (totals.increments, totals.stale) = (counters.accepted, counters.refused);
        totals.late_writes = counters.late;
        totals.faults = faults.len() as u64;
        Report {
            backend: self.backend,
            seed: self.seed,
            totals,
            violations,
            faults,
        }
    }

    fn url(&self, store: &dyn Store, ports: &[u16]) -> String {
        let url = store.url(ports);
        match self.without.contains(&Safeguard::Grace) {
            _ if self.backend.is_recipe() || self.backend.is_record_store() => url,
            true => with_parameters(&url, "grace=0s"),
            false => with_parameters(&url, &format!("grace={}ms", GRACE.as_millis())),
        }
    }

    /// Workers, links and the store each suffer one fault at a time, and regardless of each other.
    fn inject(&self, stage: &Stage, crew: &Crew<'_>, links: &Links, store: &dyn Store) {
        let mut rng = Rng::with_seed(!self.seed);
        let worker_faults = [WorkerFault::Kill, WorkerFault::Pause, WorkerFault::Pause];
        let (link_faults, store_faults) = (self.backend.link_faults(), store.faults());
        let on_workers = blows(&worker_faults, LEASE * 2, rng.fork());
        let on_links = blows(link_faults, LEASE / 2, rng.fork());
        let on_store = blows(&store_faults, LEASE * 3, rng.fork());

        let strike_worker = |blow: Blow<WorkerFault>| {
            let worker = blow.target % WORKERS;
            stage.note(&format!("worker {worker}"), &blow);
            crew.strike(blow.fault, worker, blow.length);
        };
        let strike_links = |blow: Blow<LinkFault>| {
            let (worker, choice) = (blow.target % WORKERS, blow.target / WORKERS);
            let mut victims: Vec<_> = links.of(worker).iter().collect();
            // Half of the time, a worker with several links keeps one of them.
            if victims.len() > 1 && choice % 2 == 0 {
                victims.remove(choice / 2 % victims.len());
            }
            if !victims.is_empty() {
                stage.note(
                    &format!("{} of worker {worker}'s links", victims.len()),
                    &blow,
                );
                blow.fault.strike(&victims, blow.length);
            }
        };
        let strike_store = |blow: Blow<StoreFault>| {
            stage.note(&format!("the store (target {})", blow.target), &blow);
            match blow.fault.loses_data() {
                true => (stage.wipes).during(stage.clock, || store.strike(blow, links)),
                false => store.strike(blow, links),
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| stage.follow(on_workers, strike_worker));
            scope.spawn(|| stage.follow(on_links, strike_links));
            stage.follow(on_store, strike_store);
        });
    }

    /// Waits for the store to forget the workers' keys. The workers are idle, with their clients open.
    fn leftovers(&self, runtime: &Runtime, store: &dyn Store, ports: &[u16]) -> Option<Violation> {
        let client = worker::connect(self.backend, &self.url(store, ports));
        let deadline = Instant::now() + PATIENCE / 2;
        loop {
            // SQL rows are swept only by a client that is in use.
            drop(runtime.block_on(client.mutex("probe").lease(LEASE).try_lock()));
            let mut names = store.names();
            names.retain(|name| name.contains(KEY_PREFIX));
            if names.is_empty() || Instant::now() > deadline {
                return (!names.is_empty()).then_some(Violation::Leftovers(names));
            }
            sleep(Duration::from_millis(250));
        }
    }
}

impl Stage {
    fn check(&self, history: impl Iterator<Item = Event>, counters: &Mutex<Counters>) -> Totals {
        let mut checker = Checker::new(&self.wipes);
        let violations = history.filter_map(|event| match checker.check(event) {
            // The counters are not in the history, but a lost update should end the run too.
            Ok(()) if event.fact == Fact::Tick => counters.lock().unwrap().lost_update.take(),
            verdict => verdict.err(),
        });
        violations.for_each(|violation| self.report(violation));
        checker.totals
    }

    fn report(&self, violation: Violation) {
        let mut violations = self.violations.lock().unwrap();
        if violations.len() < VIOLATIONS_KEPT {
            violations.push(violation);
        }
        self.violated.notify_all();
    }

    fn is_clean(&self) -> bool {
        self.violations.lock().unwrap().is_empty()
    }

    /// Deals blows until the time is up, or there is a violation.
    fn follow<F>(&self, blows: impl Iterator<Item = Blow<F>>, strike: impl Fn(Blow<F>)) {
        let rest = |blow: &Blow<F>| {
            let left = self.end.saturating_duration_since(Instant::now());
            let violations = self.violations.lock().unwrap();
            let span = blow.after.min(left);
            let waited = (self.violated).wait_timeout_while(violations, span, |v| v.is_empty());
            waited.unwrap().0.is_empty() && blow.after < left
        };
        blows.take_while(rest).for_each(strike);
    }

    fn note(&self, victim: &str, blow: &Blow<impl Debug>) {
        let text = format!("{victim}: {:?} for {:?}", blow.fault, blow.length);
        self.faults.lock().unwrap().push((self.clock.now(), text));
    }
}

//! Runs the cases side by side, each on a thread and a runtime of its own, so that one may block or panic.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::timeout;

use super::cases::{self, Case, Need, refusal};
use super::scene::{PATIENCE, Scene, block_on};
use super::{Feature, Outcome, Report, Suite};
use crate::Client;

/// Most cases spend their time waiting for a lease to pass.
const CASES_AT_ONCE: usize = 16;
const CASE_TIMEOUT: Duration = Duration::from_secs(120);
/// Long enough for a store that tidies up once a minute.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(90);
const LAST_CASE: &str = "store::nothing_is_left";

pub(super) fn run(mut suite: Suite) -> Report {
    let mut cases = cases::all();
    for (name, _) in &suite.exemptions {
        let known = name == LAST_CASE || cases.iter().any(|case| case.name == name);
        assert!(known, "the exemption {name:?} names no case");
    }
    cases.retain(|case| suite.selects(case.name));
    let check_leftovers = suite.selects(LAST_CASE);
    assert!(
        check_leftovers || !cases.is_empty(),
        "no case matches {:?}",
        suite.filters
    );

    let clients: [Client; 3] = std::array::from_fn(|_| suite.store.client());
    let profile = *clients[0].registry().expect("a new client").profile();
    suite
        .unsupported
        .extend((!profile.keeps_values).then_some(Feature::Once));
    suite
        .unsupported
        .extend((!profile.hands_over).then_some(Feature::HandOver));
    let suite = Arc::new(suite);
    block_on(wait_out_grace(&clients[0]));
    let report = Mutex::new(Report::default());
    let record = |name: &'static str, run: &(dyn Fn() -> Outcome + Sync)| {
        let start = Instant::now();
        let outcome = match suite.exemptions.iter().find(|(case, _)| case == name) {
            Some((_, reason)) => Outcome::NotApplicable(reason.clone()),
            None => isolated(name, run),
        };
        report
            .lock()
            .unwrap()
            .cases
            .insert(name, (outcome, start.elapsed()));
    };

    let (heavy, light) = cases
        .into_iter()
        .partition(|case| case.needs.contains(&Need::Room));
    // Heavy cases get a turn of their own, or on a slow store they would delay the others' renewals.
    for (turn, threads) in [(light, CASES_AT_ONCE), (heavy, 2)] {
        let queue = Mutex::new(Vec::into_iter(turn));
        let next = || queue.lock().unwrap().next();
        thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    while let Some(case) = next() {
                        record(case.name, &|| run_case(&case, &suite, &clients));
                    }
                });
            }
        });
    }
    thread::scope(|scope| {
        for client in &clients {
            scope.spawn(|| block_on(client.close()));
        }
    });
    if check_leftovers {
        record(LAST_CASE, &|| nothing_is_left(&suite));
    }
    report.into_inner().unwrap()
}

/// A new store grants nothing at first, which would fail the cases with short waits. The keys are enough to
/// reach every shard of a small cluster. What goes wrong here is left for the cases to report.
async fn wait_out_grace(client: &Client) {
    let attempt = async |index| {
        if let Ok(Some(guard)) = client.mutex(format!("warm-up:{index}")).try_lock().await {
            let _ = guard.unlock().await;
        }
    };
    let _ = timeout(PATIENCE, join_all((0..16).map(attempt))).await;
}

fn run_case(case: &Case, suite: &Arc<Suite>, clients: &[Client; 3]) -> Outcome {
    let mut refused = None;
    for need in case.needs {
        match *need {
            Need::Link if suite.link.is_none() => {
                return Outcome::NotApplicable("the suite was given no link to break".into());
            }
            Need::Worker if suite.worker.is_none() => {
                return Outcome::NotApplicable("the suite was given no second process".into());
            }
            Need::Signals if !cfg!(unix) => {
                return Outcome::NotApplicable("this system cannot freeze a process".into());
            }
            Need::Feature(feature) if suite.unsupported.contains(&feature) => {
                refused = Some(feature)
            }
            _ => {}
        }
    }

    let scene = Scene::new(Arc::clone(suite), clients.clone());
    let (body, outcome): (cases::Body, _) = match refused {
        Some(feature) => (
            Box::pin(refusal::is_refused(scene.clone(), feature)),
            Outcome::Refused(feature),
        ),
        None => ((case.run)(scene.clone()), Outcome::Passed),
    };
    block_on(async {
        // Spawned, since dlock tells tasks apart by their ids.
        let result = timeout(
            CASE_TIMEOUT,
            tokio::spawn(async move {
                body.await;
                scene.finish().await;
            }),
        );
        match result.await {
            Ok(Ok(())) => outcome,
            Ok(Err(panic)) => failure(&*panic.into_panic()),
            Err(_) => Outcome::Failed(format!("it did not end within {CASE_TIMEOUT:?}")),
        }
    })
}

fn nothing_is_left(suite: &Suite) -> Outcome {
    let Some(leftovers) = &suite.leftovers else {
        return Outcome::NotApplicable("the suite was given no way to read the store".into());
    };
    // Some stores are swept by their clients.
    let sweeper = suite.store.client();
    block_on(async { timeout(PATIENCE, sweeper.ping()).await })
        .unwrap()
        .unwrap();
    let start = Instant::now();
    loop {
        let left = leftovers();
        if left.is_empty() {
            return Outcome::Passed;
        }
        if start.elapsed() > SWEEP_TIMEOUT {
            let sample = &left[..left.len().min(10)];
            return Outcome::Failed(format!("{} entries remain, such as {sample:?}", left.len()));
        }
        thread::sleep(Duration::from_millis(250));
    }
}

/// The thread's name puts the case's name beside the place of its panic.
fn isolated(name: &str, run: &(dyn Fn() -> Outcome + Sync)) -> Outcome {
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .name(name.into())
            .spawn_scoped(scope, run);
        thread
            .expect("start a thread")
            .join()
            .unwrap_or_else(|panic| failure(&*panic))
    })
}

fn failure(panic: &(dyn Any + Send)) -> Outcome {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    Outcome::Failed(text.unwrap_or("it panicked").into())
}

//! Runs JVMs until their compilers are done.

use std::time::{Duration, Instant};

use anyhow::Result;
use protocol::{Calls, Keys, Library, Load, Store};

use crate::comparison::Comparison;
use crate::stores::Deployment;
use crate::tuning;
use crate::turn::Turn;
use crate::workers::{Language, Workers};

const TURN: Duration = Duration::from_millis(700);
/// A JVM is warm once its compiler works for less than this part of a turn.
const QUIET_COMPILER: f64 = 0.05;

/// On a server of their own, since a row's may be far away.
pub fn redisson(workers: &mut Workers, count: usize) -> Result<()> {
    let mut deployment = None;
    for jvm in 0..count {
        if is_new(workers, Library::Redisson, jvm)? {
            let deployment = deployment.get_or_insert_with(|| Deployment::start(Store::Redis));
            // The later ones only serve rows in which they mostly wait.
            let limit = [16, 5].get(jvm).unwrap_or(&1);
            flat_out(workers, Library::Redisson, jvm, deployment, *limit)?;
        }
    }
    Ok(())
}

/// This warms up ZooKeeper too.
pub fn curator(workers: &mut Workers, count: usize, deployment: &Deployment) -> Result<()> {
    for jvm in 0..count {
        if is_new(workers, Library::Curator, jvm)? {
            let limit = if jvm == 0 { 8 } else { 3 };
            flat_out(workers, Library::Curator, jvm, deployment, limit)?;
        }
    }
    Ok(())
}

/// On a row's own load, for the paths that only it takes.
pub fn finalist(workers: &mut Workers, turn: Turn<'_>) -> Result<()> {
    let turn = Turn {
        length: TURN,
        ..turn
    };
    until_compiled(2, || Ok(turn.take(workers)?.compiling))
}

fn is_new(workers: &mut Workers, library: Library, jvm: usize) -> Result<bool> {
    Ok(workers.team(Language::Java, jvm + 1)?[jvm]
        .warmed
        .insert(library))
}

/// On a load with some contention.
fn flat_out(
    workers: &mut Workers,
    library: Library,
    jvm: usize,
    deployment: &Deployment,
    limit_seconds: u64,
) -> Result<()> {
    let load = Load {
        keys: Keys::Skewed,
        key_count: 1000,
        ..Load::fresh(64)
    };
    let comparison = &Comparison::new(deployment.endpoint.store, load, &[]);
    let mut turn = Turn {
        comparison,
        deployment,
        entrant: tuning::first_guess(library, comparison),
        length: TURN,
        round: 0,
    };
    until_compiled(limit_seconds, || {
        let mut compiling = 0.0;
        for calls in [Calls::Threaded, Calls::Asynchronous] {
            turn.entrant.tuning.calls = Some(calls);
            let sample =
                workers.employ(Language::Java, jvm..jvm + 1, |team| turn.take_with(team))?;
            compiling = sample.compiling.max(compiling);
        }
        Ok(compiling)
    })
}

fn until_compiled(limit_seconds: u64, mut exercise: impl FnMut() -> Result<f64>) -> Result<()> {
    let start = Instant::now();
    while exercise()? > QUIET_COMPILER && start.elapsed().as_secs() < limit_seconds {}
    Ok(())
}

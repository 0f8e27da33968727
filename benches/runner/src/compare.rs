//! A row's contenders get ready, then take turns on one server.

use std::time::{Duration, Instant};

use anyhow::Result;
use protocol::{Calls, Keys, Library, Load, Store, Tuning};

use crate::results::{Figures, Outcome, label};
use crate::rows::Comparison;
use crate::stores::Deployment;
use crate::turn::{Sample, Turn};
use crate::workers::Language;
use crate::{Bench, judge, tuning};

const TRIAL: Duration = Duration::from_millis(200);
const WARM_UP_TURN: Duration = Duration::from_secs(1);
/// A JVM is warm once its compiler works for less than this part of a turn.
const QUIET_COMPILER: f64 = 0.05;
/// After this many rounds, a peer stops if even its best turn is [`OUT_OF_REACH`].
const ROUNDS_FOR_ALL: u32 = 3;
/// As a part of another peer's worst turn.
const OUT_OF_REACH: f64 = 0.8;

impl Bench {
    pub fn compare(&mut self, comparison: &Comparison, outcome: &mut Outcome) -> Result<()> {
        self.progress.set_message("starting servers");
        let deployment = Deployment::start(comparison.store);
        let mut fail = |library, error| {
            outcome
                .failures
                .push(format!("{}: {error:#}", label(library)))
        };

        let mut entrants = Vec::<(_, Vec<Sample>)>::new();
        let mut libraries: Vec<_> = comparison.contenders().collect();
        libraries.retain(|&library| self.options.includes(library));
        for library in libraries {
            let turn = Turn {
                comparison,
                deployment: &deployment,
                library,
                tuning: tuning::first_guess(library, comparison),
                length: self.options.turn() * comparison.turns_to_settle(),
            };
            match self.prepare(&outcome.name, turn) {
                Ok(tuning) => entrants.push((Turn { tuning, ..turn }, Vec::new())),
                Err(error) => fail(library, error),
            }
        }

        for round in 1..=self.options.rounds() {
            let bar = entrants
                .iter()
                .filter(|(turn, _)| round > ROUNDS_FOR_ALL && turn.is_by_peer())
                .map(|(_, samples)| rates(samples).fold(f64::INFINITY, f64::min) * OUT_OF_REACH)
                .fold(0.0, f64::max);
            entrants.retain_mut(|(turn, samples)| {
                if bar > 0.0 && turn.is_by_peer() && rates(samples).all(|rate| rate < bar) {
                    return true;
                }
                let taken = self.take(*turn, &format!("round {round}"));
                let kept = taken.map(|sample| samples.push(sample));
                kept.map_err(|error| fail(turn.library, error)).is_ok()
            });
            // Nobody always follows the same contender.
            fastrand::shuffle(&mut entrants);
        }

        entrants.sort_by_key(|(turn, _)| turn.library);
        let figures =
            |(turn, samples): (Turn<'_>, _)| Figures::of(turn.library, turn.tuning, samples);
        outcome.figures = entrants.into_iter().map(figures).collect();
        judge::judge(comparison, outcome);
        Ok(())
    }

    /// Warms up what needs it, and returns the contender's best settings.
    fn prepare(&mut self, row: &str, mut turn: Turn<'_>) -> Result<Tuning> {
        let is_java = Language::of(turn.library) == Language::Java;
        let recorded = self
            .tunings
            .get(row, turn.library)
            .filter(|_| !self.options.retune);
        if is_java {
            self.warm_up_new_jvms(turn)?;
        }
        if let Some(tuning) = recorded {
            turn.tuning = tuning;
        } else if !self.options.quick && turn.tuning != Tuning::default() {
            let trial = |tuning| {
                let trial = Turn {
                    tuning,
                    length: TRIAL,
                    ..turn
                };
                // On a JVM, each setting has paths of its own to compile first.
                let tries = if is_java { 2 } else { 1 };
                let rate = (0..tries).try_fold(0.0, |_, _| Ok(self.take(trial, "trial")?.rate));
                rate.unwrap_or_else(|error: anyhow::Error| {
                    let peer = label(turn.library);
                    let note = format!("{peer} failed its trial of {tuning:?}: {error:#}");
                    self.progress.suspend(|| eprintln!("{note}"));
                    0.0
                })
            };
            turn.tuning = tuning::search(turn.library, turn.comparison, trial);
            self.tunings.record(row, turn.library, turn.tuning)?;
        }
        // ZooKeeper is a JVM too.
        if is_java || turn.comparison.store == Store::Zookeeper {
            let turn = Turn {
                length: WARM_UP_TURN,
                ..turn
            };
            self.until_compiled(3, |bench| Ok(bench.take(turn, "warming up")?.compiling))?;
        }
        Ok(turn.tuning)
    }

    /// One at a time and flat out, on a load with some contention, since a row's own may be slow.
    fn warm_up_new_jvms(&mut self, turn: Turn<'_>) -> Result<()> {
        let library = turn.library;
        let store = if library == Library::Curator {
            Store::Zookeeper
        } else {
            Store::Redis
        };
        let load = Load {
            keys: Keys::Skewed,
            key_count: 10_000,
            ..Load::fresh(64)
        };
        let comparison = Comparison::new(store, load, &[]);
        for jvm in 0..turn.comparison.processes {
            if !self.workers.team(library, jvm + 1)?[jvm]
                .warmed
                .insert(library)
            {
                continue;
            }
            self.progress
                .set_message(format!("warming up JVM {}", jvm + 1));
            // The later ones only serve rows in which they mostly wait.
            let limit = match (library, jvm) {
                (Library::Redisson, 0) => 24,
                (_, 0 | 1) => 10,
                _ => 4,
            };
            let deployment = Deployment::start(store);
            self.until_compiled(limit, |bench| {
                let mut compiling = 0.0;
                for calls in [Calls::Threaded, Calls::Asynchronous] {
                    let turn = Turn {
                        comparison: &comparison,
                        deployment: &deployment,
                        tuning: Tuning {
                            calls: Some(calls),
                            ..turn.tuning
                        },
                        length: WARM_UP_TURN,
                        library,
                    };
                    let sample = bench
                        .workers
                        .employ(library, jvm..jvm + 1, |team, scratch| {
                            turn.take(team, scratch)
                        })?;
                    compiling = sample.compiling.max(compiling);
                }
                Ok(compiling)
            })?;
        }
        Ok(())
    }

    fn until_compiled(
        &mut self,
        limit_seconds: u64,
        mut exercise: impl FnMut(&mut Self) -> Result<f64>,
    ) -> Result<()> {
        let limit = Duration::from_secs(if self.options.quick { 0 } else { limit_seconds });
        let start = Instant::now();
        while exercise(self)? > QUIET_COMPILER && start.elapsed() < limit {}
        Ok(())
    }

    fn take(&mut self, turn: Turn<'_>, purpose: &str) -> Result<Sample> {
        self.progress
            .set_message(format!("{purpose}, {}", label(turn.library)));
        let processes = match turn.library {
            Library::Local => 1,
            _ => turn.comparison.processes,
        };
        self.workers
            .employ(turn.library, 0..processes, |team, scratch| {
                turn.take(team, scratch)
            })
    }
}

fn rates(samples: &[Sample]) -> impl Iterator<Item = f64> {
    samples.iter().map(|sample| sample.rate)
}

//! A row's contenders run short heats to find their best settings, and the best of them take turns in a final.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use protocol::{Library, Store};

use crate::comparison::{Comparison, Demand};
use crate::entrant::Entrant;
use crate::figures::{Figures, Sample};
use crate::options::Options;
use crate::outcome::Outcome;
use crate::stores::Deployment;
use crate::turn::Turn;
use crate::workers::{Language, Workers, without_panic};
use crate::{capacity, judge, tuning, warm_up};

const HEAT: Duration = Duration::from_millis(100);
/// A second peer stays in if its heat is at least this part as fast as the leader's.
const WITHIN_REACH: f64 = 0.9;

pub struct Contest<'a> {
    comparison: &'a Comparison,
    deployment: &'a Deployment,
    workers: &'a mut Workers,
    options: &'a Options,
    progress: &'a ProgressBar,
    /// From the fastest.
    heats: Vec<(Entrant, Sample)>,
    failures: Vec<String>,
}

impl<'a> Contest<'a> {
    pub fn new(
        comparison: &'a Comparison,
        deployment: &'a Deployment,
        workers: &'a mut Workers,
        options: &'a Options,
        progress: &'a ProgressBar,
    ) -> Self {
        Self {
            comparison,
            deployment,
            workers,
            options,
            progress,
            heats: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// A contender that fails is left out, and named among the outcome's failures.
    pub fn run(mut self, outcome: &mut Outcome) {
        let comparison = self.comparison;
        // Peers come first, since they warm up a server that runs on a JVM.
        let mut libraries = comparison.peers.to_vec();
        libraries.retain(|&library| self.options.includes(library));
        libraries.extend(self.ours().next());
        for library in libraries.into_iter().chain(comparison.beside) {
            let entrant = tuning::first_guess(library, comparison);
            let entered = without_panic(|| self.enter(entrant));
            self.note(entrant, entered);
        }
        if !self.options.quick {
            for leader in self.leading_peers(|entrant| entrant.library) {
                self.try_settings(leader.library);
            }
        }

        let finals = self.run_final();
        let is_steady = comparison.is_steady();
        let mut shown: BTreeSet<_> = finals.iter().map(|(entrant, _)| entrant.library).collect();
        let finalist =
            |(entrant, samples): &(_, Vec<_>)| Figures::of(*entrant, true, is_steady, samples);
        let finalists: Vec<_> = finals.iter().map(finalist).collect();
        for mut figures in finalists.clone() {
            if is_steady && figures.entrant.library != Library::NoLock {
                let is_baseline = |other: &&Figures| other.entrant == figures.entrant.baseline();
                let Some(baseline) = finalists.iter().find(is_baseline) else {
                    continue;
                };
                figures.subtract(baseline.usual);
            }
            outcome.figures.push(figures);
        }
        outcome
            .figures
            .sort_by_key(|figures| figures.entrant.library);
        let others = self
            .heats
            .iter()
            .filter(|(entrant, _)| shown.insert(entrant.library));
        let other = |&(entrant, heat): &_| Figures::of(entrant, false, is_steady, &[heat]);
        outcome.figures.extend(others.map(other));
        outcome.failures = self.failures;
        judge::judge(comparison, outcome);
    }

    /// Runs a heat on each runtime that the entrant can have.
    fn enter(&mut self, mut entrant: Entrant) -> Result<()> {
        let processes = self.comparison.processes;
        match entrant.library {
            _ if self.options.quick => {}
            Library::Redisson => warm_up::redisson(self.workers, processes)?,
            Library::Curator => warm_up::curator(self.workers, processes, self.deployment)?,
            _ => {}
        }
        for runtime in tuning::runtimes(entrant, self.comparison, self.options.runtime) {
            entrant.tuning.runtime = runtime;
            self.heat(entrant)?;
        }
        Ok(())
    }

    /// Settles one question after another, from the library's best heat so far.
    fn try_settings(&mut self, library: Library) {
        for question in tuning::questions(library, self.comparison) {
            for choice in &question[1..] {
                let Some(mut entrant) = self.best_of(&[library]) else {
                    return;
                };
                choice(&mut entrant.tuning);
                if let Err(error) = self.heat(entrant) {
                    let (name, settings) = (entrant.name(), entrant.settings().join(", "));
                    self.progress
                        .suspend(|| eprintln!("{name} failed with {settings}: {error:#}"));
                }
            }
        }
    }

    fn heat(&mut self, entrant: Entrant) -> Result<()> {
        let mut turn = self.turn(entrant, HEAT, 0);
        // Steady turns are only stretched to gather more calls.
        if self.comparison.is_steady() {
            turn.length = HEAT;
        }
        let mut sample = self.take(turn, "heat")?;
        // On a JVM, each setting has paths of its own to compile first.
        if entrant.language == Language::Java && !self.options.quick {
            sample = self.take(turn, "heat")?;
        }
        let place = self
            .heats
            .partition_point(|(_, other)| self.score(other) >= self.score(&sample));
        self.heats.insert(place, (entrant, sample));
        Ok(())
    }

    /// Higher is better.
    fn score(&self, sample: &Sample) -> f64 {
        let body = self.comparison.load.body.sleep().as_secs_f64() * 1e6;
        match self.comparison.is_steady() {
            true => 1.0 / (sample.p50 - body),
            false => sample.rate,
        }
    }

    fn best_of(&self, libraries: &[Library]) -> Option<Entrant> {
        let mut entrants = self.heats.iter().map(|&(entrant, _)| entrant);
        entrants.find(|entrant| libraries.contains(&entrant.library))
    }

    /// The fastest peer, and the next of another `kind` if that is within reach.
    fn leading_peers<K: PartialEq>(&self, kind: impl Fn(Entrant) -> K) -> Vec<Entrant> {
        let is_peer =
            |(entrant, _): &&(Entrant, _)| self.comparison.peers.contains(&entrant.library);
        let mut peers = self.heats.iter().filter(is_peer);
        let Some(&(leader, best)) = peers.next() else {
            return Vec::new();
        };
        let second = peers.find(|(entrant, sample)| {
            kind(*entrant) != kind(leader) && self.score(sample) >= self.score(&best) * WITHIN_REACH
        });
        [leader]
            .into_iter()
            .chain(second.map(|&(entrant, _)| entrant))
            .collect()
    }

    fn ours(&self) -> impl Iterator<Item = Library> {
        let ours = self.comparison.ours().iter().copied();
        ours.filter(|&library| self.options.includes(library))
    }

    /// The heats of the first choose the runtime for both.
    fn our_finalists(&self) -> Vec<Entrant> {
        let best = self.best_of(self.comparison.ours());
        let like_best = |library| Some(Entrant { library, ..best? });
        self.ours().filter_map(like_best).collect()
    }

    fn run_final(&mut self) -> Vec<(Entrant, Vec<Sample>)> {
        let mut entrants = self.our_finalists();
        entrants.extend(self.leading_peers(|entrant| (entrant.library, entrant.tuning.runtime)));
        // One unlucky heat must not put out the peer that is expected to lead.
        let favourite = self.best_of(&self.comparison.peers[..1]);
        let favourite = favourite.filter(|favourite| !entrants.contains(favourite));
        entrants.extend(favourite);
        entrants.extend(self.best_of(self.comparison.beside.as_slice()));
        for baseline in entrants.clone().into_iter().map(Entrant::baseline) {
            if self.comparison.is_steady() && !entrants.contains(&baseline) {
                entrants.push(baseline);
            }
        }
        let on_jvm = self.comparison.store == Store::Zookeeper;
        entrants.retain(|&entrant| {
            let asks_jvm = on_jvm && entrant.library == Library::Macro;
            if self.options.quick || entrant.language != Language::Java && !asks_jvm {
                return true;
            }
            let turn = self.turn(entrant, HEAT, 0);
            let warmed = warm_up::finalist(self.workers, turn);
            self.note(entrant, warmed).is_some()
        });

        let mut finals: Vec<_> = entrants
            .into_iter()
            .map(|entrant| (entrant, Vec::new()))
            .collect();
        for round in 1..=self.options.rounds() {
            // Nobody always follows the same contender.
            fastrand::shuffle(&mut finals);
            finals.retain_mut(|(entrant, samples)| {
                let turn = self.turn(*entrant, self.options.turn, round);
                let taken = self.take(turn, &format!("round {round}"));
                self.note(*entrant, taken)
                    .map(|sample| samples.push(sample))
                    .is_some()
            });
        }
        finals
    }

    fn turn(&self, entrant: Entrant, usual_length: Duration, round: u32) -> Turn<'a> {
        Turn {
            comparison: self.comparison,
            deployment: self.deployment,
            entrant,
            length: usual_length * self.comparison.stretch,
            round,
        }
    }

    fn take(&mut self, turn: Turn<'_>, purpose: &str) -> Result<Sample> {
        self.progress
            .set_message(format!("{purpose}, {}", turn.entrant.name()));
        match self.comparison.demand {
            Demand::Http => capacity::find(turn, self.workers),
            Demand::BackToBack | Demand::Steady(_) => turn.take(self.workers),
        }
    }

    fn note<T>(&mut self, entrant: Entrant, result: Result<T>) -> Option<T> {
        let fail = |error| self.failures.push(format!("{}: {error:#}", entrant.name()));
        result.map_err(fail).ok()
    }
}

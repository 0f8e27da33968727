//! Finds each peer's best settings for a row, and remembers them.

use std::collections::BTreeMap;
use std::thread;

use anyhow::Result;
use protocol::{Calls, Keys, Library, Mode, Store, Tuning, Variant};

use crate::results::{load_json, save_json};
use crate::rows::Comparison;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tunings.json");

/// By row and peer.
pub struct Tunings(BTreeMap<String, BTreeMap<Library, Tuning>>);

impl Tunings {
    pub fn load() -> Result<Self> {
        load_json(FILE).map(Self)
    }

    pub fn get(&self, row: &str, library: Library) -> Option<Tuning> {
        self.0.get(row)?.get(&library).copied()
    }

    pub fn record(&mut self, row: &str, library: Library, tuning: Tuning) -> Result<()> {
        self.0
            .entry(row.into())
            .or_default()
            .insert(library, tuning);
        save_json(FILE, &self.0)
    }
}

/// Sets one thing about a peer.
type Choice = Box<dyn Fn(&mut Tuning)>;

pub fn first_guess(library: Library, comparison: &Comparison) -> Tuning {
    let mut tuning = Tuning::default();
    for question in questions(library, comparison) {
        question[0](&mut tuning);
    }
    tuning
}

/// Settles one question after another, keeping the answer with the highest `rate`.
pub fn search(
    library: Library,
    comparison: &Comparison,
    mut rate: impl FnMut(Tuning) -> f64,
) -> Tuning {
    let mut best = first_guess(library, comparison);
    let mut open = questions(library, comparison);
    open.retain(|question| question.len() > 1);
    let mut best_rate = if open.is_empty() { 0.0 } else { rate(best) };
    for question in open {
        for choice in &question[1..] {
            let mut tuning = best;
            choice(&mut tuning);
            let tried = rate(tuning);
            if tried > best_rate {
                (best, best_rate) = (tuning, tried);
            }
        }
    }
    best
}

/// What there is to decide, each with its likeliest answer first.
fn questions(library: Library, comparison: &Comparison) -> Vec<Vec<Choice>> {
    let load = comparison.load;
    // A size that is tried already serves every task as well as a larger one would.
    let connections = |sizes: &[u32]| {
        let enough = sizes
            .iter()
            .copied()
            .filter(|&size| u64::from(size) >= load.tasks)
            .min();
        let useful = sizes
            .iter()
            .copied()
            .filter(|&size| enough.is_none_or(|enough| size <= enough));
        choices(useful, |tuning, size| tuning.connections = Some(size))
    };
    let variants = |variants: [Variant; 2]| {
        choices(variants, |tuning, variant| tuning.variant = Some(variant))
    };
    let contended = load.keys != Keys::Fresh && load.tasks * comparison.processes as u64 > 1;
    let retry = choices([10, 0, 2, 50, 200], |tuning, ms| tuning.retry_ms = Some(ms));
    let retry = contended.then_some(retry);

    let questions = match library {
        Library::Macro | Library::Guard | Library::Local => vec![],
        Library::Recipe | Library::Rslock | Library::DistributedLock => {
            vec![retry, Some(connections(&[1, 2, 4]))]
        }
        Library::Redsync => {
            let (piped, pooled) = (Variant::Rueidis, Variant::GoRedis);
            let drivers = [
                (piped, 1),
                (piped, 4),
                (pooled, 16),
                (pooled, 64),
                (pooled, 256),
            ];
            let driver = choices(drivers, |tuning, (variant, size)| {
                (tuning.variant, tuning.connections) = (Some(variant), Some(size));
            });
            vec![retry, Some(driver)]
        }
        Library::Redisson => {
            let cores = thread::available_parallelism().map_or(2, |cores| cores.get() as u32);
            vec![
                (load.keys == Keys::Pair)
                    .then(|| variants([Variant::MultiLock, Variant::GroupLock])),
                (load.mode == Mode::Semaphore)
                    .then(|| variants([Variant::Semaphore, Variant::ExpirableSemaphore])),
                Some(choices(
                    [Calls::Asynchronous, Calls::Threaded],
                    |tuning, calls| tuning.calls = Some(calls),
                )),
                Some(connections(&[64, 16, 256])),
                Some(choices([cores, 1, 32], |tuning, threads| {
                    tuning.io_threads = Some(threads)
                })),
            ]
        }
        // SQLite has one writer, for whom the others can only sleep.
        Library::SqlRecipe if comparison.store == Store::Sqlite => {
            vec![Some(connections(&[16, 1]))]
        }
        Library::SqlRecipe | Library::Advisory => vec![Some(connections(&[16]))],
        Library::Concurrency | Library::Curator => vec![Some(connections(&[1, 4, 16]))],
    };
    questions.into_iter().flatten().collect()
}

fn choices<T: Copy + 'static>(
    answers: impl IntoIterator<Item = T>,
    set: fn(&mut Tuning, T),
) -> Vec<Choice> {
    let choice = |answer| Box::new(move |tuning: &mut Tuning| set(tuning, answer)) as Choice;
    answers.into_iter().map(choice).collect()
}

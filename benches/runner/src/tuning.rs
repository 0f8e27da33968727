//! The settings that each contender may try in a row.

use std::thread;

use protocol::{Calls, Flavor, Keys, Library, Mode, Schedule, Store, Tuning, Variant};

use crate::comparison::Comparison;
use crate::entrant::Entrant;
use crate::workers::Language;

/// Sets one thing about a peer.
pub type Choice = Box<dyn Fn(&mut Tuning)>;

pub fn first_guess(library: Library, comparison: &Comparison) -> Entrant {
    let mut tuning = Tuning::default();
    for question in questions(library, comparison) {
        question[0](&mut tuning);
    }
    Entrant {
        library,
        language: Language::of(library),
        tuning,
    }
}

/// Both of Tokio's, or just the `chosen` one, where the entrant and the load leave a choice.
pub fn runtimes(
    entrant: Entrant,
    comparison: &Comparison,
    chosen: Option<Flavor>,
) -> Vec<Option<Flavor>> {
    let is_one_runtime = matches!(
        comparison.load.schedule,
        Schedule::OneRuntime | Schedule::Bursts
    );
    match (entrant.language == Language::Rust && is_one_runtime, chosen) {
        (false, _) => vec![None],
        (true, Some(_)) => vec![chosen],
        (true, None) => vec![Some(Flavor::MultiThread), Some(Flavor::CurrentThread)],
    }
}

/// What there is to decide, each with its likeliest answer first.
pub fn questions(library: Library, comparison: &Comparison) -> Vec<Vec<Choice>> {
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
    let retry = choices([2, 0, 10, 50, 200], |tuning, ms| tuning.retry_ms = Some(ms));
    let retry = contended.then_some(retry);

    let questions = match library {
        Library::Macro
        | Library::Guard
        | Library::Local
        | Library::NoLock
        | Library::HttpClient => vec![],
        // `WAIT` holds up all that follows it on its connection.
        Library::Recipe if comparison.store == Store::Replica => {
            vec![Some(connections(&[4, 1, 16, 64]))]
        }
        Library::Rueidislock => vec![Some(connections(&[1, 2]))],
        // Waiters that retry sooner only swamp these stores.
        Library::ClientGo | Library::ObjectRecipe | Library::MongoRecipe => {
            let retry = choices([1000, 200, 2000], |tuning, ms| tuning.retry_ms = Some(ms));
            let pool = (library == Library::MongoRecipe).then(|| connections(&[64, 16]));
            vec![contended.then_some(retry), pool]
        }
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
                    .then(|| variants([Variant::GroupLock, Variant::MultiLock])),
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
            vec![Some(connections(&[1, 16]))]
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

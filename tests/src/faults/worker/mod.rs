//! A worker process: tasks that lock, and write what they see to standard output.

mod jobs;
mod recipe;
mod recorder;
mod roles;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, panic, process};

use dlock::{Client, OnCancel};
use fastrand::Rng;
use futures_util::future::join_all;

use self::recorder::Recorder;
use self::roles::{Role, Worker};
use super::Backend;
use super::history::Clock;

/// The file in a worker's folder by which the runner says that the faults have ended.
pub(super) const CALM: &str = "calm";

/// The file by which a worker says that it has since had every contended key.
pub(super) const FINISHED: &str = "finished";

/// What the runner tells a worker.
#[derive(Clone, Debug, clap::Args)]
pub struct Orders {
    backend: Backend,
    url: String,
    index: u8,
    seed: u64,
    clock_origin: u64,
    counters: PathBuf,
    #[arg(long)]
    no_delay: bool,
}

/// Works until the process is killed. Its client stays open, so that what it leaks stays in the store.
#[tokio::main(flavor = "current_thread")]
pub async fn work(orders: Orders) -> ! {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1);
    }));

    let origin = orders.clock_origin;
    let worker = Arc::new(Worker {
        client: connect(orders.backend, &orders.url),
        backend: orders.backend,
        recorder: Recorder::new(Clock { origin }, orders.index),
        counters: orders.counters,
        on_cancel: match orders.no_delay {
            true => OnCancel::Release,
            false => OnCancel::Delay,
        },
        calm: false.into(),
    });
    let mut rng = Rng::with_seed(orders.seed);
    let play = |role| tokio::spawn(Arc::clone(&worker).play(role, rng.fork()));
    let tasks = join_all(Role::cast().map(play));
    let finisher = Arc::clone(&worker);
    tokio::spawn(async move {
        tasks.await;
        finisher.take_every_contended_key().await;
        fs::write(FINISHED, "").expect("write in the worker's folder");
    });
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        worker.recorder.flush();
        worker.calm.store(Path::new(CALM).exists(), Relaxed);
    }
}

/// A client that connects when first used, since the store may be down.
pub(super) fn connect(backend: Backend, url: &str) -> Client {
    let client = match backend.is_recipe() {
        true => Client::with_backend(|_| Ok(recipe::Recipe::new(backend, url))),
        false => Client::builder(url).connect_lazy(),
    };
    client.expect("a client")
}

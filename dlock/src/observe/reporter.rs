//! The one thread on which dlock logs and counts whatever no caller is there to report.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use arc_swap::ArcSwapOption;

/// Reports beyond this are dropped, so a log that is stuck costs no lock and little memory.
const CAPACITY: usize = 16 * 1024;

type Report = Box<dyn FnOnce() + Send>;

static QUEUE: ArcSwapOption<SyncSender<Report>> = ArcSwapOption::const_empty();
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// Starts the thread. It is called once in each process, and so again after a fork.
pub(crate) fn start() -> std::io::Result<()> {
    let (queue, reports) = sync_channel(CAPACITY);
    let thread = std::thread::Builder::new().name("dlock-reporter".into());
    thread.spawn(|| run(reports))?;
    UNFINISHED.store(0, Relaxed);
    // After a fork, the parent's queue may have been copied in the middle of a change.
    std::mem::forget(QUEUE.swap(Some(Arc::new(queue))));
    Ok(())
}

/// Never blocks.
pub(super) fn submit(report: impl FnOnce() + Send + 'static) {
    if let Some(queue) = &*QUEUE.load() {
        UNFINISHED.fetch_add(1, Relaxed);
        if queue.try_send(Box::new(report)).is_err() {
            UNFINISHED.fetch_sub(1, Relaxed);
        }
    }
}

pub(crate) fn is_idle() -> bool {
    UNFINISHED.load(Relaxed) == 0
}

fn run(reports: Receiver<Report>) {
    for report in reports {
        let _ = catch_unwind(AssertUnwindSafe(report));
        UNFINISHED.fetch_sub(1, Relaxed);
    }
}

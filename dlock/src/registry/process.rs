//! What all the clients of a process share: a watchdog, and hooks for `fork` and for exit.

use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use super::shared::Shared;
use crate::fork::{self, Generation};
use crate::locked;
use crate::observe::reporter;

const FLUSH_LIMIT: Duration = Duration::from_secs(2);
const LOG_FLUSH_LIMIT: Duration = Duration::from_millis(100);
const FLUSH_POLL: Duration = Duration::from_micros(100);
/// How late a driver's timer may be before the watchdog fires it.
const LATE: Duration = Duration::from_millis(50);
/// The watchdog is not told of new timers, so it looks for them this often.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

static CLIENTS: Mutex<Clients> = Mutex::new(Clients {
    generation: None,
    running: Vec::new(),
});

struct Clients {
    /// That in which the threads were started.
    generation: Option<Generation>,
    running: Vec<Weak<Shared>>,
}

/// Puts a client under the watchdog, and has its queued releases sent at exit.
pub(super) fn register(shared: &Arc<Shared>) -> std::io::Result<()> {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        fork::watch();
        // SAFETY: `flush` is a plain function that lives as long as the process and does not unwind.
        #[allow(unsafe_code)]
        unsafe {
            libc::atexit(flush);
        }
    });
    let mut clients = locked(&CLIENTS);
    if clients.generation != Some(Generation::current()) {
        clients.running.clear();
        reporter::start()?;
        let thread = std::thread::Builder::new().name("dlock-watchdog".into());
        thread.spawn(watch)?;
        clients.generation = Some(Generation::current());
    }
    clients.running.retain(|other| other.strong_count() > 0);
    clients.running.push(Arc::downgrade(shared));
    Ok(())
}

impl Clients {
    fn upgraded(&self) -> Vec<Arc<Shared>> {
        self.running.iter().filter_map(Weak::upgrade).collect()
    }
}

/// Ends holds and waits on time even if a driver's thread is stuck, as in a backend that blocks.
fn watch() {
    loop {
        let clients = locked(&CLIENTS).upgraded();
        let pauses = clients.into_iter().map(|shared| {
            let now = shared.now();
            shared.update(|state| {
                if state.next_timer() + LATE <= now {
                    state.fire_timers(now);
                }
                (state.next_timer() + LATE) - now
            })
        });
        std::thread::sleep(pauses.fold(WATCH_INTERVAL, Duration::min).max(LATE));
    }
}

/// Holds that are still live stay in the store, since their threads may run until the very end.
extern "C" fn flush() {
    // A forked child's copy of the list may be locked for good, so that wait is bounded too.
    let Some(clients) = retry(LOG_FLUSH_LIMIT, || CLIENTS.try_lock().ok()) else {
        return;
    };
    if clients.generation != Some(Generation::current()) {
        return;
    }
    let clients = { clients }.upgraded();
    let has_sent = |shared: &Arc<Shared>| shared.update(|state| state.releasing() == 0);
    retry(FLUSH_LIMIT, || clients.iter().all(has_sent).then_some(()));
    retry(LOG_FLUSH_LIMIT, || reporter::is_idle().then_some(()));
}

fn retry<T>(limit: Duration, attempt: impl Fn() -> Option<T>) -> Option<T> {
    let give_up = Instant::now() + limit;
    loop {
        match attempt() {
            None if Instant::now() < give_up => std::thread::sleep(FLUSH_POLL),
            outcome => return outcome,
        }
    }
}

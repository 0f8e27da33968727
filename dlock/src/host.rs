//! The caller's runtime that a driver is running on, for the sockets and the timer that follow it there.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{clock, locked};

thread_local! {
    static CURRENT: RefCell<Option<Arc<Host>>> = const { RefCell::new(None) };
}

/// A runtime of the user's, for as long as it has borrowed one driver.
pub(crate) struct Host {
    pub runtime: Handle,
    /// The tasks of the sockets that this runtime watches.
    sockets: Mutex<Vec<Weak<Waker>>>,
}

impl Host {
    pub fn new(runtime: Handle) -> Arc<Self> {
        let sockets = Mutex::default();
        Arc::new(Self { runtime, sockets })
    }

    /// Makes this the host of the driver that `poll` polls.
    pub fn enter<T>(self: &Arc<Self>, poll: impl FnOnce() -> T) -> T {
        struct Exit;

        impl Drop for Exit {
            fn drop(&mut self) {
                CURRENT.take();
            }
        }

        CURRENT.set(Some(self.clone()));
        let _exit = Exit;
        poll()
    }

    /// Sets `known` to the host of the driver that is being polled, and says whether that changed it.
    /// `None` stands for the client's own thread.
    pub fn follow(known: &mut Option<Arc<Self>>) -> bool {
        CURRENT.with_borrow(|current| {
            let has_moved = current.as_ref().map(Arc::as_ptr) != known.as_ref().map(Arc::as_ptr);
            if has_moved {
                known.clone_from(current);
            }
            has_moved
        })
    }

    /// Notes a socket's task, to be woken once the driver has left, so that the socket is not left behind.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub fn add_socket(&self, task: &Arc<Waker>) {
        let mut sockets = locked(&self.sockets);
        sockets.retain(|socket| socket.strong_count() > 0);
        sockets.push(Arc::downgrade(task));
    }

    pub fn wake_sockets(&self) {
        for task in locked(&self.sockets).iter().filter_map(Weak::upgrade) {
            task.wake_by_ref();
        }
    }

    pub fn has_threads(&self) -> bool {
        self.runtime.runtime_flavor() != RuntimeFlavor::CurrentThread
    }

    /// Whether a test has paused this runtime's clock, which a driver's timer would then move on.
    pub fn is_paused(&self) -> bool {
        !self.has_threads() && clock::is_paused()
    }
}

/// Whether the current runtime has I/O and timers, and can take a socket over.
///
/// Tokio tells the first only by a panic, so the answer is no where panics abort.
#[cfg(unix)]
pub(crate) fn can_host() -> bool {
    let probe = || {
        drop(tokio::time::sleep(std::time::Duration::ZERO));
        tokio::net::UnixDatagram::unbound().is_ok()
    };
    cfg!(panic = "unwind") && !std::thread::panicking() && catch_quietly(probe).unwrap_or(false)
}

/// Catches a panic that the user's hook, which may well end the process, never hears of.
#[cfg(unix)]
fn catch_quietly<T>(work: fn() -> T) -> Option<T> {
    use std::{panic, thread};

    static SWAPPING: Mutex<()> = Mutex::new(());
    let _swapping = locked(&SWAPPING);
    let (users, this) = (Arc::new(panic::take_hook()), thread::current().id());
    let for_others = users.clone();
    panic::set_hook(Box::new(move |info| {
        if thread::current().id() != this {
            for_others(info);
        }
    }));
    let outcome = panic::catch_unwind(work).ok();
    drop(panic::take_hook());
    // It is still shared only if another thread has just wrapped our hook in one of its own.
    panic::set_hook(Arc::try_unwrap(users).unwrap_or_else(|users| Box::new(move |it| users(it))));
    outcome
}

/// Windows ties a socket to the first runtime that watches it.
#[cfg(not(unix))]
pub(crate) fn can_host() -> bool {
    false
}

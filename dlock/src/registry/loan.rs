//! Lends the driver to the runtime that makes the calls, and takes it back if that stops running it.
//!
//! On the client's own thread, each request costs two switches of threads, which take as long as a nearby
//! store does. So while all calls come from one runtime, a task of that runtime polls the driver. The
//! driver is one future, and whoever polls it next carries on with the same requests on the same sockets.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use tokio::runtime::{self, Handle};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep};

use super::shared::Shared;
use super::wakeup::Wakeup;
use crate::clock::Moment;
use crate::host::{self, Host};
use crate::locked;
use crate::observe::Forwarding;

/// A loan ends once the driver has not been polled for so long, whether its host is idle or blocked, or has
/// had no reply, since a host can be too busy to look at its sockets. It is a small part of the shortest lease.
const LONGEST_NEGLECT: Duration = Duration::from_millis(20);
/// A task that has been woken and not run for so long is probably queued behind a busy one.
const LONGEST_QUEUEING: Duration = Duration::from_micros(200);
/// How long a runtime must have been the only caller before it gets the driver.
const PROBATION: Duration = Duration::from_millis(100);
/// How long it waits once it has left the driver's work undone.
const PENALTY: Duration = Duration::from_secs(1);

pub(super) struct Lender {
    shared: Arc<Shared>,
    /// The client's own runtime, which has the backend's tasks and time-outs wherever the driver is.
    home: Handle,
    home_task: AtomicWaker,
    /// Locked while the driver is polled, and before `lending`.
    seat: Mutex<Seat>,
    lending: Mutex<Lending>,
    wakeup: Arc<Wakeup>,
}

struct Seat {
    /// `None` once it has ended or panicked.
    driver: Option<BoxFuture<'static, ()>>,
    /// The loan under which it was last polled.
    loan: Option<Loan>,
    /// The state of the driver's random numbers. A thread has one, which the user may have seeded.
    seed: u64,
}

struct Lending {
    /// The runtime of the last call.
    caller: Option<runtime::Id>,
    /// From when that runtime may borrow the driver.
    eligible_at: Moment,
    /// The last runtime that was found able to run the driver.
    able: Option<runtime::Id>,
    /// The runtime of each task that has not ended. One that is not running its tasks gets no more.
    borrowers: Vec<runtime::Id>,
    loan: Option<Loan>,
    loans_made: u64,
    /// When the loan was made, or the driver last polled under it.
    polled_at: Moment,
}

/// One task's right to poll the driver.
#[derive(Clone)]
struct Loan {
    number: u64,
    host: Arc<Host>,
}

impl PartialEq for Loan {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

/// What came of an attempt to poll the driver.
enum Attempt {
    Polled,
    /// It is with someone else.
    Elsewhere,
    Ended,
}

impl Lender {
    pub fn new(
        shared: Arc<Shared>,
        home: Handle,
        seed: u64,
        driver: BoxFuture<'static, ()>,
    ) -> Arc<Self> {
        Arc::new(Self {
            shared,
            home,
            home_task: AtomicWaker::new(),
            seat: Mutex::new(Seat {
                driver: Some(driver),
                loan: None,
                seed,
            }),
            lending: Mutex::new(Lending {
                caller: None,
                eligible_at: Moment::NEVER,
                able: None,
                borrowers: Vec::new(),
                loan: None,
                loans_made: 0,
                polled_at: Moment::ZERO,
            }),
            wakeup: Arc::default(),
        })
    }

    /// Notes that `runtime` waits for the store. It may get the driver, and any other runtime loses it.
    pub fn note_call(self: &Arc<Self>, runtime: Option<Handle>, now: Moment) {
        let mut lending = locked(&self.lending);
        let caller = runtime.as_ref().map(Handle::id);
        if lending.caller != caller {
            (lending.caller, lending.eligible_at) = (caller, now + PROBATION);
            if lending.loan.take().is_some() {
                self.home_task.wake();
            }
        }
        if let Some(loan) = &lending.loan {
            // A woken task runs next on the thread that woke it, and no other thread can take it. If that
            // thread has dropped a guard and computes on, a new task on this one does the work sooner.
            if loan.host.has_threads() && self.wakeup.give_up_on_poller(now, LONGEST_QUEUEING) {
                let host = loan.host.clone();
                self.lend(lending, host);
            }
        } else if let Some(runtime) = runtime
            && now >= lending.eligible_at
            && !lending.borrowers.contains(&runtime.id())
        {
            self.lend_if_able(lending, Host::new(runtime), now);
        }
    }

    /// Polls the driver whenever it is not lent, until it ends.
    pub async fn run_at_home(&self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|context| {
            self.home_task.register(context.waker());
            loop {
                if let Some(left) = self.time_left_of_loan() {
                    timer.as_mut().reset(Instant::now() + left);
                    std::task::ready!(timer.as_mut().poll(context));
                    continue;
                }
                match self.poll_driver(None, context) {
                    Attempt::Polled => return Poll::Pending,
                    Attempt::Elsewhere => {}
                    Attempt::Ended => return Poll::Ready(()),
                }
            }
        })
        .await;
    }

    fn lend_if_able<'a>(
        self: &'a Arc<Self>,
        mut lending: MutexGuard<'a, Lending>,
        host: Arc<Host>,
        now: Moment,
    ) {
        let caller = lending.caller;
        if host.is_paused() {
            lending.eligible_at = now + PENALTY;
            return;
        }
        if lending.able != caller {
            // The probe can wait for a panic hook of the user's, so the lock is not held.
            lending.eligible_at = Moment::NEVER;
            drop(lending);
            if !host::can_host() {
                return;
            }
            lending = locked(&self.lending);
            lending.able = caller;
        }
        if lending.caller == caller {
            (lending.eligible_at, lending.polled_at) = (now, now);
            self.lend(lending, host);
            self.home_task.wake();
        }
    }

    fn lend(self: &Arc<Self>, mut lending: MutexGuard<'_, Lending>, host: Arc<Host>) {
        lending.borrowers.push(host.runtime.id());
        lending.loans_made += 1;
        let number = lending.loans_made;
        let loan = lending.loan.insert(Loan { number, host }).clone();
        drop(lending);
        let (runtime, lender) = (loan.host.runtime.clone(), self.clone());
        runtime.spawn(Borrower { lender, loan });
    }

    /// Ends a loan that has no time left.
    fn time_left_of_loan(&self) -> Option<Duration> {
        let lending = locked(&self.lending);
        let polled_at = lending.loan.as_ref().map(|_| lending.polled_at)?;
        drop(lending);
        let now = Moment::now();
        let (is_busy, waiting_since) =
            (self.shared).update(|state| (state.is_busy(now), state.waiting_since()));
        let left = (polled_at.min(waiting_since) + LONGEST_NEGLECT) - now;
        if !left.is_zero() {
            return Some(left);
        }
        let mut lending = locked(&self.lending);
        lending.loan = None;
        if is_busy {
            lending.eligible_at = now + PENALTY;
        }
        None
    }

    /// `loan` is `None` on the client's own thread.
    fn poll_driver(&self, loan: Option<&Loan>, context: &mut Context<'_>) -> Attempt {
        let mut seat = locked(&self.seat);
        let mut lending = locked(&self.lending);
        if lending.loan.as_ref() != loan {
            return Attempt::Elsewhere;
        }
        if loan.is_some() {
            lending.polled_at = Moment::now();
        }
        drop(lending);
        if seat.loan.as_ref() != loan
            && let Some(former) = std::mem::replace(&mut seat.loan, loan.cloned())
        {
            // Its task has only to end.
            self.wakeup.wake_poller();
            former.host.wake_sockets();
        }
        let Some(mut driver) = seat.driver.take() else {
            return Attempt::Ended;
        };
        let threads_seed = swap_seed(seat.seed);
        let poll = self.wakeup.poll(driver.as_mut(), context);
        seat.seed = swap_seed(threads_seed);
        if poll.is_ready() {
            return Attempt::Ended;
        }
        seat.driver = Some(driver);
        Attempt::Polled
    }
}

fn swap_seed(seed: u64) -> u64 {
    let former = fastrand::get_seed();
    fastrand::seed(seed);
    former
}

/// The task that polls a lent driver. However it ends, as with its runtime, the driver goes home.
struct Borrower {
    lender: Arc<Lender>,
    loan: Loan,
}

impl Future for Borrower {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Self { lender, loan } = &*self;
        if lender.shared.is_inherited() || loan.host.is_paused() {
            return Poll::Ready(());
        }
        let _at_home = lender.home.enter();
        let mut forwarding = Forwarding::default();
        forwarding.engage();
        let attempt = poll_fn(|context| match lender.poll_driver(Some(loan), context) {
            Attempt::Polled => Poll::Pending,
            Attempt::Elsewhere | Attempt::Ended => Poll::Ready(()),
        });
        // A request that ran out of Tokio's budget would wait for this runtime to wake it, even once it is blocked.
        (loan.host).enter(|| pin!(unconstrained(attempt)).poll(context))
    }
}

impl Drop for Borrower {
    fn drop(&mut self) {
        let Self { lender, loan } = self;
        if lender.shared.is_inherited() {
            return;
        }
        let (mut lending, runtime) = (locked(&lender.lending), loan.host.runtime.id());
        if let Some(index) = lending.borrowers.iter().position(|id| *id == runtime) {
            lending.borrowers.swap_remove(index);
        }
        if lending.loan.take_if(|it| it == loan).is_some() {
            lender.home_task.wake();
        }
    }
}

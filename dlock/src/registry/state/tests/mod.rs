//! The state machine alone. Each test plays the callers, the driver and the store, so it can time them exactly.

mod epochs;
mod holding;
mod leaving;
mod sending;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Ask, Leaving, Receipt, RegistryState};
use crate::backend::{
    Acquired, Batch, Grant, Profile, Released, Renewed, Replies, StoreError, Terms,
};
use crate::clock::Moment;
use crate::observe::CallObserver;
use crate::registry::answer::Answer;
use crate::registry::status::ClaimStatus;
use crate::registry::tests::millis;
use crate::{Error, LossReason, Mode};

const LEASE: Duration = Duration::from_secs(30);
/// How much of that lease a holder trusts.
const TRUSTED: Duration = Duration::from_millis(29_390);
const FENCE: u64 = 100;

struct Rig {
    state: RegistryState,
    now: Moment,
}

struct Call {
    status: Arc<ClaimStatus>,
    answer: oneshot::Receiver<Answer>,
    heard: Option<Answer>,
}

/// What a caller has been told.
#[derive(Debug, PartialEq, Eq)]
enum Told {
    Nothing,
    Yes,
    Done,
    Busy,
    Lost(LossReason),
    Unavailable,
    Config,
    Closed,
}

struct Sent {
    batch: Batch,
    receipt: Receipt,
}

impl Sent {
    /// Its releases, renewals and acquires.
    fn counts(&self) -> [usize; 3] {
        let batch = &self.batch;
        [
            batch.releases.len(),
            batch.renewals.len(),
            batch.acquires.len(),
        ]
    }

    /// Those of a store that has every hold, and gives each acquire the same answer.
    fn replies(&self, acquired: Acquired) -> Replies {
        let [releases, renewals, acquires] = self.counts();
        Replies {
            releases: vec![Ok(Released::Freed); releases],
            renewals: vec![Ok(Renewed::held(LEASE, None)); renewals],
            acquires: vec![Ok(acquired); acquires],
        }
    }
}

fn terms(mode: Mode) -> Terms {
    Terms::new(mode, LEASE)
}

fn grant() -> Grant {
    Grant::new(FENCE, LEASE)
}

fn busy() -> Acquired {
    Acquired::busy(None, millis(10_000))
}

fn down() -> StoreError {
    StoreError::unavailable("the shard is down")
}

impl Rig {
    fn new() -> Self {
        Self::with(Profile::new(64, 4))
    }

    fn with(profile: Profile) -> Self {
        let now = Moment(1_234_567_890_000);
        let mut state = RegistryState::new(1, 0, now);
        state.profile = profile;
        Self { state, now }
    }

    fn ask(&mut self, key: impl ToString, terms: Terms, wait: Option<Duration>) -> Call {
        let reporter = CallObserver::new("test", self.now).reporter();
        let status = Arc::new(ClaimStatus::new(
            key.to_string().into(),
            terms.mode,
            reporter,
        ));
        let ask = Ask {
            terms,
            label: "test",
            wait_until: wait.map(|wait| self.now + wait),
            unclaimed_limit: None,
            is_nested: false,
        };
        let (caller, answer) = oneshot::channel();
        self.state.join(&status, caller, &ask, self.now);
        Call {
            status,
            answer,
            heard: None,
        }
    }

    fn lock(&mut self, key: impl ToString) -> Call {
        self.ask(key, terms(Mode::Exclusive), Some(Duration::MAX))
    }

    fn read(&mut self, key: &str) -> Call {
        self.ask(key, terms(Mode::Shared), Some(Duration::MAX))
    }

    fn try_lock(&mut self, key: &str) -> Call {
        self.ask(key, terms(Mode::Exclusive), None)
    }

    fn hold(&mut self, key: &str) -> Call {
        self.hold_as(key, terms(Mode::Exclusive), grant())
    }

    fn hold_as(&mut self, key: &str, terms: Terms, grant: Grant) -> Call {
        let mut call = self.ask(key, terms, Some(Duration::MAX));
        self.exchange(Acquired::Granted(grant));
        assert_eq!(self.told(&mut call), Told::Yes);
        call
    }

    /// As when a guard is dropped.
    fn leave(&mut self, call: &Call) {
        self.state
            .leave(&call.status, Leaving::Release, None, self.now);
    }

    /// Leaves, and waits for the store.
    fn unlock(&mut self, call: Call, how: Leaving) -> Call {
        let (caller, answer) = oneshot::channel();
        self.state.leave(&call.status, how, Some(caller), self.now);
        Call {
            answer,
            heard: None,
            ..call
        }
    }

    fn told(&mut self, call: &mut Call) -> Told {
        for (caller, answer) in self.state.effects.answers.drain(..) {
            drop(caller.send(answer));
        }
        call.heard = call.heard.take().or(call.answer.try_recv().ok());
        match &call.heard {
            None => Told::Nothing,
            Some(Answer::Yes) => Told::Yes,
            Some(Answer::Done(_)) => Told::Done,
            Some(Answer::Failed(error)) => match &**error {
                Error::Busy { .. } => Told::Busy,
                Error::Lost { reason, .. } => Told::Lost(*reason),
                Error::Unavailable { .. } => Told::Unavailable,
                Error::Config { .. } => Told::Config,
                Error::Closed { .. } => Told::Closed,
                other => panic!("{other}"),
            },
        }
    }

    /// Fires each timer at its time, and sends nothing.
    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        while self.state.next_timer() <= end {
            self.now = self.now.max(self.state.next_timer());
            self.state.fire_timers(self.now);
        }
        self.now = end;
    }

    fn try_send(&mut self) -> Option<Sent> {
        let (batch, receipt) = self.state.next_batch(self.now)?;
        Some(Sent { batch, receipt })
    }

    #[track_caller]
    fn send(&mut self) -> Sent {
        self.try_send().expect("a batch is due")
    }

    /// Waits for the next batch, and says how long that took.
    fn send_when_due(&mut self) -> (Sent, Duration) {
        let start = self.now;
        loop {
            if let Some(sent) = self.try_send() {
                return (sent, self.now - start);
            }
            assert_ne!(self.state.next_work(), Moment::NEVER, "no batch is coming");
            self.pass(self.state.next_work() - self.now);
        }
    }

    fn settle(&mut self, sent: Sent, outcome: Result<Replies, StoreError>) {
        self.state
            .settle(&sent.batch, sent.receipt, outcome, self.now);
    }

    fn reply(&mut self, sent: Sent, acquired: Acquired) {
        let replies = sent.replies(acquired);
        self.settle(sent, Ok(replies));
    }

    /// Sends what is due, answers it at once, and gives its counts.
    #[track_caller]
    fn exchange(&mut self, acquired: Acquired) -> [usize; 3] {
        let sent = self.send();
        let counts = sent.counts();
        self.reply(sent, acquired);
        counts
    }

    /// The batch arrives, but each of its operations fails.
    fn fail_each(&mut self, sent: Sent, error: StoreError) {
        let [releases, renewals, acquires] = sent.counts();
        let replies = Replies {
            releases: vec![Err(error.clone()); releases],
            renewals: vec![Err(error.clone()); renewals],
            acquires: vec![Err(error); acquires],
        };
        self.settle(sent, Ok(replies));
    }

    /// Fails each operation that is due in the next `span`.
    fn fail_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            if let Some(sent) = self.try_send() {
                self.fail_each(sent, down());
            }
            self.pass(self.state.next_work().min(end) - self.now);
        }
    }
}

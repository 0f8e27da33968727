//! What workers record, and how it reaches the checker.
//!
//! Each worker's events are in the order of the machine's monotonic clock, so merging them as they come
//! gives one history that is never stored.

use std::fmt;
use std::io::{PipeReader, Read};
use std::sync::mpsc;
use std::time::Duration;
use std::{iter, thread};

use dlock::Mode;
use rustix::time::{ClockId, clock_gettime};

use super::KEY_PREFIX;

/// Nanoseconds since the start of the run.
pub type Nanos = u64;

/// The bytes of one event.
pub const RECORD: usize = 32;

/// A clock that all processes of a run read alike.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub origin: u64,
}

impl Clock {
    pub fn start() -> Self {
        let origin = Self { origin: 0 }.now();
        Self { origin }
    }

    pub fn now(self) -> Nanos {
        let time = clock_gettime(ClockId::Monotonic);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64 - self.origin
    }
}

/// A lock's key. The numbers in use are small, so that they can index a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u16);

/// Something that a worker saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub at: Nanos,
    pub worker: u8,
    pub fact: Fact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    Held(Span),
    /// A minimum hold keeps the key taken until then.
    Reserved {
        key: Key,
        until: Nanos,
    },
    /// A `Once` returned this value, which is the time at which the body that made it ended.
    Answered {
        key: Key,
        value: Nanos,
    },
    /// A token was resumed. `token` is the fence of the guard that it was made from.
    Resumed {
        key: Key,
        token: u64,
    },
    /// A call inside a hold whose fence is `outer` got a guard of the same key.
    Reentered {
        key: Key,
        fence: u64,
        outer: u64,
    },
    /// `is_held` said no. `denied` is whether it said yes later, or the call then returned `Ok`.
    Lapsed {
        key: Key,
        denied: bool,
    },
    /// A call was dropped before it ended.
    Cancelled,
    /// A call ended with `Unavailable`.
    Unavailable,
    /// Nothing happened, which lets the merge move on.
    Tick,
}

/// The worker had a guard by `since`, and dlock still vouched for it after the event's instant. A long hold
/// is a chain of these, each starting where the last one ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub key: Key,
    pub mode: Mode,
    pub fence: u64,
    pub since: Nanos,
    /// Whether it is its hold's first span that is not in doubt.
    pub first: bool,
    /// Whether the guard was held, but not confirmed.
    pub in_doubt: bool,
}

impl Event {
    pub fn encode(self) -> [u8; RECORD] {
        let (tag, key, flag, a, b) = match self.fact {
            Fact::Held(span) => (0, span.key, span.first, span.fence, span.since),
            Fact::Reentered { key, fence, outer } => (1, key, false, fence, outer),
            Fact::Lapsed { key, denied } => (2, key, denied, 0, 0),
            Fact::Cancelled => (3, Key(0), false, 0, 0),
            Fact::Unavailable => (4, Key(0), false, 0, 0),
            Fact::Tick => (5, Key(0), false, 0, 0),
            Fact::Reserved { key, until } => (6, key, false, until, 0),
            Fact::Answered { key, value } => (7, key, false, value, 0),
            Fact::Resumed { key, token } => (8, key, false, token, 0),
        };
        let (mode, in_doubt) = match self.fact {
            Fact::Held(span) => (span.mode, span.in_doubt),
            _ => (Mode::Shared, false),
        };
        let (mode, permits) = match mode {
            Mode::Exclusive => (0, 0),
            Mode::Shared => (1, 0),
            Mode::Counted { permits } => (2, u8::try_from(permits).expect("few permits")),
            other => unreachable!("the fault runs have no mode {other:?}"),
        };
        let [low, high] = key.0.to_le_bytes();
        let head = [
            tag,
            self.worker,
            flag.into(),
            mode,
            permits,
            low,
            high,
            in_doubt.into(),
        ];
        let words = [
            head,
            self.at.to_le_bytes(),
            a.to_le_bytes(),
            b.to_le_bytes(),
        ];
        words.as_flattened().try_into().expect("four words")
    }

    pub fn decode(record: &[u8; RECORD]) -> Self {
        let &[head, at, a, b] = record.as_chunks::<8>().0 else {
            unreachable!("a record is four words");
        };
        let [tag, worker, flag, mode, permits, low, high, in_doubt] = head;
        let (key, flag) = (Key(u16::from_le_bytes([low, high])), flag != 0);
        let (a, b) = (u64::from_le_bytes(a), u64::from_le_bytes(b));
        let permits = permits.into();
        let fact = match tag {
            0 => Fact::Held(Span {
                key,
                mode: [Mode::Exclusive, Mode::Shared, Mode::Counted { permits }][mode as usize],
                fence: a,
                since: b,
                first: flag,
                in_doubt: in_doubt != 0,
            }),
            1 => Fact::Reentered {
                key,
                fence: a,
                outer: b,
            },
            2 => Fact::Lapsed { key, denied: flag },
            3 => Fact::Cancelled,
            4 => Fact::Unavailable,
            5 => Fact::Tick,
            6 => Fact::Reserved { key, until: a },
            7 => Fact::Answered { key, value: a },
            8 => Fact::Resumed { key, token: a },
            _ => panic!("the history is corrupt: {record:?}"),
        };
        let at = u64::from_le_bytes(at);
        Self { at, worker, fact }
    }
}

/// The events in a worker's pipe. A thread drains it, so that no worker waits while another is paused.
pub fn read(mut pipe: PipeReader) -> impl Iterator<Item = Event> + Send {
    let (sender, chunks) = mpsc::channel();
    thread::spawn(move || {
        // Workers write whole records, in pieces small enough to be atomic.
        let mut buffer = vec![0; 2048 * RECORD];
        while let length @ 1.. = pipe.read(&mut buffer).expect("read the history") {
            let (records, rest) = buffer[..length].as_chunks();
            assert!(rest.is_empty(), "a record was split");
            let _ = sender.send(records.iter().map(Event::decode).collect::<Vec<_>>());
        }
    });
    chunks.into_iter().flatten()
}

/// Merges histories that are each in the order of time.
pub fn merge(mut histories: Vec<impl Iterator<Item = Event>>) -> impl Iterator<Item = Event> {
    let mut heads: Vec<_> = histories.iter_mut().map(Iterator::next).collect();
    iter::from_fn(move || {
        let at = |index: &usize| heads[*index].map_or(Nanos::MAX, |event| event.at);
        let earliest = (0..heads.len()).min_by_key(at)?;
        let event = heads[earliest]?;
        heads[earliest] = histories[earliest].next();
        Some(event)
    })
}

/// A little less than `span`, for a store that rounds it or whose clock runs fast.
pub fn surely_within(span: Duration) -> Nanos {
    (span * 49 / 50).as_nanos() as Nanos
}

/// Shows an instant in seconds.
pub fn seconds(at: Nanos) -> String {
    format!("{:.6}", Duration::from_nanos(at).as_secs_f64())
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{KEY_PREFIX}{}", self.0)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} worker {} ", seconds(self.at), self.worker)?;
        match self.fact {
            Fact::Held(span) => {
                let Span {
                    key, mode, fence, ..
                } = span;
                let verb = match span {
                    Span { in_doubt: true, .. } => "was in doubt of",
                    Span { first: true, .. } => "held",
                    _ => "still held",
                };
                write!(
                    f,
                    "{verb} {key} ({mode:?}, fence {fence}) since {}",
                    seconds(span.since)
                )
            }
            Fact::Reserved { key, until } => {
                write!(f, "had a minimum hold on {key} until {}", seconds(until))
            }
            Fact::Answered { key, value } => write!(
                f,
                "got the value of {key} that was made at {}",
                seconds(value)
            ),
            Fact::Resumed { key, token } => {
                write!(f, "resumed the token of {key} with fence {token}")
            }
            Fact::Reentered { key, fence, outer } => {
                write!(
                    f,
                    "re-entered {key} with fence {fence} inside fence {outer}"
                )
            }
            Fact::Lapsed { key, .. } => write!(f, "had been told that {key} was lost"),
            other => write!(f, "{other:?}"),
        }
    }
}

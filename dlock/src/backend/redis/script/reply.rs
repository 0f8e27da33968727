//! Reads the script's reply.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use super::{Call, record};
use crate::backend::redis::errors;
use crate::backend::redis::resp::{FromValue, Value, parse};
use crate::backend::redis::step::{Fences, LockState, Refusal, Step, StepOutcome};
use crate::backend::{Forced, StoreError};
use crate::{Holder, Mode};

/// The longest that a waiter goes without asking again, when a message should wake it first.
const PATIENT_POLL: Duration = Duration::from_secs(2);
/// The same when no message will come. It is well within the time that a called waiter has.
const EAGER_POLL: Duration = Duration::from_millis(50);

/// What a reply says about the server itself.
#[derive(Debug, Default)]
pub(in crate::backend::redis) struct Observed {
    /// The server's clock in milliseconds, if the script read it.
    pub now: Option<u64>,
    /// Set if the marker is not known to be the expected one. `Some(None)` means that it could not be read
    /// or written.
    pub marker: Option<Option<Marker>>,
    /// The server has become a replica.
    pub is_demoted: bool,
}

/// A server's marker, as `marker.lua` describes it.
#[derive(Clone, Debug)]
pub(in crate::backend::redis) struct Marker {
    pub text: Arc<str>,
    /// The id of its epoch.
    pub epoch: u64,
    pub is_in_grace: bool,
    pub has_ledger: bool,
}

impl Marker {
    /// Whether the two differ at most in their count of revocations.
    pub fn began_with(&self, other: &Self) -> bool {
        self.text.split(' ').next() == other.text.split(' ').next()
    }
}

impl Call<'_> {
    /// Adds one outcome for each step. With no steps, a failure of the script is the `Err`.
    pub fn decode(
        &self,
        steps: &[Step],
        reply: Value,
        outcomes: &mut Vec<StepOutcome>,
    ) -> Result<Observed, StoreError> {
        let mut observed = Observed::default();
        let succeeded = |step: &Step, fences| match step.task.action.acquires() {
            true => StepOutcome::Granted(fences),
            false => StepOutcome::Done,
        };
        let mut items = match reply {
            Value::Array(items) => items.into_iter(),
            Value::Int(0) => {
                outcomes.extend(steps.iter().map(|_| StepOutcome::Done));
                return Ok(observed);
            }
            Value::Bytes(text) => {
                let (fences, now) =
                    decode_lone_grant(&text).ok_or_else(errors::unexpected_reply)?;
                observed.now = Some(now);
                outcomes.extend(steps.iter().map(|step| succeeded(step, fences)));
                return Ok(observed);
            }
            Value::Error(text) => {
                let outcome = self.rejection(&text);
                if steps.is_empty() {
                    return Err(outcome.into_error());
                }
                outcomes.extend(steps.iter().map(|_| outcome.clone()));
                observed.marker = Some(None);
                observed.is_demoted = errors::is_demotion(&text);
                return Ok(observed);
            }
            _ => return Err(errors::unexpected_reply()),
        };
        let fences = Fences {
            first: next(&mut items)?,
            spares: next(&mut items)?,
        };
        observed.now = Some(next(&mut items)?).filter(|&now| now > 0);
        let start = outcomes.len();
        outcomes.extend(steps.iter().map(|step| succeeded(step, fences)));
        while items.len() > 0 {
            let Some(index) = next::<usize>(&mut items)?.checked_sub(1) else {
                observed.marker = Some(decode_marker(next(&mut items)?));
                continue;
            };
            let (step, outcome) =
                (steps.get(index).zip(items.next())).ok_or_else(errors::unexpected_reply)?;
            outcomes[start + index] = self.decode_outcome(step, outcome, &mut observed)?;
        }
        Ok(observed)
    }

    fn rejection(&self, text: &str) -> StepOutcome {
        let target = || {
            let (host, port) = text.rsplit_once(' ')?.1.rsplit_once(':')?;
            Some(self.address.peer(host, port.parse().ok()?))
        };
        match (text.split(' ').next(), target()) {
            (Some("MOVED"), _) => StepOutcome::Moved,
            (Some("ASK"), Some(target)) => StepOutcome::Migrating(target.into()),
            _ => StepOutcome::Failed(errors::from_server(self.address, text)),
        }
    }

    fn decode_outcome(
        &self,
        step: &Step,
        outcome: Value,
        observed: &mut Observed,
    ) -> Result<StepOutcome, StoreError> {
        let items = &mut match outcome {
            Value::Int(0) => return Ok(StepOutcome::Missing),
            Value::Bytes(hold) => {
                let damaged = || StepOutcome::Failed(errors::unexpected_reply());
                let value = record::value_of(&hold);
                return Ok(value.map_or_else(damaged, |value| StepOutcome::Kept(value.into())));
            }
            Value::Array(items) => items.into_iter(),
            _ => return Err(errors::unexpected_reply()),
        };
        Ok(match (next::<String>(items)?.as_str(), step.task.mode) {
            ("granted", _) => StepOutcome::Granted(Fences {
                first: next(items)?,
                spares: next(items)?,
            }),
            ("busy", _) => StepOutcome::Busy(self.decode_refusal(items)?),
            ("grace", _) => StepOutcome::InGrace(Duration::from_millis(next(items)?)),
            ("full", _) => StepOutcome::Failed(StoreError::unavailable(
                "too many large results are being read at once",
            )),
            ("forced", _) => {
                let removed = next(items)?;
                StepOutcome::Forced(Forced::new(removed, Duration::from_millis(next(items)?)))
            }
            ("permits", Mode::Counted { permits }) => {
                let held: String = next(items)?;
                let message = format!("it is held with {held} permits, not {permits}");
                StepOutcome::Failed(StoreError::config(message))
            }
            ("state", _) => StepOutcome::State(decode_state(items)?.into()),
            ("error", _) => {
                let text = String::from_utf8_lossy(&next::<Vec<u8>>(items)?).into_owned();
                observed.is_demoted |= errors::is_demotion(&text);
                StepOutcome::Aborted(errors::from_server(self.address, &text))
            }
            _ => return Err(errors::unexpected_reply()),
        })
    }

    fn decode_refusal(
        &self,
        items: &mut impl Iterator<Item = Value>,
    ) -> Result<Refusal, StoreError> {
        let (changes_in, free_in) = (millis(next(items)?), millis(next(items)?));
        let (owner, holder) = record::parse(&next::<Vec<u8>>(items)?, 0).unzip();
        let foreign: bool = next(items)?;
        let poll = match self.listening && !foreign {
            true => PATIENT_POLL,
            false => EAGER_POLL,
        };
        // A key lives through the millisecond in which it expires.
        let just_after = |left| poll.min(left + Duration::from_millis(1));
        Ok(Refusal {
            holder: holder.and_then(|holder| holder.process),
            owner,
            retry_in: changes_in.map_or(poll, just_after),
            free_in,
            foreign,
        })
    }
}

/// The fences and the server's time.
fn decode_lone_grant(text: &[u8]) -> Option<(Fences, u64)> {
    let mut fields = text.split(|&byte| byte == b':');
    let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
    let (first, now, last) = (number()?, number()?, number()?);
    let spares = last.checked_sub(first)?.try_into().ok()?;
    Some((Fences { first, spares }, now))
}

fn decode_marker((text, grace_left): (String, u64)) -> Option<Marker> {
    (!text.is_empty()).then(|| Marker {
        epoch: BuildHasherDefault::<DefaultHasher>::default().hash_one(&text),
        has_ledger: text.split(' ').nth(2) == Some("e"),
        text: text.into(),
        is_in_grace: grace_left > 0,
    })
}

fn decode_state(items: &mut impl Iterator<Item = Value>) -> Result<LockState, StoreError> {
    let now = next(items)?;
    let mode = match next::<String>(items)?.as_str() {
        "s" => Mode::Shared,
        other => (other.parse()).map_or(Mode::Exclusive, |permits| Mode::Counted { permits }),
    };
    let waiters = next(items)?;
    let holds = next::<Vec<Value>>(items)?.into_iter().map(|hold| {
        let (stored, left): (Vec<u8>, i64) = parse(hold)?;
        let (owner, holder) = record::parse(&stored, now).unzip();
        let holder = Holder {
            mode,
            lease_left: millis(left),
            ..holder.unwrap_or_default()
        };
        Ok((owner, holder))
    });
    let holds = holds.collect::<Result<_, StoreError>>()?;
    Ok(LockState { holds, waiters })
}

fn next<T: FromValue>(items: &mut impl Iterator<Item = Value>) -> Result<T, StoreError> {
    parse(items.next().ok_or_else(errors::unexpected_reply)?)
}

/// Redis gives a negative time for "never".
fn millis(count: i64) -> Option<Duration> {
    u64::try_from(count).ok().map(Duration::from_millis)
}

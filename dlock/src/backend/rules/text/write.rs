//! Writes a record.

use std::fmt::{self, Display, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

use super::record::{REMARK, Stamp, VERSION};
use crate::backend::Owner;
use crate::backend::rules::op::{Claimant, Hold, Op, Reason, Stage, Waiter};
use crate::backend::rules::state::KeyState;
use crate::info::Mode;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');

/// One record that rebuilds `state`.
pub fn snapshot(state: &KeyState, stamp: Stamp) -> String {
    let rest = after_time(stamp, state.fence, &state.snapshot());
    format!("{VERSION}{}{rest}", state.time)
}

/// The part of a record after its time, which a database fills in.
pub fn after_time(stamp: Stamp, floor: i64, ops: &[Op]) -> String {
    let mut text = format!(" {} {floor}", stamp.0);
    // Writing to a string cannot fail.
    let _ = ops.iter().try_for_each(|op| write_op(&mut text, op));
    let _ = ops.iter().try_for_each(|op| write_remarks(&mut text, op));
    text + "\n"
}

/// If not, dlock 0.1.0 treats the key as held by a stranger for as long as a journal has this operation.
pub fn is_readable_by_0_1(op: &Op) -> bool {
    let reason = match op {
        Op::TakeOver { .. } | Op::Rewind => return false,
        Op::Free { reason, .. }
        | Op::Held(Hold {
            stage: Stage::Kept { reason, .. },
            ..
        }) => reason,
        _ => return true,
    };
    !matches!(reason, Reason::Value(_))
}

fn write_op(out: &mut String, op: &Op) -> fmt::Result {
    match op {
        Op::Take { by, span, wait, .. } => {
            let verb = if *wait { "wait" } else { "try" };
            write!(out, ",{verb} {span} {by}")
        }
        Op::TakeOver { by, span, from } => write!(out, ",takeover {span} {from} {by}"),
        Op::Renew { owner, span } => write!(out, ",renew {span} {owner}"),
        Op::Free {
            owner,
            keep,
            reason,
        } => match reason {
            Reason::Value(value) => write!(out, ",done {keep} {owner} {}", escape(value)),
            _ => write!(out, ",free {keep} {owner}"),
        },
        // dlock 0.1.0 puts this hold in the place of the owner's, and then finds that it has ended.
        Op::Remove(owner) => write!(out, ",kept 0 0 0 {owner} x 0 removed"),
        Op::Unlock => write!(out, ",unlock"),
        Op::Rewind => write!(out, ",rewind"),
        Op::Held(hold) => match &hold.stage {
            Stage::Reserved | Stage::Live => write!(out, ",held {hold}"),
            Stage::Kept { reason, .. } => match reason {
                Reason::Value(value) => write!(out, ",value {} {hold}", escape(value)),
                _ => write!(out, ",kept {hold}"),
            },
        },
        Op::Expired(_) => Ok(()),
        Op::Queued(Waiter { owner, mode, until }) => {
            write!(out, ",queued {until} {owner} {}", ModeText(*mode))
        }
    }
}

fn write_remarks(out: &mut String, op: &Op) -> fmt::Result {
    match op {
        Op::Take { by, once, .. } => {
            if *once {
                remark(out, by.owner, "once", "")?;
            }
            claimant_remarks(out, by)
        }
        Op::TakeOver { by, .. } => claimant_remarks(out, by),
        Op::Free { owner, reason, .. } => reason_remark(out, *owner, reason, ""),
        Op::Held(hold) => {
            match &hold.stage {
                Stage::Reserved => remark(out, hold.by.owner, "reserved", "")?,
                Stage::Live => {}
                Stage::Kept { reason, at } => {
                    reason_remark(out, hold.by.owner, reason, &at.to_string())?;
                }
            }
            claimant_remarks(out, &hold.by)
        }
        Op::Expired(hold) => {
            if let Stage::Kept { at, .. } = hold.stage {
                remark(out, hold.by.owner, "expired", &format!("{at} {hold}"))?;
            }
            claimant_remarks(out, &hold.by)
        }
        _ => Ok(()),
    }
}

fn claimant_remarks(out: &mut String, by: &Claimant) -> fmt::Result {
    if let Some(lease) = by.lease {
        remark(out, by.owner, "lease", &lease.to_string())?;
    }
    match &by.note {
        Some(note) => remark(out, by.owner, "note", note),
        None => Ok(()),
    }
}

fn reason_remark(out: &mut String, owner: Owner, reason: &Reason, at: &str) -> fmt::Result {
    match reason {
        Reason::Delay => remark(out, owner, "delay", at),
        Reason::Grace => remark(out, owner, "grace", at),
        Reason::MinHold | Reason::Value(_) => Ok(()),
    }
}

fn remark(out: &mut String, owner: Owner, kind: &str, text: &str) -> fmt::Result {
    let space = if text.is_empty() { "" } else { " " };
    write!(out, ",{REMARK}{owner}:{kind}{space}{}", escape(text))
}

fn escape(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, ESCAPED)
}

impl Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {} {}",
            self.fence, self.since, self.until, self.by
        )
    }
}

impl Display for Claimant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mode, pid) = (ModeText(self.mode), self.process.pid);
        let host = escape(&self.process.host);
        write!(f, "{} {mode} {pid} {host}", self.owner)?;
        match &self.value {
            Some(value) => write!(f, " {}", escape(value)),
            None => Ok(()),
        }
    }
}

struct ModeText(Mode);

impl Display for ModeText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Mode::Exclusive => f.write_str("x"),
            Mode::Shared => f.write_str("s"),
            Mode::Counted { permits } => permits.fmt(f),
        }
    }
}

//! Reads a record.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::Split;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::record::{REMARK, Record, Stamp, VERSION};
use crate::backend::Owner;
use crate::backend::rules::op::{Claimant, Hold, Micros, Op, Reason, Stage, Waiter};
use crate::info::{Mode, Process};

/// No number that dlock writes comes near this, and no sum of two that are below it overflows.
const MAX_NUMBER: i64 = 1 << 61;

/// Reads one line, with its newline. Anything that dlock did not write gives `None`.
pub fn parse(line: &str) -> Option<Record<'_>> {
    let mut parts = line.strip_suffix('\n')?.split(',');
    let header = parts.next()?;
    let mut fields = Fields::new(header.strip_prefix(VERSION)?);
    let mut record = Record {
        header,
        time: fields.number()?,
        stamp: Stamp(fields.number()?),
        floor: fields.number()?,
        ops: Vec::new(),
    };
    let mut remarks = BTreeMap::new();
    for part in parts {
        match part.strip_prefix(REMARK) {
            Some(remark) => parse_remark(remark, &mut remarks, &mut record.ops)?,
            None => record.ops.push(parse_op(part)?),
        }
    }
    for op in &mut record.ops {
        if let Some(remarks) = subject(op).and_then(|owner| remarks.get(&owner)) {
            remarks.amend(op, record.time);
        }
    }
    (line.is_ascii() && fields.is_done()).then_some(record)
}

fn parse_op(text: &str) -> Option<Op> {
    let mut fields = Fields::new(text);
    let op = match fields.0.next()? {
        verb @ ("wait" | "try") => Op::Take {
            wait: verb == "wait",
            once: false,
            span: fields.number()?,
            by: fields.claimant()?,
        },
        "takeover" => Op::TakeOver {
            span: fields.number()?,
            from: fields.owner()?,
            by: fields.claimant()?,
        },
        "renew" => Op::Renew {
            span: fields.number()?,
            owner: fields.owner()?,
        },
        verb @ ("free" | "done") => Op::Free {
            keep: fields.number()?,
            owner: fields.owner()?,
            reason: match verb {
                "done" => Reason::Value(fields.text()?.into()),
                _ => Reason::MinHold,
            },
        },
        "unlock" => Op::Unlock,
        "rewind" => Op::Rewind,
        "held" => Op::Held(fields.hold()?),
        "kept" => match fields.kept(Reason::MinHold)? {
            hold if hold.until == 0 => Op::Remove(hold.by.owner),
            hold => Op::Held(hold),
        },
        "value" => {
            let reason = Reason::Value(fields.text()?.into());
            Op::Held(fields.kept(reason)?)
        }
        "queued" => Op::Queued(Waiter {
            until: fields.number()?,
            owner: fields.owner()?,
            mode: fields.mode()?,
        }),
        _ => return None,
    };
    fields.is_done().then_some(op)
}

/// What a record's remarks say about one owner.
#[derive(Default)]
struct Remarks {
    once: bool,
    reserved: bool,
    note: Option<Arc<str>>,
    lease: Option<Micros>,
    reason: Option<Reason>,
    ended_at: Option<Micros>,
}

fn parse_remark(text: &str, all: &mut BTreeMap<Owner, Remarks>, ops: &mut Vec<Op>) -> Option<()> {
    let mut fields = Fields::new(text);
    let (owner, kind) = fields.0.next()?.split_once(':')?;
    let remarks = all.entry(Fields::new(owner).owner()?).or_default();
    let text = fields.text().unwrap_or_default();
    let mut inner = Fields::new(&text);
    match kind {
        "once" => remarks.once = true,
        "reserved" => remarks.reserved = true,
        "note" => remarks.note = Some((*text).into()),
        "lease" => remarks.lease = inner.number(),
        "delay" => (remarks.reason, remarks.ended_at) = (Some(Reason::Delay), inner.number()),
        "grace" => (remarks.reason, remarks.ended_at) = (Some(Reason::Grace), inner.number()),
        "expired" => {
            let (reason, at) = (Reason::Grace, inner.number()?);
            let stage = Stage::Kept { reason, at };
            ops.push(Op::Expired(Hold {
                stage,
                ..inner.hold()?
            }));
        }
        // A later version may remark on more.
        _ => {}
    }
    fields.is_done().then_some(())
}

/// The owner whose remarks apply to `op`.
fn subject(op: &Op) -> Option<Owner> {
    match op {
        Op::Take { by, .. } | Op::TakeOver { by, .. } => Some(by.owner),
        Op::Held(hold) | Op::Expired(hold) => Some(hold.by.owner),
        Op::Free { owner, .. } => Some(*owner),
        _ => None,
    }
}

impl Remarks {
    fn amend(&self, op: &mut Op, time: Micros) {
        match op {
            Op::Take { by, once, .. } => {
                *once = self.once;
                self.amend_claimant(by);
            }
            Op::TakeOver { by, .. } => self.amend_claimant(by),
            Op::Free { reason, .. } => self.amend_reason(reason),
            Op::Held(hold) | Op::Expired(hold) => {
                self.amend_claimant(&mut hold.by);
                match &mut hold.stage {
                    Stage::Live if self.reserved => hold.stage = Stage::Reserved,
                    Stage::Kept { reason, at } if self.reason.is_some() => {
                        self.amend_reason(reason);
                        *at = self.ended_at.unwrap_or(time);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn amend_claimant(&self, by: &mut Claimant) {
        (by.note, by.lease) = (self.note.clone(), self.lease);
    }

    fn amend_reason(&self, reason: &mut Reason) {
        if let (Reason::MinHold, Some(remarked)) = (&reason, &self.reason) {
            *reason = remarked.clone();
        }
    }
}

struct Fields<'a>(Split<'a, char>);

impl<'a> Fields<'a> {
    fn new(text: &'a str) -> Self {
        Self(text.split(' '))
    }

    fn is_done(&mut self) -> bool {
        self.0.next().is_none()
    }

    fn number(&mut self) -> Option<i64> {
        let text = self.0.next().filter(|text| !text.starts_with(['+', '-']))?;
        text.parse().ok().filter(|&number| number < MAX_NUMBER)
    }

    fn owner(&mut self) -> Option<Owner> {
        let id = u128::from_str_radix(self.0.next()?, 16);
        id.ok().map(Owner::from_u128)
    }

    fn mode(&mut self) -> Option<Mode> {
        match self.0.next()? {
            "x" => Some(Mode::Exclusive),
            "s" => Some(Mode::Shared),
            count => count.parse().ok().map(|permits| Mode::Counted { permits }),
        }
    }

    fn text(&mut self) -> Option<Cow<'a, str>> {
        Some(percent_decode_str(self.0.next()?).decode_utf8_lossy())
    }

    fn claimant(&mut self) -> Option<Claimant> {
        Some(Claimant {
            owner: self.owner()?,
            mode: self.mode()?,
            process: Process {
                pid: self.0.next()?.parse().ok()?,
                host: self.text()?.into(),
            },
            value: self.text().map(Into::into),
            note: None,
            lease: None,
        })
    }

    fn hold(&mut self) -> Option<Hold> {
        Some(Hold {
            fence: self.number()?,
            since: self.number()?,
            until: self.number()?,
            by: self.claimant()?,
            stage: Stage::Live,
        })
    }

    /// Only a remark can say when the hold ended, so until then it is taken to be when it began.
    fn kept(&mut self, reason: Reason) -> Option<Hold> {
        let hold = self.hold()?;
        let at = hold.since;
        let stage = Stage::Kept { reason, at };
        Some(Hold { stage, ..hold })
    }
}

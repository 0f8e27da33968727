//! The stored form of a record: `1 TIME STAMP FLOOR,op,op\n`.
//!
//! Host names and values are percent-encoded, so the text is ASCII with no quote or backslash, and
//! can stand in a SQL string as it is.

use std::fmt::{self, Display, Write};
use std::str::Split;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::state::{Claimant, Hold, Micros, Op, Place};
use crate::backend::Owner;
use crate::info::{Mode, Process};

/// What every record starts with: the version of the format.
pub const VERSION: &str = "1 ";

/// No number that dlock writes comes near this, and no sum of two that are below it overflows.
const MAX_NUMBER: i64 = 1 << 61;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');

pub struct Record<'a> {
    /// The text before the operations.
    pub header: &'a str,
    pub time: Micros,
    pub stamp: Stamp,
    pub floor: i64,
    pub ops: Vec<Op>,
}

/// Tells one write from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub i64);

impl Stamp {
    /// In place of a write's stamp, this marks a snapshot.
    pub const SNAPSHOT: Self = Self(0);

    /// The client's id is mixed in because `fastrand` may be seeded alike in two processes.
    pub fn random(client: u64) -> Self {
        Self(((fastrand::u64(..) ^ client) >> 4) as i64 + 1)
    }
}

/// The part of a record after its time, which the database fills in.
pub fn after_time(stamp: Stamp, floor: i64, ops: &[Op]) -> String {
    let mut text = format!(" {} {floor}", stamp.0);
    for op in ops {
        let _ = write!(text, ",{op}");
    }
    text + "\n"
}

impl Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Take { by, span, wait } => {
                let verb = if *wait { "wait" } else { "try" };
                write!(f, "{verb} {span} {by}")
            }
            Self::Renew { owner, span } => write!(f, "renew {span} {owner}"),
            Self::Free { owner, keep } => write!(f, "free {keep} {owner}"),
            Self::Unlock => f.write_str("unlock"),
            Self::Held(hold) => {
                let verb = if hold.kept { "kept" } else { "held" };
                let Hold { since, until, .. } = hold;
                write!(f, "{verb} {} {since} {until} {}", hold.fence, hold.by)
            }
            Self::Queued(Place { owner, mode, until }) => {
                write!(f, "queued {until} {owner} {}", ModeText(*mode))
            }
        }
    }
}

impl Display for Claimant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mode, pid) = (ModeText(self.mode), self.process.pid);
        let host = utf8_percent_encode(&self.process.host, ESCAPED);
        write!(f, "{} {mode} {pid} {host}", self.owner)?;
        match &self.value {
            Some(value) => write!(f, " {}", utf8_percent_encode(value, ESCAPED)),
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

/// Reads one line, with its newline. Anything that this version did not write gives `None`.
pub fn parse(line: &str) -> Option<Record<'_>> {
    let mut parts = line.strip_suffix('\n')?.split(',');
    let header = parts.next()?;
    let mut fields = Fields(header.strip_prefix(VERSION)?.split(' '));
    let record = Record {
        header,
        time: fields.number()?,
        stamp: Stamp(fields.number()?),
        floor: fields.number()?,
        ops: parts.map(parse_op).collect::<Option<_>>()?,
    };
    (line.is_ascii() && fields.0.next().is_none()).then_some(record)
}

fn parse_op(text: &str) -> Option<Op> {
    let mut fields = Fields(text.split(' '));
    let op = match fields.0.next()? {
        verb @ ("wait" | "try") => Op::Take {
            wait: verb == "wait",
            span: fields.number()?,
            by: fields.claimant()?,
        },
        "renew" => Op::Renew {
            span: fields.number()?,
            owner: fields.owner()?,
        },
        "free" => Op::Free {
            keep: fields.number()?,
            owner: fields.owner()?,
        },
        "unlock" => Op::Unlock,
        verb @ ("held" | "kept") => Op::Held(Hold {
            kept: verb == "kept",
            fence: fields.number()?,
            since: fields.number()?,
            until: fields.number()?,
            by: fields.claimant()?,
        }),
        "queued" => Op::Queued(Place {
            until: fields.number()?,
            owner: fields.owner()?,
            mode: fields.mode()?,
        }),
        _ => return None,
    };
    fields.0.next().is_none().then_some(op)
}

struct Fields<'a>(Split<'a, char>);

impl Fields<'_> {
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

    fn text(&mut self) -> Option<String> {
        let text = percent_decode_str(self.0.next()?).decode_utf8_lossy();
        Some(text.into_owned())
    }

    fn claimant(&mut self) -> Option<Claimant> {
        Some(Claimant {
            owner: self.owner()?,
            mode: self.mode()?,
            process: Process {
                pid: self.0.next()?.parse().ok()?,
                host: self.text()?,
            },
            value: self.text(),
        })
    }
}

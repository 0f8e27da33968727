//! Notices that the database may have forgotten a hold.
//!
//! The floor row's journal is the marker: `NONCE WRITTEN SERVER FILE`. A client that finds it missing, or
//! written by another server or to another file, writes a new one. Nothing is granted until that is one
//! grace period old, and a holder that has not seen its own nonce for so long has paused.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use super::dialect::READ_ONLY;
use super::table::{FLOOR, Row, Table};
use crate::backend::rules::text::Stamp;
use crate::backend::rules::{Micros, duration, micros};
use crate::backend::{Confirmation, Epoch, REQUEST_TIMEOUT, StoreError, locked};
use crate::clock::Moment;

const NONCE_DIGITS: usize = 16;

/// What a marker that can be trusted says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// `None` if there is no grace period.
    pub confirmation: Option<Confirmation>,
    /// How much longer nothing may be granted.
    pub grace_left: Duration,
}

/// One client's view of the marker.
pub struct Marker {
    client: u64,
    grace: Duration,
    history: Mutex<History>,
    /// The greatest fence that this client has been granted.
    top_fence: AtomicI64,
}

#[derive(Default)]
struct History {
    /// When the last marker was written, and when its grace ends on this machine's clock.
    last: Option<(Micros, Moment)>,
    /// The least by which the database's clock has led this machine's, since it last jumped.
    least_lead: Option<Micros>,
    jumps: u64,
}

impl Marker {
    pub fn new(client: u64, grace: Duration) -> Self {
        Self {
            client,
            grace,
            history: Mutex::default(),
            top_fence: AtomicI64::new(0),
        }
    }

    /// Has this client check its holds, as it does after a jump of the clock.
    pub fn start_epoch(&self) {
        locked(&self.history).jumps += 1;
    }

    pub fn note_fence(&self, fence: i64) {
        self.top_fence.fetch_max(fence, Relaxed);
    }

    /// Judges the floor row that a request `sent` at that time has read from the SQLite `file`, or else
    /// from file 0. `None` means that the marker must be [written again](Self::rewrite).
    pub fn read(
        &self,
        floor: Option<&Row>,
        file: u64,
        sent: Moment,
    ) -> Result<Option<Reading>, StoreError> {
        let (text, server) = floor.and_then(|row| row.journal.rsplit_once(' ')).unzip();
        // A privileged user may still write there, but a primary that was demoted must stop confirming.
        if server == Some(READ_ONLY) {
            return Err(StoreError::unavailable(
                "the database is read-only (`read_only` is set, or it is a standby); locks need the primary",
            ));
        }
        if self.grace.is_zero() {
            return Ok(Some(Reading::default()));
        }
        let marker = text.zip(server);
        let marker = marker.and_then(|(text, server)| parse(text, &format!("{server} {file}")));
        let reading = marker.zip(floor);
        Ok(reading.and_then(|((nonce, written), floor)| self.judge(nonce, written, floor, sent)))
    }

    /// The statement that writes a new marker, which is always safe. It also raises the floor to this
    /// client's fences, which the table may have forgotten, and to the time, in case the clock goes back later.
    pub fn rewrite(&self, table: &Table, file: u64, sweep_in: Duration) -> String {
        let (dialect, server) = (table.dialect, &table.server);
        let (nonce, file) = (format!("'{} '", self.nonce()), format!("' {file}'"));
        let text = dialect.concat(&[&nonce, dialect.now(), "' '", server, &file]);
        let top_fence = self.top_fence.load(Relaxed);
        let fence = format!("{}({top_fence}, {})", dialect.greatest(), dialect.now());
        table.write_floor(fence, sweep_in, dialect.now(), &text, &["journal"])
    }

    /// The statement that changes only the nonce, so that every holder checks its holds.
    pub fn revoke(&self, table: &Table) -> String {
        if self.grace.is_zero() {
            return String::new();
        }
        let nonce = format!("'{}'", self.nonce());
        let rest = format!("substr(journal, {})", NONCE_DIGITS + 1);
        let text = table.dialect.concat(&[&nonce, &rest]);
        table.update(FLOOR, &format!("journal = {text}"), "true")
    }

    fn judge(&self, nonce: u64, written: Micros, floor: &Row, sent: Moment) -> Option<Reading> {
        let (mut history, now) = (locked(&self.history), Moment::now());
        let grace_ends = match history.last {
            // So a step of the database's clock neither shortens nor lengthens a grace that is known.
            Some((last, grace_ends)) if last == written => grace_ends,
            _ => {
                // A request can wait for a row after its time was read, so an age may be a little negative.
                let age = floor.now.saturating_sub(written);
                let is_postdated = age < -2 * micros(REQUEST_TIMEOUT);
                let fences_could_fall = self.top_fence.load(Relaxed) > floor.fence.max(floor.now);
                if is_postdated || fences_could_fall {
                    return None;
                }
                now + self.grace.saturating_sub(duration(age))
            }
        };
        history.last = Some((written, grace_ends));

        // A hold that expires keeps its key for one grace more, which makes up for a smaller jump.
        let lead = floor.now - micros(sent - Moment::ZERO);
        let least_lead = history.least_lead.map_or(lead, |least| least.min(lead));
        let has_jumped = lead - least_lead > micros(self.grace * 3 / 4);
        history.least_lead = Some(if has_jumped { lead } else { least_lead });
        history.jumps += u64::from(has_jumped);

        let id = nonce.wrapping_add(history.jumps);
        Some(Reading {
            confirmation: Some(Confirmation::new(Epoch { shard: 0, id }, self.grace)),
            grace_left: grace_ends - now,
        })
    }

    fn nonce(&self) -> String {
        format!("{:0NONCE_DIGITS$x}", Stamp::random(self.client).0)
    }
}

/// The nonce and the time of a marker that was written at this `location`.
fn parse(text: &str, location: &str) -> Option<(u64, Micros)> {
    let (nonce, rest) = text.split_at_checked(NONCE_DIGITS)?;
    let (written, written_at) = rest.strip_prefix(' ')?.split_once(' ')?;
    let marker = (u64::from_str_radix(nonce, 16).ok()?, written.parse().ok()?);
    (written_at == location).then_some(marker)
}

//! `list`, `show`, `unlock` and `check`.

use std::time::Duration;

use dlock::{Client, Holder, LockInfo, Mode};
use serde::Serialize;

use crate::arguments::Query;
use crate::failure::Failure;
use crate::output::{escaped, json, printable, rounded, table};

/// The text to print for `query`.
pub async fn answer(client: &Client, query: Query) -> Result<String, Failure> {
    Ok(match query {
        Query::List { prefix, format } => {
            let prefix = prefix.as_deref().unwrap_or_default();
            let locks = client.list(prefix).collect().await?;
            if format.json {
                json(&locks.iter().map(LockReport::new).collect::<Vec<_>>())
            } else {
                lock_table(&locks)
            }
        }
        Query::Show { key, format } => {
            let lock = client.inspect(&key).await?;
            if format.json {
                json(&LockReport::new(&lock))
            } else {
                lock_table(&[lock])
            }
        }
        Query::Unlock { key, format } => {
            let before = client.inspect(&key).await?;
            let unlocked = client.force_unlock(&key).await?;
            if format.json {
                let before = LockReport::new(&before);
                json(&UnlockReport { unlocked, before })
            } else if unlocked {
                format!("{}unlocked {}\n", lock_table(&[before]), escaped(&key))
            } else {
                format!("{} was not held\n", escaped(&key))
            }
        }
        Query::Check { format } => {
            let report = CheckReport::gather(client).await?;
            if format.json {
                json(&report)
            } else {
                report.text()
            }
        }
    })
}

fn lock_table(locks: &[LockInfo]) -> String {
    let rows = locks.iter().flat_map(|lock| {
        let free = lock.holders.is_empty().then(|| row(lock, None));
        let held = lock.holders.iter().map(|holder| row(lock, Some(holder)));
        held.chain(free)
    });
    let heading = [
        "KEY",
        "MODE",
        "HOLDER",
        "AGE",
        "LEASE LEFT",
        "FENCE",
        "WAITERS",
        "VALUE",
    ];
    table(heading, rows.collect())
}

fn row(lock: &LockInfo, holder: Option<&Holder>) -> [String; 8] {
    let cell = |read: fn(&Holder) -> Option<String>| holder.and_then(read).unwrap_or("-".into());
    let mode = match holder.map(|holder| holder.mode) {
        None => "free".into(),
        Some(Mode::Counted { permits }) => format!("1 of {permits}"),
        Some(mode) => mode_name(mode).into(),
    };
    [
        escaped(&lock.key),
        mode,
        cell(|holder| holder.process.as_ref().map(ToString::to_string)),
        cell(|holder| holder.age.map(rounded)),
        cell(|holder| holder.lease_left.map(rounded)),
        cell(|holder| holder.fence.map(|fence| fence.to_string())),
        lock.waiters.to_string(),
        cell(|holder| holder.value.as_deref().map(escaped)),
    ]
}

fn mode_name(mode: Mode) -> &'static str {
    match mode {
        Mode::Exclusive => "exclusive",
        Mode::Shared => "shared",
        Mode::Counted { .. } => "counted",
        _ => "other",
    }
}

#[derive(Serialize)]
struct LockReport<'a> {
    key: &'a str,
    holders: Vec<HolderReport<'a>>,
    waiters: usize,
}

impl<'a> LockReport<'a> {
    fn new(lock: &'a LockInfo) -> Self {
        Self {
            key: &lock.key,
            holders: lock.holders.iter().map(HolderReport::new).collect(),
            waiters: lock.waiters,
        }
    }
}

#[derive(Serialize)]
struct HolderReport<'a> {
    mode: &'static str,
    permits: Option<u32>,
    host: Option<&'a str>,
    pid: Option<u32>,
    age_ms: Option<u128>,
    lease_left_ms: Option<u128>,
    fence: Option<u64>,
    value: Option<&'a str>,
}

impl<'a> HolderReport<'a> {
    fn new(holder: &'a Holder) -> Self {
        Self {
            mode: mode_name(holder.mode),
            permits: match holder.mode {
                Mode::Counted { permits } => Some(permits),
                _ => None,
            },
            host: holder.process.as_ref().map(|process| &*process.host),
            pid: holder.process.as_ref().map(|process| process.pid),
            age_ms: holder.age.as_ref().map(Duration::as_millis),
            lease_left_ms: holder.lease_left.as_ref().map(Duration::as_millis),
            fence: holder.fence,
            value: holder.value.as_deref(),
        }
    }
}

#[derive(Serialize)]
struct UnlockReport<'a> {
    unlocked: bool,
    #[serde(flatten)]
    before: LockReport<'a>,
}

#[derive(Default, Serialize)]
struct CheckReport {
    round_trip_ms: f64,
    guarantees: Vec<String>,
    weaknesses: Vec<String>,
}

impl CheckReport {
    async fn gather(client: &Client) -> Result<Self, dlock::Error> {
        let mut report = Self::default();
        for finding in client.check().await? {
            match finding.is_weakness {
                false => report.guarantees.push(finding.text),
                true => report.weaknesses.push(finding.text),
            }
        }
        // Timed last, so that it leaves out connecting.
        report.round_trip_ms = client.ping().await?.as_micros() as f64 / 1_000.0;
        Ok(report)
    }

    fn text(&self) -> String {
        let line = |label: &str, sentence: &str| format!("{label:12}{}\n", printable(sentence));
        let mut text = line("round trip", &format!("{:.2} ms", self.round_trip_ms));
        text.extend(self.guarantees.iter().map(|it| line("guarantee", it)));
        text.extend(self.weaknesses.iter().map(|it| line("weakness", it)));
        text
    }
}

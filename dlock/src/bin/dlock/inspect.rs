//! `list`, `show`, `unlock` and `check`.

use std::time::Duration;

use dlock::backend::ForceUnlock;
use dlock::{Client, Finding, HoldState, Holder, LockInfo, Mode};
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
        Query::Unlock {
            key,
            holder,
            no_wait,
            format,
        } => {
            let mut before = client.inspect(&key).await?;
            let mut how = ForceUnlock::default();
            how.immediate = no_wait;
            if let Some(id) = &holder {
                before.holders.retain(|it| it.id.as_ref() == Some(id));
                how = how.holder(id);
            }
            let unlocked = client.force_unlock_with(&key, how).await?;
            if format.json {
                let before = LockReport::new(&before);
                json(&UnlockReport { unlocked, before })
            } else if unlocked {
                format!("{}unlocked {}\n", lock_table(&[before]), escaped(&key))
            } else if let Some(id) = holder {
                format!("{} was not held by {}\n", escaped(&key), escaped(&id))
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
        "STATE",
        "NOTE",
        "ID",
    ];
    table(heading, rows.collect())
}

fn row(lock: &LockInfo, holder: Option<&Holder>) -> [String; 11] {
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
        cell(|holder| Some(state_name(holder.state).into())),
        cell(|holder| holder.note.as_deref().map(escaped)),
        cell(|holder| holder.id.as_deref().map(escaped)),
    ]
}

fn state_name(state: HoldState) -> &'static str {
    match state {
        HoldState::Live => "live",
        HoldState::MinHold => "min-hold",
        HoldState::Delay => "delay",
        HoldState::Grace => "grace",
        HoldState::Done => "done",
        _ => "other",
    }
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
    state: &'static str,
    note: Option<&'a str>,
    id: Option<&'a str>,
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
            state: state_name(holder.state),
            note: holder.note.as_deref(),
            id: holder.id.as_deref(),
        }
    }
}

#[derive(Serialize)]
struct UnlockReport<'a> {
    unlocked: bool,
    #[serde(flatten)]
    before: LockReport<'a>,
}

#[derive(Serialize)]
struct CheckReport {
    round_trip_ms: f64,
    guarantees: Vec<String>,
    weaknesses: Vec<String>,
    findings: Vec<FindingReport>,
}

#[derive(Serialize)]
struct FindingReport {
    kind: &'static str,
    code: &'static str,
    text: String,
}

impl CheckReport {
    async fn gather(client: &Client) -> Result<Self, dlock::Error> {
        let mut findings = client.check().await?;
        findings.sort_by_key(|finding| finding.is_weakness);
        let texts = |is_weakness| {
            let chosen = findings.iter().filter(|it| it.is_weakness == is_weakness);
            chosen.map(|it| it.text.clone()).collect()
        };
        let report = |finding: &Finding| FindingReport {
            kind: if finding.is_weakness {
                "weakness"
            } else {
                "guarantee"
            },
            code: finding.code,
            text: finding.text.clone(),
        };
        Ok(Self {
            // Timed last, so that it leaves out connecting.
            round_trip_ms: client.ping().await?.as_micros() as f64 / 1_000.0,
            guarantees: texts(false),
            weaknesses: texts(true),
            findings: findings.iter().map(report).collect(),
        })
    }

    fn text(&self) -> String {
        let line = |label: &str, sentence: &str| format!("{label:12}{}\n", printable(sentence));
        let finding = |it: &FindingReport| line(it.kind, &format!("[{}] {}", it.code, it.text));
        let mut text = line("round trip", &format!("{:.2} ms", self.round_trip_ms));
        text.extend(self.findings.iter().map(finding));
        text
    }
}

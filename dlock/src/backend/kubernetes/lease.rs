//! A record as a Lease. The text is an annotation, and the spec repeats who holds the key, for `kubectl` and
//! client-go. client-go replaces the spec and keeps the annotations.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::api::malformed;
use super::names::lease_name;
use crate::backend::StoreError;
use crate::backend::record::{Draft, Record, Version};
use crate::info::{Holder, LockInfo};

/// The label of every Lease that dlock has written. Its value says who made the Lease.
pub const ORIGIN: &str = "dlock/origin";
const MADE_BY_DLOCK: &str = "dlock";
const MADE_BY_OTHER: &str = "other";

const KEY: &str = "dlock/key";
const RECORD: &str = "dlock/record";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Starts a `holderIdentity` that dlock wrote.
const IDENTITY: &str = "dlock:";

/// client-go's usual lease, for a holder that states none.
const USUAL_LEASE_SECONDS: u64 = 15;

/// The API server's times are in whole seconds, and two of them may come from different servers.
const CLOCK_MARGIN: Duration = Duration::from_secs(5);

/// The key, with its prefix. A copy of a Lease under another name has none.
pub fn key(lease: &Lease) -> Option<String> {
    let name = lease.metadata.name.as_ref()?;
    let key = match lease.annotations().get(KEY) {
        Some(key) => percent_decode_str(key).decode_utf8().ok()?.into_owned(),
        None => name.clone(),
    };
    (lease_name(&key) == *name).then_some(key)
}

pub fn is_made_by_dlock(lease: &Lease) -> bool {
    lease
        .labels()
        .get(ORIGIN)
        .is_some_and(|origin| origin == MADE_BY_DLOCK)
}

/// Reads a Lease that the API server sent at `date`, by its own clock.
///
/// The version is all the rest of the Lease, since an update must send back what others have put there.
pub fn record(mut lease: Lease, date: Option<Timestamp>) -> Result<Record, StoreError> {
    // The server dates each manager's last change. The times in the spec are by its writer's clock.
    let changes = lease.metadata.managed_fields.take().unwrap_or_default();
    let written = changes
        .into_iter()
        .filter_map(|change| Some(change.time?.0))
        .max();
    let age = date
        .zip(written)
        .map(|(date, written)| date.duration_since(written));
    let age = age
        .and_then(|age| Duration::try_from(age).ok())
        .unwrap_or_default();

    let text = lease.annotations_mut().remove(RECORD);
    let version = Version::new(serde_json::to_string(&lease).map_err(malformed)?);
    let record = match text {
        Some(text) => Record::new(text, version),
        None => Record::blank(version),
    };
    let record = record.with_age(age.saturating_sub(CLOCK_MARGIN));

    let spec = lease.spec.unwrap_or_default();
    Ok(match spec.holder_identity {
        Some(name) if !name.is_empty() && !name.starts_with(IDENTITY) => {
            let seconds = spec
                .lease_duration_seconds
                .and_then(|it| it.try_into().ok());
            let lease = Duration::from_secs(seconds.unwrap_or(USUAL_LEASE_SECONDS));
            record.with_foreign_holder(name, lease)
        }
        _ => record,
    })
}

pub fn from_version(version: &Version) -> Result<Lease, StoreError> {
    serde_json::from_str(&version.tag).map_err(malformed)
}

/// The body of a create, or of an update. That has the `uid`, without which it would bring a deleted Lease back.
pub fn write(key: &str, old: Option<&Version>, draft: &Draft<'_>) -> Result<Vec<u8>, StoreError> {
    let mut lease = old.map(from_version).transpose()?.unwrap_or_default();
    lease.metadata.name = Some(lease_name(key));
    let origin = old.map_or(MADE_BY_DLOCK, |_| MADE_BY_OTHER);
    (lease.labels_mut().entry(ORIGIN.into())).or_insert_with(|| origin.into());
    lease.annotations_mut().extend([
        (KEY.into(), utf8_percent_encode(key, ESCAPED).to_string()),
        (RECORD.into(), draft.text().into()),
    ]);
    show(&draft.describe(), lease.spec.get_or_insert_default());
    serde_json::to_vec(&lease).map_err(malformed)
}

fn show(lock: &LockInfo, spec: &mut LeaseSpec) {
    let (now, identity) = (MicroTime(Timestamp::now()), identity(&lock.holders));
    if identity.is_some() && identity != spec.holder_identity {
        spec.acquire_time = Some(now.clone());
        let transitions = spec.lease_transitions;
        spec.lease_transitions = Some(transitions.map_or(0, |count| count.saturating_add(1)));
    }
    // One second rounds up. The other is for client-go, to which writes within a second look alike.
    let left = lock
        .holders
        .iter()
        .filter_map(|holder| holder.lease_left)
        .max();
    let seconds = left.map_or(1, |left| left.as_secs() + 2);
    spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
    (spec.holder_identity, spec.renew_time) = (identity, Some(now));
}

/// `dlock:HOST:PID`, with `+N` if it has company.
fn identity(holders: &[Holder]) -> Option<String> {
    let (first, others) = holders.split_first()?;
    let process = first.process.as_ref();
    let process = process.map(|it| format!("{}:{}", it.host.escape_debug(), it.pid));
    let company = (!others.is_empty()).then(|| format!("+{}", others.len()));
    Some(
        [
            IDENTITY.into(),
            process.unwrap_or_default(),
            company.unwrap_or_default(),
        ]
        .concat(),
    )
}

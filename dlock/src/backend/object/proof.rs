//! Tests of the server. Some accept a write's conditions and ignore them.

use futures_util::future::join_all;
use object_store::path::Path;
use tokio::time::timeout;

use super::bucket::{Bucket, Condition};
use crate::backend::{REQUEST_TIMEOUT, StoreError};
use crate::info::Finding;

/// Clients share these objects, so none need be deleted. Some services allow each only one write a second.
const PROBES: u8 = 32;
const RACERS: usize = 4;

pub struct Proof {
    /// Whether an object that has just been written is said to be new.
    pub tells_ages: bool,
}

/// Nothing here fails because another client writes the same probe.
pub async fn prove(bucket: &Bucket) -> Result<Proof, StoreError> {
    let (path, text) = (probe(bucket), unique_text());
    let version = bucket.put(&path, Condition::None, text.clone()).await?;
    let Some(read) = bucket.get(&path).await? else {
        return Err(unsafe_server(
            "did not have an object that it had just stored",
        ));
    };
    if read.text == text && version.is_some_and(|version| version != read.version) {
        return Err(unsafe_server("or a proxy changes the ETags of objects"));
    }
    let stale = bucket.impossible_version();
    for (condition, flaw) in [
        (Condition::Missing, "ignores If-None-Match on a write"),
        (Condition::Unchanged(&stale), "ignores If-Match on a write"),
    ] {
        if bucket.put(&path, condition, unique_text()).await?.is_some() {
            return Err(unsafe_server(flaw));
        }
    }
    Ok(Proof {
        tells_ages: read.age.is_zero(),
    })
}

/// Catches a server that checks a condition and then writes, with nothing to keep others out in between.
pub async fn race(bucket: &Bucket) -> Result<Finding, StoreError> {
    let path = probe(bucket);
    let version = bucket.put(&path, Condition::None, unique_text()).await?;
    let version = version.ok_or_else(|| StoreError::unavailable("another write came between"))?;
    let racer = |_| {
        let write = bucket.put(&path, Condition::Unchanged(&version), unique_text());
        timeout(REQUEST_TIMEOUT, write)
    };
    let results = join_all(Vec::from_iter((0..RACERS).map(racer))).await;
    let answers: Result<Vec<_>, _> = results.into_iter().flatten().collect();
    let answers = answers?;
    match answers.iter().flatten().count() {
        2.. => Err(unsafe_server(
            "lets several writes that race meet one condition",
        )),
        _ if answers.len() < RACERS => Ok(Finding::weakness(
            "slow-races",
            "The server takes seconds to answer writes that race, so calls on a contended key can \
             time out. Use long leases, or another store for such keys.",
        )),
        _ => Ok(Finding::guarantee(
            "one-winner",
            "Of several conditional writes that raced, the server let only one succeed.",
        )),
    }
}

fn probe(bucket: &Bucket) -> Path {
    let name = fastrand::u8(..PROBES).to_string();
    bucket.folder.clone().join("probes").join(name)
}

/// The same body would have the same ETag.
fn unique_text() -> String {
    format!("{:032x}\n", fastrand::u128(..))
}

fn unsafe_server(flaw: &str) -> StoreError {
    StoreError::unsupported(format!("the server {flaw}, so locks are not safe there"))
}

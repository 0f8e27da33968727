//! Tests of the server. Some accept a write's conditions and ignore them.

use futures_util::future::try_join_all;
use object_store::path::Path;

use super::bucket::{Bucket, Condition};
use crate::backend::StoreError;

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
pub async fn race(bucket: &Bucket) -> Result<(), StoreError> {
    let path = probe(bucket);
    let version = bucket.put(&path, Condition::None, unique_text()).await?;
    let version = version.ok_or_else(|| StoreError::unavailable("another write came between"))?;
    let racer = |_| bucket.put(&path, Condition::Unchanged(&version), unique_text());
    let results = try_join_all(Vec::from_iter((0..RACERS).map(racer))).await?;
    match results.iter().flatten().count() {
        0 | 1 => Ok(()),
        _ => Err(unsafe_server(
            "lets several writes that race meet one condition",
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

//! Handing a hold to another process.

use std::sync::Arc;
use std::time::Duration;

use crc::{CRC_32_ISCSI, Crc};
use futures_util::future::join_all;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Guard;
use super::holds::Holds;
use super::request::{Keys, Request, check_hands_over};
use crate::backend::Owner;
use crate::{Client, Error, LossReason, MAX_KEYS, Mode};

const VERSION: &str = "dlock1";
const CHECKSUM: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

/// One key of a token.
struct Part {
    key: String,
    owner: Owner,
    lease: Duration,
}

impl Guard {
    /// Gives up this guard for a token, with which [`Client::resume`] makes another process the holder.
    ///
    /// The keys stay taken meanwhile, so no waiter gets in between. Nobody renews them, so the token lapses
    /// after one lease. It works once. Whoever has the token can take the lock, so treat it as the guard.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] unless this is the only guard of an exclusive hold, on a store that can hand
    /// one over. [`Error::Lost`] or [`Error::Unavailable`] if the lease could not be renewed first. After
    /// any error, the guard has been dropped.
    pub async fn into_token(self) -> Result<String, Error> {
        self.check()?;
        let mut holds = self.into_holds();
        for hold in holds.keys.iter() {
            let (claim, key) = (hold.claim(), &hold.status().key);
            check_hands_over(key, claim.registry.profile())?;
            let obstacle = if claim.status.mode != Mode::Exclusive {
                "only an exclusive hold can be handed over"
            } else if hold.own_claim().is_none() || Arc::strong_count(hold) > 1 {
                "it has other guards or a running body, so it cannot be handed over; take it with `lock`"
            } else {
                continue;
            };
            return Err(Error::unsupported(key, obstacle));
        }
        let now = holds.now();
        let renewals = holds.keys.iter().map(|hold| hold.claim().extend(now));
        join_all(renewals).await.into_iter().try_for_each(|it| it)?;
        let claims = holds
            .drain_keys()
            .filter_map(|it| it.into_last_claim())
            .collect::<Vec<_>>();
        let parts = claims.into_iter().map(|claim| {
            let key = claim.status.key.to_string();
            let (owner, lease) = claim.detach()?;
            Ok(Part { key, owner, lease })
        });
        Ok(encode(&parts.collect::<Result<Vec<_>, Error>>()?))
    }
}

impl Client {
    /// Takes over the hold behind a token from [`Guard::into_token`], with a greater fence and the same lease.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the token has been used, has lapsed or is for another store. [`Error::Config`] if
    /// it is damaged. After [`Error::Unavailable`] the store may have used it up, and the key is then freed.
    pub async fn resume(&self, token: &str) -> Result<Guard, Error> {
        let damaged = || {
            Error::config(
                None,
                "the hand-over token is damaged, or is not one of dlock's",
            )
        };
        let mut parts = Vec::new();
        for Part { key, owner, lease } in decode(token.trim()).ok_or_else(damaged)? {
            let mut request = Request::new(Keys::one(&key), Mode::Exclusive);
            request.client = Some(self.clone());
            (request.lease, request.wait) = (Some(lease), Some(Duration::ZERO));
            request.rare_mut().replaces = Some(owner);
            let holds = request.acquire().await.map_err(|error| match error {
                Error::Busy { .. } => Error::lost(&key, LossReason::Removed),
                other => other,
            })?;
            parts.push(holds);
        }
        let policy = parts.last().map(|holds| holds.policy).unwrap_or_default();
        let keys = parts.iter_mut().flat_map(Holds::drain_keys).collect();
        Ok(Guard::new(Holds { keys, policy }))
    }
}

/// `dlock1`, then `.OWNER-LEASE-KEY` for each key, then `.CHECKSUM`. It is safe in URLs and shells.
fn encode(parts: &[Part]) -> String {
    let mut token = VERSION.to_owned();
    for Part { key, owner, lease } in parts {
        let key = utf8_percent_encode(key, NON_ALPHANUMERIC);
        token += &format!(".{owner}-{}-{key}", lease.as_millis());
    }
    format!("{token}.{:08x}", CHECKSUM.checksum(token.as_bytes()))
}

fn decode(token: &str) -> Option<Vec<Part>> {
    let (text, checksum) = token.rsplit_once('.')?;
    let is_whole = checksum == format!("{:08x}", CHECKSUM.checksum(text.as_bytes()));
    let mut fields = text.split('.');
    if !is_whole || fields.next() != Some(VERSION) {
        return None;
    }
    let part = |field: &str| {
        let (owner, rest) = field.split_once('-')?;
        let (lease, key) = rest.split_once('-')?;
        Some(Part {
            key: percent_decode_str(key).decode_utf8().ok()?.into(),
            owner: Owner::from_u128(u128::from_str_radix(owner, 16).ok()?),
            lease: Duration::from_millis(lease.parse().ok()?),
        })
    };
    let parts: Vec<_> = fields.take(MAX_KEYS + 1).map(part).collect::<Option<_>>()?;
    (parts.len() <= MAX_KEYS && parts.is_sorted_by(|a, b| a.key < b.key)).then_some(parts)
}

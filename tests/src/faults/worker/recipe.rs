//! The plain `SET NX PX` recipe as a backend, and broken forms of it, which the checker must catch.

use std::sync::Mutex;
use std::time::Duration;

use dlock::backend::{
    self, Acquired, Batch, ForceUnlock, Forced, Grant, Page, Profile, REQUEST_TIMEOUT, Released,
    Renewed, Replies, StoreError, async_trait,
};
use dlock::{Finding, LockInfo};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisResult};

use crate::faults::Backend;

const RELEASE: &str = "if mine then return redis.call('DEL', key) end";
const BLIND_RELEASE: &str = "do return redis.call('DEL', key) end";
const RENEW: &str = "if mine then return redis.call('PEXPIRE', key, lease) end";
const RETAKE: &str = "if redis.call('SET', key, owner, 'PX', lease) then return 1 end";
const NEXT_FENCE: &str = "redis.call('INCR', 'fence')";
const SLOW_FENCE: &str = "1 + math.floor(redis.call('INCR', 'fence') / 16)";

pub struct Recipe {
    client: redis::Client,
    connection: Mutex<Option<MultiplexedConnection>>,
    release: String,
    renew: String,
    acquire: String,
}

impl Recipe {
    pub fn new(backend: Backend, url: &str) -> Self {
        let (release, renew, fence) = match backend {
            Backend::BlindRelease => (BLIND_RELEASE, RENEW, NEXT_FENCE),
            Backend::RetakingRenewal => (RELEASE, RETAKE, NEXT_FENCE),
            Backend::ReusedFence => (RELEASE, RENEW, SLOW_FENCE),
            _ => (RELEASE, RENEW, NEXT_FENCE),
        };
        let script = |body: &str| {
            format!(
                "local key, owner, lease = KEYS[1], ARGV[1], ARGV[2]
                 local mine = redis.call('GET', key) == owner
                 {body}
                 return 0"
            )
        };
        Self {
            client: redis::Client::open(url).expect("a Redis URL"),
            connection: Mutex::default(),
            release: script(release),
            renew: script(renew),
            acquire: script(&format!(
                "if mine then redis.call('DEL', key) end
                 if redis.call('SET', key, owner, 'NX', 'PX', lease) then return {fence} end"
            )),
        }
    }

    async fn send(&self, pipeline: &redis::Pipeline) -> RedisResult<Vec<u64>> {
        let open = self.connection.lock().unwrap().clone();
        let mut connection = match open {
            Some(connection) => connection,
            None => {
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(Some(REQUEST_TIMEOUT))
                    .set_response_timeout(Some(REQUEST_TIMEOUT));
                let connection =
                    (self.client).get_multiplexed_async_connection_with_config(&config);
                connection.await?
            }
        };
        let replies = pipeline.query_async(&mut connection).await;
        *self.connection.lock().unwrap() = replies.is_ok().then_some(connection);
        replies
    }
}

#[async_trait]
impl backend::Backend for Recipe {
    fn profile(&self) -> Profile {
        // As in the recipe, a renewal does not wait for the replies to other calls.
        Profile::new(64, 64)
    }

    async fn execute(&self, batch: &Batch) -> Result<Replies, StoreError> {
        let releases =
            (batch.releases.iter()).map(|op| (&self.release, &op.key, op.owner, &op.terms));
        let renewals =
            (batch.renewals.iter()).map(|op| (&self.renew, &op.key, op.owner, &op.terms));
        let acquires =
            (batch.acquires.iter()).map(|op| (&self.acquire, &op.key, op.owner, &op.terms));
        let mut pipeline = redis::pipe();
        for (script, key, owner, terms) in releases.chain(renewals).chain(acquires) {
            let lease = terms.lease.as_millis() as u64;
            (pipeline.cmd("EVAL")).arg((script, 1, &**key, owner.to_string(), lease));
        }
        let numbers = self.send(&pipeline).await;
        let numbers = numbers.map_err(|error| StoreError::unavailable(error.to_string()))?;

        let (released, rest) = numbers.split_at(batch.releases.len());
        let (renewed, fences) = rest.split_at(batch.renewals.len());
        let mut replies = Replies::default();
        for &deleted in released {
            replies.releases.push(Ok(match deleted {
                0 => Released::Absent,
                _ => Released::Freed,
            }));
        }
        for (renewal, &extended) in batch.renewals.iter().zip(renewed) {
            let valid_for = renewal.terms.lease;
            replies.renewals.push(Ok(match extended {
                0 => Renewed::Gone,
                _ => Renewed::held(valid_for, None),
            }));
        }
        for (acquire, &fence) in batch.acquires.iter().zip(fences) {
            replies.acquires.push(Ok(match fence {
                0 => Acquired::busy(None, Duration::from_millis(20)),
                _ => Acquired::Granted(Grant::new(fence, acquire.terms.lease)),
            }));
        }
        Ok(replies)
    }

    async fn inspect(&self, _: &str) -> Result<LockInfo, StoreError> {
        only_locks()
    }

    async fn list(&self, _: &str, _: Option<&str>) -> Result<Page, StoreError> {
        only_locks()
    }

    async fn force_unlock(&self, _: &str, _: &ForceUnlock) -> Result<Forced, StoreError> {
        only_locks()
    }

    async fn ping(&self) -> Result<(), StoreError> {
        only_locks()
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        only_locks()
    }
}

fn only_locks<T>() -> Result<T, StoreError> {
    Err(StoreError::unsupported("the recipe only locks"))
}

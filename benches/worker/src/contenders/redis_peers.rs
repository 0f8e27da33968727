//! The Rust locks on Redis, all with `TCP_NODELAY`, which their client crates leave off.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use distributed_lock_core::traits::{DistributedLock, LockHandle, LockProvider};
use distributed_lock_redis::RedisLockProvider;
use fred::prelude::{Builder, ClientLike, RedisConfig};
use protocol::{Connect, Endpoint, Store};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, Cmd, IntoConnectionInfo, Script, TlsCertificates};
use rslock::LockManager;

use super::{Claim, Contender, LEASE, Pool, Retry, Timed};

/// `SET NX PX`, and a delete if the key is still ours: by a script, unless the server has a command for it.
pub struct Recipe {
    connections: Pool<MultiplexedConnection>,
    store: Store,
    release: Script,
    retry: Retry,
}

impl Recipe {
    /// With a replica, `WAIT` goes out together with the `SET`.
    async fn acquire(&self, set: &Cmd, redis: &mut MultiplexedConnection) -> Result<bool> {
        if self.store != Store::Replica {
            return Ok(set.query_async(redis).await?);
        }
        let mut both = redis::pipe();
        both.add_command(set.clone())
            .cmd("WAIT")
            .arg(1)
            .arg(LEASE.as_millis() as u64);
        let (acquired, replicas): (bool, u32) = both.query_async(redis).await?;
        ensure!(replicas > 0, "the replica did not confirm the lock");
        Ok(acquired)
    }
}

impl Contender for Recipe {
    async fn connect(connect: &Connect) -> Result<Self> {
        Ok(Self {
            connections: Pool::open(connect, async || connection(&connect.endpoint).await).await?,
            store: connect.endpoint.store,
            release: Script::new(
                "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0",
            ),
            retry: Retry::of(connect),
        })
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            let mut redis = self.connections.of(claim).clone();
            let (key, token) = (claim.key.to_string(), fastrand::u128(..).to_le_bytes());
            let mut set = redis::cmd("SET");
            set.arg(&key)
                .arg(&token[..])
                .arg("NX")
                .arg("PX")
                .arg(LEASE.as_millis() as u64);
            while !self.acquire(&set, &mut redis).await? {
                self.retry.sleep().await;
            }
            let waited = body.await;
            let released: bool = if self.store == Store::Valkey {
                let mut release = redis::cmd("DELIFEQ");
                release
                    .arg(&key)
                    .arg(&token[..])
                    .query_async(&mut redis)
                    .await?
            } else {
                let mut release = self.release.key(&key);
                release.arg(&token[..]).invoke_async(&mut redis).await?
            };
            ensure!(released, "the lock was lost");
            waited
        }
    }
}

pub struct Rslock(Pool<LockManager>);

impl Contender for Rslock {
    async fn connect(connect: &Connect) -> Result<Self> {
        let open = async || {
            let mut manager = LockManager::from_clients(clients(&connect.endpoint)?);
            // It draws whole milliseconds below the delay, so 1 means no sleep.
            let delay = Duration::from_millis(Retry::of(connect).below_ms.max(1));
            manager.set_retry(u32::MAX, delay);
            Ok(manager)
        };
        Ok(Self(Pool::open(connect, open).await?))
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            let (manager, key) = (self.0.of(claim), claim.key.to_string());
            let lock = manager.lock(key.as_bytes(), LEASE).await?;
            let waited = body.await;
            manager.unlock(&lock).await;
            waited
        }
    }
}

pub struct DistributedLockRedis {
    providers: Pool<RedisLockProvider>,
    retry: Retry,
}

impl Contender for DistributedLockRedis {
    async fn connect(connect: &Connect) -> Result<Self> {
        let url = format!("redis://{}", connect.endpoint.addresses[0]);
        let open = async || {
            let client = Builder::from_config(RedisConfig::from_url(&url)?)
                .with_connection_config(|config| config.tcp.nodelay = Some(true))
                .build()?;
            client.init().await?;
            Ok(RedisLockProvider::builder().client(client).build().await?)
        };
        Ok(Self {
            providers: Pool::open(connect, open).await?,
            retry: Retry::of(connect),
        })
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            let lock = self.providers.of(claim).create_lock(&claim.key.to_string());
            // Its `acquire` does not wait for a key that is held.
            let handle = loop {
                match lock.try_acquire().await? {
                    Some(handle) => break handle,
                    None => self.retry.sleep().await,
                }
            };
            let waited = body.await;
            handle.release().await?;
            waited
        }
    }
}

/// A connection to the first server, with no timer on each request.
pub async fn connection(endpoint: &Endpoint) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(1024);
    let client = &clients(endpoint)?[0];
    Ok(client
        .get_multiplexed_async_connection_with_config(&config)
        .await?)
}

fn clients(endpoint: &Endpoint) -> Result<Vec<Client>> {
    let scheme = if endpoint.ca.is_some() {
        "rediss"
    } else {
        "redis"
    };
    let client = |address| {
        let info = format!("{scheme}://{address}")
            .into_connection_info()?
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let Some(ca) = &endpoint.ca else {
            return Ok(Client::open(info)?);
        };
        let certificates = TlsCertificates {
            client_tls: None,
            root_cert: Some(fs::read(ca)?),
        };
        Ok(Client::build_with_tls(info, certificates)?)
    };
    endpoint.addresses.iter().map(client).collect()
}

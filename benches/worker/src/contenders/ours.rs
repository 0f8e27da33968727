//! dlock with its default settings, as its manual shows it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use dlock::{Client, distributed_lock};
use futures_util::FutureExt;
use protocol::{Connect, Mode};
use tokio::runtime::Handle;

use super::{Claim, Contender, Key, Timed};
use crate::timer::Pauses;

pub struct Attribute {
    client: Client,
    permits: u32,
}

impl Attribute {
    pub fn new(client: Client, permits: u32) -> Self {
        Self { client, permits }
    }

    #[distributed_lock(key = "<key>", client = self.client)]
    pub async fn exclusive(&self, key: Key<'_>, body: impl Timed) -> Result<Duration> {
        body.await
    }

    #[distributed_lock(key = ["<from>", "<to>"], client = self.client)]
    async fn transfer(&self, from: Key<'_>, to: Key<'_>, body: impl Timed) -> Result<Duration> {
        body.await
    }

    #[distributed_lock(key = "<key>", mode = "read", client = self.client)]
    async fn read(&self, key: Key<'_>, body: impl Timed) -> Result<Duration> {
        body.await
    }

    #[distributed_lock(key = "<key>", permits = self.permits, client = self.client)]
    async fn counted(&self, key: Key<'_>, body: impl Timed) -> Result<Duration> {
        body.await
    }
}

struct App {
    locks: Client,
    pauses: Pauses,
}

#[distributed_lock(key = "order:<id>", client = app.locks)]
async fn pay(State(app): State<Arc<App>>, Path(id): Path<u64>) -> Result<StatusCode, StatusCode> {
    let paused = app.pauses.pause().await;
    paused.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(StatusCode::NO_CONTENT)
}

impl Contender for Attribute {
    const AWAITS_RELEASE: bool = false;

    async fn connect(connect: &Connect) -> Result<Self> {
        let client = Client::connect(&connect.endpoint.url).await?;
        Ok(Self::new(client, connect.load.permits))
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            match (claim.mode, claim.second_key) {
                (Mode::Exclusive, None) => self.exclusive(claim.key, body).await,
                (Mode::Exclusive, Some(to)) => self.transfer(claim.key, to, body).await,
                (Mode::Read, _) => self.read(claim.key, body).await,
                (Mode::Semaphore, _) => self.counted(claim.key, body).await,
            }
        }
    }

    fn route(self: Arc<Self>, pauses: Pauses) -> MethodRouter {
        let locks = self.client.clone();
        post(pay).with_state(Arc::new(App { locks, pauses }))
    }

    async fn settle(&self) {
        self.client.close().await;
    }
}

pub struct Guards {
    client: Client,
    permits: u32,
}

impl Contender for Guards {
    const AWAITS_RELEASE: bool = false;

    async fn connect(connect: &Connect) -> Result<Self> {
        let Attribute { client, permits } = Attribute::connect(connect).await?;
        Ok(Self { client, permits })
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            let (client, key) = (&self.client, claim.key.to_string());
            let _guard = match (claim.mode, claim.second_key) {
                (Mode::Exclusive, None) => client.mutex(key).lock().await?,
                (Mode::Exclusive, Some(to)) => {
                    client.mutex_all([key, to.to_string()]).lock().await?
                }
                (Mode::Read, _) => client.rwlock(key).read().await?,
                (Mode::Semaphore, _) => client.semaphore(key, self.permits).acquire().await?,
            };
            body.await
        }
    }

    fn blocking_cycle(&self, _: &Handle, claim: Claim<'_>, body: impl Timed) -> Result<Duration> {
        let _guard = self.client.mutex(claim.key.to_string()).blocking_lock()?;
        body.now_or_never()
            .context("a plain thread's body must not wait")?
    }

    async fn settle(&self) {
        self.client.close().await;
    }
}

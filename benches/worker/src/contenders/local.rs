//! The ceiling for one hot key: a lock that asks no store.

use anyhow::Result;
use protocol::Connect;
use tokio::sync::Mutex;

use super::{Claim, Contender, Timed};

pub struct Local(Mutex<()>);

impl Contender for Local {
    async fn connect(_: &Connect) -> Result<Self> {
        Ok(Self(Mutex::new(())))
    }

    fn cycle(&self, _: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            let _guard = self.0.lock().await;
            body.await
        }
    }
}

//! `zk://`: a queue is the ephemeral sequential children of a container node.
//!
//! That is the layout of Curator's `InterProcessMutex`. Sequence numbers order a queue, and the id of the
//! transaction that made a node is its fence. [`validity`] says why a heartbeat can be trusted,
//! [`reading`] why a server that lags does no harm, [`marker`] how lost data is noticed, and [`fences`] which
//! further numbers a holder may use.

mod dial;
mod error;
mod fences;
mod layout;
mod marker;
mod parents;
mod reading;
mod removing;
mod session;
mod validity;
mod writing;

use std::sync::Arc;
use std::time::Duration;

use self::dial::Dialer;
use self::layout::Layout;
use self::marker::{Shards, ZooMarker};
use self::session::ZooSession;
use super::settings::Settings;
use super::store::{Session, SessionFactory};
use super::{Queues, Result};
use crate::backend::{Backend, Context, StoreUrl, async_trait};
use crate::clock::Moment;

pub(in crate::backend) fn open(mut url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>> {
    let grace = url.take_grace()?;
    let settings = Settings::parse(&mut url, 2181, "zks")?;
    let ensemble = Ensemble {
        grace,
        shards: Shards::default(),
        layout: Arc::new(Layout::new(&url.path, &settings.prefix)?),
        dialer: Dialer::new(settings)?,
    };
    Ok(Queues::backend(ensemble, grace, context))
}

struct Ensemble {
    grace: Duration,
    shards: Shards,
    layout: Arc<Layout>,
    dialer: Dialer,
}

#[async_trait]
impl SessionFactory for Ensemble {
    fn can_pin(&self) -> bool {
        false
    }

    async fn open(&self, length: Duration) -> Result<Box<dyn Session>> {
        let sent = Moment::now();
        let (client, acls) = self.dialer.connect(length).await?;
        let marker = ZooMarker::new(&self.layout, acls, self.grace, &client, &self.shards);
        let session = ZooSession::new(client, self.layout.clone(), acls, marker, sent);
        if !self.grace.is_zero() {
            session.marker.load(&session.client()?).await?;
        }
        Ok(Box::new(session))
    }
}

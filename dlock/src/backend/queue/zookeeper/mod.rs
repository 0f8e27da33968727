//! `zk://`: a queue is the ephemeral sequential children of a container node.
//!
//! That is the layout of Curator's `InterProcessMutex`.

mod dial;
mod error;
mod layout;
mod parents;
mod reading;
mod session;
mod validity;
mod writing;

use std::sync::Arc;
use std::time::Duration;

use self::dial::Dialer;
use self::layout::Layout;
use self::session::ZooSession;
use super::settings::Settings;
use super::store::{Session, Store};
use super::{Queues, Result};
use crate::backend::{Backend, Context, StoreUrl, async_trait};
use crate::clock::Moment;

pub(in crate::backend) fn open(mut url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>> {
    let settings = Settings::parse(&mut url, 2181, "zks")?;
    let ensemble = Ensemble {
        layout: Arc::new(Layout::new(&url.path, &settings.prefix)?),
        dialer: Dialer::new(settings)?,
    };
    Ok(Queues::backend(ensemble, context))
}

struct Ensemble {
    layout: Arc<Layout>,
    dialer: Dialer,
}

#[async_trait]
impl Store for Ensemble {
    fn can_pin(&self) -> bool {
        false
    }

    async fn open(&self, length: Duration) -> Result<Box<dyn Session>> {
        let sent = Moment::now();
        let (client, acls) = self.dialer.connect(length).await?;
        Ok(Box::new(ZooSession::new(
            client,
            self.layout.clone(),
            acls,
            sent,
        )))
    }
}

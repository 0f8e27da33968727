//! `etcd://`: a queue is the leased keys under `NAME/`, in the order of their create revisions.
//!
//! That is the layout of etcd's `concurrency` package and of `etcdctl lock`. A create revision
//! is also the fence, since it is greater than that of every entry before it. [`lease`] says why a renewal
//! can be trusted, [`writing`] why a late request does no harm, and [`marker`] how lost data is noticed.

mod cluster;
mod dial;
mod error;
mod layout;
mod lease;
mod marker;
mod pinning;
mod reading;
mod watches;
mod writing;

use std::sync::Arc;
use std::time::Duration;

use self::cluster::Cluster;
use self::layout::Layout;
use self::lease::Lease;
use super::settings::{Settings, invalid};
use super::store::{Session, SessionFactory};
use super::{Queues, Result};
use crate::backend::{Backend, Context, StoreUrl, async_trait};

pub(in crate::backend) fn open(mut url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>> {
    let grace = url.take_grace()?;
    let settings = Settings::parse(&mut url, 2379, "etcds")?;
    if !url.path.is_empty() {
        return Err(invalid(
            "has a path, which etcd has no use for; write ?prefix= instead",
        ));
    }
    let layout = Layout::new(settings.prefix.clone());
    let cluster = Arc::new(Cluster::new(dial::Dialer::new(settings)?, layout, grace));
    Ok(Queues::backend(Etcd(cluster), grace, context))
}

struct Etcd(Arc<Cluster>);

#[async_trait]
impl SessionFactory for Etcd {
    fn can_pin(&self) -> bool {
        true
    }

    async fn open(&self, length: Duration) -> Result<Box<dyn Session>> {
        Ok(Box::new(Lease::grant(self.0.clone(), length).await?))
    }
}

//! The one place that turns a URL into a backend.

use std::sync::Arc;

use super::{Backend, Context, StoreError, StoreUrl};

/// Builds the backend that `url` names. It checks the URL and does no network I/O.
pub(crate) fn open(url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>, StoreError> {
    // `redis+sentinel`, `rediss+cluster` and the like belong to the family before the plus.
    match url.scheme.split('+').next().unwrap_or_default() {
        "memory" => super::memory::open(url, context),

        #[cfg(feature = "redis")]
        "redis" | "rediss" | "valkey" | "valkeys" | "redlock" | "redlocks" | "unix" => {
            super::redis::open(url, context)
        }
        #[cfg(not(feature = "redis"))]
        "redis" | "rediss" | "valkey" | "valkeys" | "redlock" | "redlocks" | "unix" => {
            Err(feature_off(&url, "redis"))
        }

        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => super::sql::open(url, context, super::sql::Target::postgres),
        #[cfg(not(feature = "postgres"))]
        "postgres" | "postgresql" => Err(feature_off(&url, "postgres")),
        #[cfg(feature = "mysql")]
        "mysql" | "mariadb" => super::sql::open(url, context, super::sql::Target::mysql),
        #[cfg(not(feature = "mysql"))]
        "mysql" | "mariadb" => Err(feature_off(&url, "mysql")),
        #[cfg(feature = "sqlite")]
        "sqlite" => super::sql::open(url, context, super::sql::Target::sqlite),
        #[cfg(not(feature = "sqlite"))]
        "sqlite" => Err(feature_off(&url, "sqlite")),

        #[cfg(feature = "etcd")]
        "etcd" | "etcds" => super::queue::etcd::open(url, context),
        #[cfg(not(feature = "etcd"))]
        "etcd" | "etcds" => Err(feature_off(&url, "etcd")),
        #[cfg(feature = "zookeeper")]
        "zk" | "zks" | "zookeeper" => super::queue::zookeeper::open(url, context),
        #[cfg(not(feature = "zookeeper"))]
        "zk" | "zks" | "zookeeper" => Err(feature_off(&url, "zookeeper")),

        _ => Err(StoreError::config(format!(
            "the URL scheme {:?} is unknown; use redis, rediss, redis+unix, redis+sentinel, \
             redis+cluster, redlock, postgres, mysql, sqlite, etcd, zk or memory",
            url.scheme
        ))),
    }
}

#[allow(dead_code, reason = "unused when every feature is on")]
pub(super) fn feature_off(url: &StoreUrl, feature: &str) -> StoreError {
    StoreError::config(format!(
        "{}:// needs dlock's `{feature}` Cargo feature",
        url.scheme
    ))
}

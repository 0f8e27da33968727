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
            Err(url.needs_feature("redis"))
        }

        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => super::sql::open(url, context, super::sql::Target::postgres),
        #[cfg(not(feature = "postgres"))]
        "postgres" | "postgresql" => Err(url.needs_feature("postgres")),
        #[cfg(feature = "mysql")]
        "mysql" | "mysql2" | "mariadb" => super::sql::open(url, context, super::sql::Target::mysql),
        #[cfg(not(feature = "mysql"))]
        "mysql" | "mysql2" | "mariadb" => Err(url.needs_feature("mysql")),
        #[cfg(feature = "sqlite")]
        "sqlite" => super::sql::open(url, context, super::sql::Target::sqlite),
        #[cfg(not(feature = "sqlite"))]
        "sqlite" => Err(url.needs_feature("sqlite")),

        #[cfg(feature = "etcd")]
        "etcd" | "etcds" => super::queue::etcd::open(url, context),
        #[cfg(not(feature = "etcd"))]
        "etcd" | "etcds" => Err(url.needs_feature("etcd")),
        #[cfg(feature = "zookeeper")]
        "zk" | "zks" | "zookeeper" => super::queue::zookeeper::open(url, context),
        #[cfg(not(feature = "zookeeper"))]
        "zk" | "zks" | "zookeeper" => Err(url.needs_feature("zookeeper")),

        #[cfg(feature = "kubernetes")]
        "kubernetes" | "k8s" => super::kubernetes::open(url, context),
        #[cfg(not(feature = "kubernetes"))]
        "kubernetes" | "k8s" => Err(url.needs_feature("kubernetes-latest")),
        #[cfg(feature = "object-store")]
        "s3" | "gs" | "az" => super::object::open(url, context),
        #[cfg(not(feature = "object-store"))]
        "s3" | "gs" | "az" => Err(url.needs_feature("object-store")),
        #[cfg(feature = "mongodb")]
        "mongodb" => super::mongodb::open(url, context),
        #[cfg(not(feature = "mongodb"))]
        "mongodb" => Err(url.needs_feature("mongodb")),

        _ => Err(StoreError::config(format!(
            "the URL scheme {:?} is unknown; use redis, rediss, redis+unix, redis+sentinel, \
             redis+cluster, redlock, postgres, mysql, sqlite, etcd, zk, kubernetes, s3, gs, \
             az, mongodb or memory",
            url.scheme
        ))),
    }
}

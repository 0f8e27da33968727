//! Starts the servers of a store, each with its default durability.

use std::any::Any;
use std::collections::BTreeMap;
use std::time::Duration;

use harness::process::Server;
use harness::proxy::Direction;
use harness::servers::ensemble::{Ensemble, Setup};
use harness::servers::etcd::Etcd;
use harness::servers::kubernetes::{self, Kubernetes};
use harness::servers::mongodb::MongoDb;
use harness::servers::object::{self, ObjectServer, Service};
use harness::servers::redis::{
    RedisCluster, RedisConfig, RedisServer, RedlockNodes, ReplicatedRedis,
};
use harness::servers::sql::{Engine, SqlServer};
use harness::servers::zookeeper::ZooKeeper;
use protocol::{Endpoint, Store};

use crate::usage;

const STOCK: Setup<'_> = Setup {
    stock: true,
    ..Setup::SINGLE
};

/// Servers that run until this is dropped.
pub struct Deployment {
    pub endpoint: Endpoint,
    pub pids: Vec<u32>,
    servers: Box<dyn Any>,
}

impl Deployment {
    pub fn start(store: Store) -> Self {
        let plain = RedisConfig::default();
        match store {
            Store::Redis
            | Store::EvictingRedis
            | Store::Valkey
            | Store::DistantRedis
            | Store::TlsRedis => Self::single(store),
            Store::Redlock => {
                let redlock = RedlockNodes::start(&plain, 3);
                Self::new(store, redlock.url(), redlock.nodes.iter().map(node)).keep(redlock)
            }
            Store::Replica => {
                let pair = ReplicatedRedis::start(&plain);
                Self::new(store, pair.url(), [&pair.primary, &pair.replica].map(node)).keep(pair)
            }
            Store::Cluster => {
                let cluster = RedisCluster::start(&plain, 0);
                Self::new(store, cluster.url(), cluster.nodes.iter().map(node)).keep(cluster)
            }
            Store::Postgres => Self::sql(store, Engine::Postgres),
            Store::Mariadb => Self::sql(store, Engine::MySql),
            Store::Sqlite => Self::sql(store, Engine::Sqlite),
            Store::Etcd => Self::ensemble::<Etcd>(store),
            Store::Zookeeper => Self::ensemble::<ZooKeeper>(store),
            Store::Kubernetes => Self::kubernetes(),
            Store::Minio => Self::minio(),
            Store::Mongodb => Self::ensemble::<MongoDb>(store),
        }
    }

    pub fn is_alive(&self) -> bool {
        self.pids
            .iter()
            .all(|&pid| usage::resident_bytes(pid).is_ok_and(|bytes| bytes > 0))
    }

    /// The server, if it is one Redis.
    pub fn redis(&self) -> Option<&RedisServer> {
        self.servers.downcast_ref()
    }

    fn single(store: Store) -> Self {
        let config = RedisConfig::default();
        let server = RedisServer::start_with(&match store {
            Store::EvictingRedis => config
                .set("maxmemory 1gb")
                .set("maxmemory-policy volatile-lru"),
            Store::Valkey => config.program("valkey-server"),
            Store::DistantRedis => config.proxied(),
            Store::TlsRedis => config.tls().set("tls-auth-clients no"),
            _ => config,
        });
        let mut deployment = Self::new(store, server.url(), [node(&server)]);
        match store {
            // All in one direction, since each sleep overshoots.
            Store::DistantRedis => server
                .link()
                .delay(Direction::Requests, Duration::from_millis(1)),
            Store::TlsRedis => deployment.endpoint.ca = Some(server.certs().ca.clone()),
            _ => {}
        }
        deployment.keep(server)
    }

    fn sql(store: Store, engine: Engine) -> Self {
        let database = SqlServer::start_durable(engine);
        Self::new(
            store,
            database.url(),
            [(database.port(), database.process())],
        )
        .keep(database)
    }

    fn ensemble<E: Ensemble>(store: Store) -> Self {
        let ensemble = E::start(STOCK);
        let members = ensemble
            .members()
            .iter()
            .map(|member| (member.port, &member.server));
        Self::new(store, ensemble.url(), members).keep(ensemble)
    }

    fn kubernetes() -> Self {
        let cluster = Kubernetes::start(STOCK);
        // As client-go's is, dlock's limit on its own rate is lifted.
        let url = format!("{}&qps=100000", cluster.url());
        let etcd = &cluster.etcd.members()[0];
        let nodes = [(cluster.port, &cluster.server), (etcd.port, &etcd.server)];
        let login = cluster.kubeconfig(kubernetes::USER).display().to_string();
        let deployment = Self::new(Store::Kubernetes, url, nodes);
        deployment.set([("kubeconfig", &login)]).keep(cluster)
    }

    fn minio() -> Self {
        let minio = ObjectServer::start(Service::Minio);
        let endpoint = format!("http://127.0.0.1:{}", minio.port());
        let settings = [
            ("endpoint", endpoint.as_str()),
            ("allow_http", "true"),
            ("bucket", object::BUCKET),
            ("access_key_id", object::USER),
            ("secret_access_key", object::SECRET),
        ];
        let deployment = Self::new(Store::Minio, minio.url(), [(minio.port(), &minio.server)]);
        deployment.set(settings).keep(minio)
    }

    fn new<'a>(
        store: Store,
        url: String,
        nodes: impl IntoIterator<Item = (u16, &'a Server)>,
    ) -> Self {
        let (ports, processes): (Vec<_>, Vec<_>) = nodes.into_iter().unzip();
        Self {
            endpoint: Endpoint {
                store,
                url,
                addresses: ports
                    .iter()
                    .map(|port| format!("127.0.0.1:{port}"))
                    .collect(),
                ca: None,
                settings: BTreeMap::new(),
            },
            pids: processes.into_iter().filter_map(Server::pid).collect(),
            servers: Box::new(()),
        }
    }

    fn set<const N: usize>(mut self, settings: [(&str, &str); N]) -> Self {
        self.endpoint.settings = settings
            .map(|(name, value)| (name.into(), value.into()))
            .into();
        self
    }

    fn keep(self, servers: impl Any) -> Self {
        Self {
            servers: Box::new(servers),
            ..self
        }
    }
}

fn node(server: &RedisServer) -> (u16, &Server) {
    (server.port(), server.process())
}

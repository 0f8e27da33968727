//! What the URL says.

use std::time::Duration;

pub(super) use super::address::Address;
pub(super) use super::login::Login;
use super::names::Names;
use super::tls::Tls;
use crate::backend::login;
use crate::backend::url::invalid;
use crate::backend::{StoreError, StoreUrl};
use crate::limits;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const DEFAULT_MAX_LEASE: Duration = Duration::from_secs(60);

/// Parameters with which redis-rs, redis-py, go-redis and ioredis tune their own connections.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    "protocol", "client_name", "family", "timeout", "socket_timeout", "socket_connect_timeout",
    "socket_keepalive", "retry_on_timeout", "health_check_interval", "max_connections", "decode_responses",
    "encoding", "dial_timeout", "read_timeout", "write_timeout", "pool_size", "pool_timeout",
    "min_idle_conns", "max_idle_conns", "max_retries",
];

/// The settings that all servers of a deployment share.
pub(super) struct Config {
    pub login: Login,
    pub tls: Option<Tls>,
    pub names: Names,
    pub layout: Layout,
    /// How many replicas must confirm a write, if the URL pins it.
    pub replicas: Option<usize>,
    /// Zero turns the marker off.
    pub grace: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    String,
    Redisson,
}

pub(super) enum Topology {
    /// One address, which may turn out to be a node of a cluster.
    Server(Address),
    Sentinel {
        sentinels: Vec<Address>,
        name: String,
        login: Login,
    },
    Cluster(Vec<Address>),
    Redlock {
        servers: Vec<Address>,
        max_lease: Duration,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Server,
    Unix,
    Sentinel,
    Cluster,
    Redlock,
}

pub(super) fn parse(mut url: StoreUrl) -> Result<(Config, Topology), StoreError> {
    let (kind, secure) = parse_scheme(&url.scheme)?;
    let layout = match url.take("layout").map(|text| text.to_ascii_lowercase()) {
        None => Layout::String,
        Some(text) if text == "string" => Layout::String,
        Some(text) if text == "redisson" && kind != Kind::Redlock => Layout::Redisson,
        Some(text) if text == "redisson" => {
            return Err(invalid("cannot have layout=redisson with Redlock"));
        }
        Some(_) => return Err(invalid("parameter `layout` must be string or redisson")),
    };
    let prefix = url.take("prefix").unwrap_or_else(|| match layout {
        Layout::String => "lock:".into(),
        Layout::Redisson => String::new(),
    });
    let grace = url.take_grace()?;
    // Locks are safe under every eviction policy, so whichever value a URL gives this is honoured.
    url.take("eviction");
    let replicas = url.take_parsed::<u16>("replicas", "a number of replicas")?;
    let tls = Tls::from_url(&mut url, secure)?;
    let database = url.take_parsed("db", "a database number")?;
    let (topology, database_in_path) = parse_topology(&mut url, kind)?;
    let account = login::Login::take(&mut url)?;
    url.ignore(IGNORED);
    url.finish()?;

    let database = match (database, database_in_path.as_str()) {
        (database, "") => database.unwrap_or(0),
        (Some(_), _) => return Err(invalid("names a database both in its path and with `db`")),
        (None, text) => {
            (text.parse()).map_err(|_| invalid("has a path that is no database number"))?
        }
    };
    let config = Config {
        login: Login {
            account,
            database,
            for_sentinel: false,
        },
        tls,
        names: Names::new(prefix),
        layout,
        replicas: replicas.map(usize::from),
        grace,
    };
    Ok((config, topology))
}

fn parse_scheme(scheme: &str) -> Result<(Kind, bool), StoreError> {
    let (family, variant) = scheme.split_once('+').unwrap_or((scheme, ""));
    let secure = matches!(family, "rediss" | "valkeys" | "redlocks");
    let is_redis = matches!(family, "redis" | "rediss" | "valkey" | "valkeys");
    let kind = match (family, variant) {
        ("redlock" | "redlocks", "") => Kind::Redlock,
        ("unix", "") | ("redis" | "valkey", "unix") => Kind::Unix,
        (_, "") if is_redis => Kind::Server,
        (_, "sentinel") if is_redis => Kind::Sentinel,
        (_, "cluster") if is_redis => Kind::Cluster,
        _ => {
            return Err(invalid(format!(
                "scheme {scheme:?} is unknown; use redis, redis+unix, redis+sentinel, \
                 redis+cluster or redlock, or for TLS rediss, rediss+sentinel, rediss+cluster or \
                 redlocks"
            )));
        }
    };
    Ok((kind, secure))
}

/// Also returns the part of the path that names a database.
fn parse_topology(url: &mut StoreUrl, kind: Kind) -> Result<(Topology, String), StoreError> {
    if kind == Kind::Unix {
        if !url.hosts.is_empty() || url.path.is_empty() {
            return Err(invalid("must be written redis+unix:///path/to/socket"));
        }
        let socket = Address::Unix(url.path.clone().into());
        return Ok((Topology::Server(socket), String::new()));
    }
    let port = match kind {
        Kind::Sentinel => SENTINEL_PORT,
        _ => REDIS_PORT,
    };
    let mut hosts: Vec<Address> = Vec::new();
    for host in &url.hosts {
        let address = Address::tcp(&host.name, host.port.unwrap_or(port));
        if hosts.contains(&address) {
            return Err(invalid("names one server twice"));
        }
        hosts.push(address);
    }
    if hosts.is_empty() {
        return Err(invalid("names no host, as in redis://127.0.0.1:6379"));
    }
    let mut path = url.path.trim_start_matches('/').to_owned();
    let topology = match kind {
        Kind::Server | Kind::Unix if hosts.len() > 1 => {
            return Err(invalid(
                "names several hosts; use redis+cluster://, redis+sentinel:// or redlock://",
            ));
        }
        Kind::Server | Kind::Unix => Topology::Server(hosts.remove(0)),
        Kind::Cluster => Topology::Cluster(hosts),
        Kind::Redlock => {
            let max_lease = url.take_duration("max_lease")?.unwrap_or(DEFAULT_MAX_LEASE);
            if limits::check_lease(None, max_lease).is_err() {
                return Err(invalid("parameter `max_lease` must be from 100ms to 24h"));
            }
            Topology::Redlock {
                servers: hosts,
                max_lease,
            }
        }
        Kind::Sentinel => {
            let (name, database) = path.split_once('/').unwrap_or((&path, ""));
            if name.is_empty() {
                return Err(invalid(
                    "lacks the primary's name, as in redis+sentinel://host:26379/mymaster",
                ));
            }
            let name = name.to_owned();
            path = database.to_owned();
            Topology::Sentinel {
                sentinels: hosts,
                name,
                login: Login {
                    account: login::Login::new(
                        url.take("sentinel_user"),
                        url.take("sentinel_password"),
                        url.take("sentinel_password_file"),
                    )?,
                    database: 0,
                    for_sentinel: true,
                },
            }
        }
    };
    Ok((topology, path))
}

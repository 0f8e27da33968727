//! Reads a PostgreSQL URL as libpq and sqlx would.

use std::env;
use std::fmt::Write;
use std::net::IpAddr;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::super::route::POOL_PARAMETERS;
use crate::backend::login::Login;
use crate::backend::tls::{Mode, Parameters, Tls};
use crate::backend::url::invalid;
use crate::backend::{StoreError, StoreUrl};

/// None of these is a demand for security. Like sqlx, dlock finds its table without the ones that name a schema.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    // libpq
    "client_encoding", "fallback_application_name", "keepalives", "keepalives_idle", "keepalives_interval",
    "keepalives_count", "tcp_user_timeout", "sslcompression", "sslsni", "sslnegotiation", "sslkeylogfile",
    "ssl_max_protocol_version", "krbsrvname", "gsslib", "gssdelegation", "load_balance_hosts",
    "min_protocol_version", "max_protocol_version",
    // Prisma, Supabase, Vercel and Node
    "pgbouncer", "schema", "supa", "workaround", "uselibpqcompat", "statement_timeout",
    // pgx and JDBC
    "pool_max_conns", "pool_min_conns", "pool_max_conn_lifetime", "pool_max_conn_idle_time",
    "pool_health_check_period", "default_query_exec_mode", "statement_cache_capacity", "search_path",
    "currentschema", "preparethreshold", "applicationname",
];

/// Parameters that can be met only with some values, or with none, and the reason.
#[rustfmt::skip]
const LIMITED: &[(&str, &[&str], &str)] = &[
    ("target_session_attrs", &["any", "read-write", "primary", "prefer-standby"], "only a primary can grant locks"),
    ("replication", &["false", "off", "no", "0"], "a replication connection cannot lock"),
    ("gssencmode", &["disable", "prefer"], "dlock has no GSSAPI"),
    ("sslcertmode", &["allow", "disable"], "dlock cannot tell whether the server asked for a certificate"),
    ("ssl_min_protocol_version", &["tlsv1", "tlsv1.1", "tlsv1.2"], "dlock accepts TLS 1.2"),
    ("sslcrl", &[], "dlock does not check revocation lists"),
    ("sslcrldir", &[], "dlock does not check revocation lists"),
    ("sslpassword", &[], "dlock reads only unencrypted keys"),
    ("sslidentity", &[], "dlock reads only PEM files, as `tls_cert` and `tls_key`"),
    ("requirepeer", &[], "dlock does not check who owns a socket"),
    ("service", &[], "dlock reads no service file"),
    ("passfile", &[], "set PGPASSFILE, or use `password_file`"),
];

/// It has no `Debug`, because the driver's options print their password.
pub struct Settings {
    /// At least one, in the URL's order.
    pub servers: Vec<Server>,
    pub login: Login,
    pub tls: Tls,
    pub binds_channel: bool,
}

pub struct Server {
    pub options: PgConnectOptions,
    /// Where the host is, if that is not to be looked up.
    #[cfg_attr(not(all(unix, feature = "tls")), allow(dead_code))]
    pub address: Option<IpAddr>,
}

impl Settings {
    pub fn parse(url: &mut StoreUrl) -> Result<Self, StoreError> {
        url.ignore(POOL_PARAMETERS);
        url.ignore(IGNORED);
        for (name, possible, reason) in LIMITED {
            if url
                .take_any(&[name])?
                .is_some_and(|value| !possible.contains(&&*value.to_lowercase()))
            {
                return Err(invalid(format!(
                    "has a `{name}` that cannot be met: {reason}"
                )));
            }
        }
        let binds_channel = take_channel_binding(url)?;
        let tls = take_tls(url, binds_channel)?;
        let login = Login::take(url)?;

        // The driver's own parser reads these, along with its variables and the `.pgpass` file.
        let mut shared = url.take_raw(|name| name == "options" || name.starts_with("options["));
        let database = url.take_any(&["dbname"])?;
        append(
            &mut shared,
            "dbname",
            database.as_deref().or(url.path.strip_prefix('/')),
        );
        append(&mut shared, "user", login.user.as_deref());
        let application = url.take_any(&["application_name"])?;
        append(
            &mut shared,
            "application_name",
            application.as_deref().or(Some("dlock")),
        );

        let server = |[host, address, port]: [Option<String>; 3]| {
            let address = address.or_else(|| env::var("PGHOSTADDR").ok());
            let mut query = shared.clone();
            append(&mut query, "host", host.as_deref().or(address.as_deref()));
            append(&mut query, "hostaddr", address.as_deref());
            append(&mut query, "port", port.as_deref());
            let options = format!("postgres:///?{query}").parse();
            let options =
                options.map_err(|_| invalid("has a `port` or a `hostaddr` that is not one"))?;
            Ok(Server {
                options: with_tls(options, &tls, binds_channel)?
                    // PgBouncer refuses a client that sends it.
                    .extra_float_digits(None)
                    .disable_statement_logging(),
                address: address.and_then(|address| address.parse().ok()),
            })
        };
        Ok(Self {
            servers: take_servers(url)?
                .into_iter()
                .map(server)
                .collect::<Result<_, StoreError>>()?,
            login,
            tls,
            binds_channel,
        })
    }
}

fn append(query: &mut String, name: &str, value: Option<&str>) {
    if let Some(value) = value {
        let _ = write!(
            query,
            "&{name}={}",
            utf8_percent_encode(value, NON_ALPHANUMERIC)
        );
    }
}

/// The host, address and port of each server. What is missing is left to the driver.
fn take_servers(url: &mut StoreUrl) -> Result<Vec<[Option<String>; 3]>, StoreError> {
    let hosts = std::mem::take(&mut url.hosts);
    let names = hosts.iter().map(|host| host.name.clone()).collect();
    let ports = hosts
        .iter()
        .map(|host| host.port.map(|port| port.to_string()).unwrap_or_default());
    let mut list = |name, otherwise: Vec<String>| {
        let given = url.take_any(&[name])?;
        Ok::<_, StoreError>(
            given.map_or(otherwise, |text| text.split(',').map(Into::into).collect()),
        )
    };
    let (names, addresses) = (list("host", names)?, list("hostaddr", Vec::new())?);
    let mut ports = list("port", ports.collect())?;
    let count = names.len().max(addresses.len()).max(1);
    if let [port] = &ports[..] {
        ports = vec![port.clone(); count];
    }
    let lists = [names, addresses, ports];
    if lists
        .iter()
        .any(|list| !list.is_empty() && list.len() != count)
    {
        return Err(invalid(
            "must have as many hosts as addresses, and one port or one for each",
        ));
    }
    let server = |index: usize| {
        lists
            .each_ref()
            .map(|list| list.get(index).filter(|part| !part.is_empty()).cloned())
    };
    Ok((0..count).map(server).collect())
}

fn take_channel_binding(url: &mut StoreUrl) -> Result<bool, StoreError> {
    let binding = url.take_any(&["channel_binding", "channelbinding"])?;
    let is_required = match binding
        .or_else(|| env::var("PGCHANNELBINDING").ok())
        .as_deref()
    {
        Some("require") => true,
        None | Some("prefer" | "disable") => false,
        Some(_) => {
            return Err(invalid(
                "parameter `channel_binding` must be require, prefer or disable",
            ));
        }
    };
    // A bound login is always SCRAM. Without one, the driver answers whatever the server asks for.
    let is_met =
        |methods: &str| is_required && methods.split(',').any(|method| method == "scram-sha-256");
    match url.take_any(&["require_auth"])? {
        Some(methods) if !is_met(&methods) => Err(invalid(
            "has a `require_auth` that cannot be met: dlock can insist only on scram-sha-256, \
             and only with channel_binding=require",
        )),
        _ => Ok(is_required),
    }
}

fn take_tls(url: &mut StoreUrl, binds_channel: bool) -> Result<Tls, StoreError> {
    let mut parameters = Parameters::take(url)?;
    let mode = parameters.database_mode();
    let mut mode =
        mode.unwrap_or_else(
            || match PgConnectOptions::new_without_pgpass().get_ssl_mode() {
                PgSslMode::Disable | PgSslMode::Allow => Mode::Disable,
                PgSslMode::Prefer => Mode::Prefer,
                PgSslMode::Require => Mode::Require,
                PgSslMode::VerifyCa => Mode::VerifyCa,
                PgSslMode::VerifyFull => Mode::VerifyFull,
            },
        );
    if binds_channel {
        if mode == Mode::Disable {
            return Err(invalid(
                "has channel_binding=require, which needs TLS, and turns TLS off",
            ));
        }
        mode = mode.max(Mode::Require);
    }
    if mode >= Mode::Require {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        parameters.cert = parameters.cert.or_else(|| variable("PGSSLCERT"));
        parameters.key = parameters.key.or_else(|| variable("PGSSLKEY"));
        match variable("PGSSLROOTCERT").filter(|_| parameters.ca.is_none()) {
            Some(ca) if ca == "system" => mode = Mode::VerifyFull,
            ca => parameters.ca = parameters.ca.or(ca),
        }
    }
    parameters.for_database(mode)
}

pub fn is_socket(options: &PgConnectOptions) -> bool {
    options.get_socket().is_some() || options.get_host().starts_with('/')
}

fn with_tls(
    options: PgConnectOptions,
    tls: &Tls,
    binds_channel: bool,
) -> Result<PgConnectOptions, StoreError> {
    // As in libpq: PostgreSQL has no TLS on a socket.
    if is_socket(&options) {
        return match binds_channel || tls.server_name.is_some() {
            true => Err(invalid(
                "names a Unix socket, which has no TLS to bind a login to or check a name on",
            )),
            false => Ok(options.ssl_mode(PgSslMode::Disable)),
        };
    }
    let mut options = options
        // Even if it is empty, this replaces the driver's own reading of PGSSLROOTCERT.
        .ssl_root_cert_from_pem(tls.ca.clone().unwrap_or_default().into())
        .ssl_mode(match tls.mode {
            Mode::Disable => PgSslMode::Disable,
            Mode::Prefer => PgSslMode::Prefer,
            Mode::Require | Mode::Unverified => PgSslMode::Require,
            Mode::VerifyCa => PgSslMode::VerifyCa,
            Mode::VerifyFull => PgSslMode::VerifyFull,
        });
    if let Some((cert, key)) = &tls.identity {
        options = options
            .ssl_client_cert_from_pem(cert)
            .ssl_client_key_from_pem(key);
    }
    Ok(options)
}

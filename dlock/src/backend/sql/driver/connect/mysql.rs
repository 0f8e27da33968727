//! Connecting to MySQL and MariaDB.

use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{ConnectOptions, MySqlConnection};

use super::route::{self, Connector, POOL_PARAMETERS, Route};
use crate::backend::login::Login;
use crate::backend::race::first_to_connect;
use crate::backend::tls::{Mode, Parameters};
use crate::backend::url::invalid;
use crate::backend::{REQUEST_TIMEOUT, StoreError, StoreUrl};

/// The lock table holds no text in a character set and no dates, and RSA login needs no permission.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    "charset", "collation", "time-zone",
    // Go
    "parsetime", "loc", "readtimeout", "writetimeout", "interpolateparams", "multistatements",
    // JDBC
    "servertimezone", "useunicode", "characterencoding", "autoreconnect", "allowpublickeyretrieval",
];

/// It is not `Debug`, because the driver's options print their password.
pub struct MySql {
    options: MySqlConnectOptions,
    login: Login,
    route: Route,
}

impl MySql {
    pub fn parse(url: &mut StoreUrl) -> Result<Self, StoreError> {
        let parameters = Parameters::take(url)?;
        let mode = parameters.database_mode().unwrap_or(Mode::Prefer);
        let tls = parameters.for_database(mode)?;
        url.ignore(POOL_PARAMETERS);
        url.ignore(IGNORED);
        let mut options = MySqlConnectOptions::new()
            // Vitess refuses a change to `sql_mode`.
            .pipes_as_concat(false)
            .no_engine_substitution(false)
            // Tokens, such as those of RDS, are sent as they are: so only to a verified server.
            .enable_cleartext_plugin(tls.mode == Mode::VerifyFull)
            .disable_statement_logging()
            .ssl_mode(match tls.mode {
                Mode::Disable => MySqlSslMode::Disabled,
                Mode::Prefer => MySqlSslMode::Preferred,
                Mode::Require | Mode::Unverified => MySqlSslMode::Required,
                Mode::VerifyCa => MySqlSslMode::VerifyCa,
                Mode::VerifyFull => MySqlSslMode::VerifyIdentity,
            });
        options = match &std::mem::take(&mut url.hosts)[..] {
            [] => options,
            [host] if host.is_path() => options.socket(&host.name),
            [host] => options.host(&host.name).port(host.port.unwrap_or(3306)),
            _ => {
                return Err(invalid(
                    "must name one host: the primary, or a proxy that follows it",
                ));
            }
        };
        url.advertise("socket");
        if let Some(socket) = url.take_any(&["socket", "unix_socket", "socketpath"])? {
            options = options.socket(socket);
        }
        if let Some(database) = url.path.strip_prefix('/') {
            options = options.database(database);
        }
        if let Some(ca) = &tls.ca {
            options = options.ssl_ca_from_pem(ca.clone().into());
        }
        if let Some((cert, key)) = &tls.identity {
            options = options
                .ssl_client_cert_from_pem(cert)
                .ssl_client_key_from_pem(key);
        }
        if let Some(name) = &tls.server_name {
            options = options.tls_sni_servername(name);
        }
        Ok(Self {
            options,
            login: Login::take(url)?,
            route: Route::new(&tls, false)?,
        })
    }

    pub async fn connect(&self) -> sqlx::Result<MySqlConnection> {
        let secret = route::secret(&self.login).await?;
        let mut options = self.options.clone();
        if let Some(user) = &secret.user {
            options = options.username(user);
        }
        if let Some(password) = &secret.password {
            options = options.password(password);
        }
        let (options, password) = (&options, secret.password.as_deref().unwrap_or_default());
        let connect = |_| {
            let tunneled = move |connector| tunneled(connector, options, password);
            self.route
                .open(options.get_socket().is_none(), options.connect(), tunneled)
        };
        let connected = first_to_connect(1, 0, REQUEST_TIMEOUT, connect).await;
        connected.map_err(route::most_telling)
    }
}

#[cfg(all(unix, feature = "tls"))]
async fn tunneled(
    connector: &Connector,
    options: &MySqlConnectOptions,
    password: &str,
) -> sqlx::Result<MySqlConnection> {
    use super::tunnel::{Tunnel, mysql::handshake};

    let tunnel = Tunnel::bind("mysql")?;
    let local = options
        .clone()
        .socket(tunnel.path())
        .ssl_mode(MySqlSslMode::Disabled);
    let (host, port) = (options.get_host(), options.get_port());
    let handshake = |driver| handshake(driver, connector, host, port, password);
    tunnel.carry(local.connect(), handshake).await
}

#[cfg(not(all(unix, feature = "tls")))]
async fn tunneled(
    connector: &Connector,
    _: &MySqlConnectOptions,
    _: &str,
) -> sqlx::Result<MySqlConnection> {
    match *connector {}
}

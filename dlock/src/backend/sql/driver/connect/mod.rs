//! Opens connections to PostgreSQL and MySQL: reads their URLs, logs in, and finds the primary.
//!
//! sqlx does the TLS handshake itself where it can. It has no way to trust a self-signed certificate, to
//! bind a login to its channel, or to check another name on PostgreSQL. For those, it talks to a tunnel.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod route;
#[cfg(all(unix, feature = "tls"))]
mod tunnel;

#[cfg(feature = "mysql")]
pub use self::mysql::MySql;
#[cfg(feature = "postgres")]
pub use self::postgres::Postgres;

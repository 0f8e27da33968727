//! The TLS parameters of a URL, for every store, in dlock's spelling and in those of other clients.

// Which parts are used depends on the stores that are built.
#![allow(dead_code)]

#[cfg(feature = "tls")]
mod connector;
#[cfg(feature = "tls")]
mod verifier;

use self::Mode::{Disable, Prefer, Require, Unverified, VerifyCa, VerifyFull};
#[cfg(feature = "tls")]
pub(crate) use self::connector::Connector;
use super::url::invalid;
use super::{StoreError, StoreUrl};

/// What a URL demands, from the weakest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Disable,
    /// TLS, unverified, if the server offers it.
    Prefer,
    /// TLS, with the store's usual verification. Parsing turns it into one of the next three.
    Require,
    Unverified,
    /// The certificate must come from a trusted authority, whatever name it is for.
    VerifyCa,
    VerifyFull,
}

type Values = &'static [(&'static str, Mode)];

const VERIFY: Values = &[("full", VerifyFull), ("ca", VerifyCa), ("none", Unverified)];
const SSL_MODE: Values = &[
    ("disable", Disable),
    ("disabled", Disable),
    ("allow", Prefer),
    ("prefer", Prefer),
    ("preferred", Prefer),
    ("require", Require),
    ("required", Require),
    ("no-verify", Unverified),
    ("verify-ca", VerifyCa),
    ("verify-full", VerifyFull),
    ("verify-identity", VerifyFull),
];
#[rustfmt::skip]
const MODE_PARAMETERS: &[(&str, Values)] = &[
    // libpq, MySQL's clients and sqlx
    ("sslmode", SSL_MODE),
    ("ssl-mode", SSL_MODE),
    ("ssl_mode", SSL_MODE),
    ("requiressl", &[("1", Require), ("true", Require), ("0", Prefer), ("false", Prefer)]),
    // JDBC and Node
    ("ssl", &[
        ("true", Require), ("1", Require), ("false", Disable), ("0", Disable),
        (r#"{"rejectunauthorized":true}"#, VerifyFull), (r#"{"rejectunauthorized":false}"#, Unverified),
    ]),
    ("usessl", &[("true", Require), ("false", Disable)]),
    ("verifyservercertificate", &[("true", VerifyCa), ("false", Prefer)]),
    // Prisma
    ("sslaccept", &[("strict", VerifyFull), ("accept-invalid-certs", Unverified)]),
    // Go's MySQL driver
    ("tls", &[("true", VerifyFull), ("skip-verify", Unverified), ("preferred", Prefer), ("false", Disable)]),
    // go-redis and redis-py
    ("skip_verify", &[("true", Unverified), ("false", VerifyFull)]),
    ("ssl_check_hostname", &[("true", VerifyFull), ("false", Prefer)]),
    ("ssl_cert_reqs", &[
        ("required", VerifyFull), ("cert-required", VerifyFull), ("optional", VerifyFull),
        ("none", Unverified), ("cert-none", Unverified),
    ]),
];

/// dlock's own spelling comes first.
const CA: &[&str] = &[
    "tls_ca",
    "sslrootcert",
    "ssl-root-cert",
    "ssl-ca",
    "sslca",
    "ssl_ca",
    "ssl_ca_certs",
];
const CERT: &[&str] = &[
    "tls_cert",
    "sslcert",
    "ssl-cert",
    "ssl_cert",
    "ssl_certfile",
];
const KEY: &[&str] = &["tls_key", "sslkey", "ssl-key", "ssl_key", "ssl_keyfile"];
const SERVER_NAME: &[&str] = &["tls_server_name", "tls-sni-servername"];

/// It has no `Debug`, since it holds a key.
pub(crate) struct Tls {
    pub mode: Mode,
    /// The authorities to trust, as PEM.
    pub ca: Option<String>,
    /// A client certificate and its key, as PEM.
    pub identity: Option<(String, String)>,
    /// The name that the certificate must be for, instead of the host's.
    pub server_name: Option<String>,
}

/// What the URL says, before any file is read.
pub(crate) struct Parameters {
    pub mode: Option<Mode>,
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
    pub server_name: Option<String>,
    /// Whether one of the last four has dlock's own spelling.
    is_ours: bool,
}

impl Parameters {
    pub fn take(url: &mut StoreUrl) -> Result<Self, StoreError> {
        let mut is_ours = false;
        let mut take = |names: &[&'static str]| {
            url.advertise(names[0]);
            is_ours |= url.has(names[0]);
            url.take_any(names)
        };
        let (mut ca, cert, key, server_name) =
            (take(CA)?, take(CERT)?, take(KEY)?, take(SERVER_NAME)?);

        let mut modes = Vec::new();
        url.advertise("tls_verify");
        for &(name, values) in [("tls_verify", VERIFY)].iter().chain(MODE_PARAMETERS) {
            if let Some(text) = url.take_any(&[name])? {
                modes.push(parse_mode(name, values, &text)?);
            }
        }
        // As in libpq.
        if ca.take_if(|ca| ca == "system").is_some() {
            modes.push(VerifyFull);
        }
        let mode = modes.iter().copied().max();
        if modes.contains(&Disable) && mode >= Some(Require) {
            return Err(invalid(
                "has one parameter that turns TLS off and one that demands it",
            ));
        }
        Ok(Self {
            mode: if modes.contains(&Disable) {
                Some(Disable)
            } else {
                mode
            },
            ca,
            cert,
            key,
            server_name,
            is_ours,
        })
    }

    /// For a store whose scheme says whether there is TLS. It verifies unless the URL says not to.
    pub fn for_scheme(
        self,
        is_secure: bool,
        secure_scheme: &str,
    ) -> Result<Option<Tls>, StoreError> {
        match (is_secure, self.mode) {
            (false, mode) if mode > Some(Disable) || self.names_anything() => Err(invalid(
                format!("has TLS parameters, which need {secure_scheme}://"),
            )),
            (false, _) => Ok(None),
            (true, Some(Disable)) => Err(invalid(
                "has a TLS scheme, and a parameter that turns TLS off",
            )),
            (true, Some(mode @ (Unverified | VerifyCa))) => self.read(mode).map(Some),
            (true, _) => self.read(VerifyFull).map(Some),
        }
    }

    /// The mode that a database's own clients would use, or full verification if the URL names a certificate
    /// and no mode. `None` leaves it to the caller.
    pub fn database_mode(&self) -> Option<Mode> {
        self.mode.or(self.names_anything().then_some(VerifyFull))
    }

    pub fn for_database(self, mode: Mode) -> Result<Tls, StoreError> {
        match mode {
            Disable | Prefer if self.is_ours => Err(invalid(
                "has TLS parameters, but its `sslmode` allows a connection without TLS; \
                 remove one or the other",
            )),
            Disable => Ok(Tls {
                mode,
                ca: None,
                identity: None,
                server_name: None,
            }),
            Require if self.server_name.is_some() => self.read(VerifyFull),
            Require if self.ca.is_some() => self.read(VerifyCa),
            Require => self.read(Unverified),
            mode => self.read(mode),
        }
    }

    fn names_anything(&self) -> bool {
        [&self.ca, &self.cert, &self.key, &self.server_name]
            .iter()
            .any(|part| part.is_some())
    }

    fn read(self, mode: Mode) -> Result<Tls, StoreError> {
        if mode >= Require && !cfg!(feature = "tls") {
            return Err(StoreError::config("TLS needs dlock's `tls` Cargo feature"));
        }
        let identity = match (self.cert, self.key) {
            (Some(cert), Some(key)) => {
                Some((read_pem("tls_cert", cert)?, read_pem("tls_key", key)?))
            }
            (None, None) => None,
            _ => return Err(invalid("needs both `tls_cert` and `tls_key`, or neither")),
        };
        Ok(Tls {
            mode,
            ca: self.ca.map(|ca| read_pem("tls_ca", ca)).transpose()?,
            identity,
            server_name: self.server_name,
        })
    }
}

fn parse_mode(name: &str, values: Values, text: &str) -> Result<Mode, StoreError> {
    let text = text.to_ascii_lowercase().replace('_', "-");
    let found = values.iter().find(|(value, _)| *value == text);
    found.map(|&(_, mode)| mode).ok_or_else(|| {
        let values: Vec<_> = values.iter().map(|(value, _)| *value).collect();
        invalid(format!(
            "parameter `{name}` must be one of {}",
            values.join(", ")
        ))
    })
}

/// sqlx lets its variables hold the PEM text itself, in place of a path.
fn read_pem(name: &str, path: String) -> Result<String, StoreError> {
    const START: &str = "-----BEGIN ";
    if path.trim_start().starts_with(START) {
        return Ok(path);
    }
    match std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()) {
        Ok(text) if text.contains(START) => Ok(text),
        Ok(_) => Err(invalid(format!("names a `{name}` that is not a PEM file"))),
        Err(error) => Err(invalid(format!(
            "names a `{name}` that cannot be read: {error}"
        ))),
    }
}

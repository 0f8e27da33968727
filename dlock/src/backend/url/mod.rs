//! Store URLs. They list several hosts, which general URL parsers refuse.

// Which accessors are used depends on the backends that are built.
#![allow(dead_code)]

#[cfg(test)]
mod tests;

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::{DEFAULT_GRACE, StoreError};
use crate::credentials::Provider;

/// `scheme://user:password@host:port,host:port/path?name=value`, percent-decoded.
///
/// A backend takes the parameters that it knows; [`finish`](Self::finish) refuses the rest. No error
/// quotes a host, path or value, since a password that was not escaped can end up in any of them.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct StoreUrl {
    /// In lower case.
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<String>,
    /// Empty for `scheme:///path`, and for SQLite, whose URL is all path.
    pub hosts: Vec<Host>,
    /// With its leading slash, and without a trailing one.
    pub path: String,
    /// Whether a Redis URL ends in `#insecure`.
    pub is_marked_insecure: bool,
    /// The client's credentials callback, which stands in for the password.
    pub credentials: Option<Provider>,
    parameters: Vec<Parameter>,
    /// dlock's own parameters for this store, to be listed when one is misspelt.
    known: Vec<&'static str>,
}

#[derive(Clone, Eq)]
struct Parameter {
    /// In lower case.
    name: String,
    value: String,
    /// `name=value`, with its escapes.
    raw: String,
}

impl PartialEq for Parameter {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.value) == (&other.name, &other.value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Host {
    /// A name in lower case, an address, or the path of a socket. IPv6 addresses have no brackets. Only a
    /// PostgreSQL URL may leave it empty.
    pub name: String,
    pub port: Option<u16>,
}

const MIN_GRACE: Duration = Duration::from_millis(100);
const MAX_GRACE: Duration = Duration::from_secs(3600);

/// The parameters in whose values people leave an @ as it is.
#[rustfmt::skip]
const MAY_HOLD_AT: &[&str] = &[
    "user", "username", "password", "pass", "application_name", "options", "host", "socket", "password_file",
    "tls_ca", "tls_cert", "tls_key", "sslrootcert", "sslcert", "sslkey", "kubeconfig", "context",
];

const ESCAPE_HINT: &str = "in a password, write / ? # % as %2F %3F %23 %25";

impl StoreUrl {
    pub fn parse(text: &str) -> Result<Self, StoreError> {
        let (scheme, rest) = split_scheme(text.trim())?;
        let is_redis = scheme.starts_with("red") || scheme.starts_with("valkey");
        let unmarked = rest.strip_suffix("#insecure").filter(|_| is_redis);
        let rest = unmarked.unwrap_or(rest);
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = match location.find('/') {
            _ if scheme == "sqlite" => ("", location),
            Some(slash) => location.split_at(slash),
            None => (location, ""),
        };
        // Otherwise the start of a password that holds a / or a ? would be taken for the host.
        let has_stray_at = |pair: &str| {
            let (name, _) = pair.split_once('=').unwrap_or_default();
            pair.contains('@') && !MAY_HOLD_AT.contains(&name)
        };
        if !authority.is_empty() && (path.contains('@') || query.split('&').any(has_stray_at)) {
            return Err(invalid(format!(
                "has an @ after its host; write that as %40, and {ESCAPE_HINT}"
            )));
        }
        // The server would take it for part of a name, and quote it in its refusal.
        let after_host = rest[authority.len()..].to_ascii_lowercase();
        if [";password=", ";pwd="]
            .iter()
            .any(|it| after_host.contains(it))
        {
            return Err(invalid(
                "has a ; between its parameters; write ?name=value&name=value",
            ));
        }
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let hosts =
            pieces(hosts, ',').map(|host| Host::parse(host, scheme.starts_with("postgres")));
        Ok(Self {
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: Some(decode(password)?).filter(|password| !password.is_empty()),
            hosts: hosts.collect::<Result<_, _>>()?,
            path: decode(path.trim().trim_end_matches('/'))?,
            parameters: parse_query(query)?,
            is_marked_insecure: unmarked.is_some(),
            credentials: None,
            known: Vec::new(),
            scheme,
        })
    }

    /// Takes the text of one of dlock's own parameters.
    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.advertise(name);
        self.take_any(&[name]).ok()?
    }

    /// Takes a parameter that other clients spell in one or more ways.
    pub fn take_any(&mut self, names: &[&str]) -> Result<Option<String>, StoreError> {
        let mut found = self
            .parameters
            .extract_if(.., |found| names.contains(&&*found.name));
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => Err(invalid(format!(
                "has both `{}` and `{}`, which mean the same",
                first.name, second.name
            ))),
            (only, _) => Ok(only.map(|only| only.value)),
        }
    }

    /// Takes parameters as they were written, as a query for a driver's own parser.
    pub fn take_raw(&mut self, is_wanted: impl Fn(&str) -> bool) -> String {
        let found = self
            .parameters
            .extract_if(.., |found| is_wanted(&found.name));
        let pairs: Vec<_> = found.map(|found| found.raw.replace('#', "%23")).collect();
        pairs.join("&")
    }

    /// Takes the parameters whose names `parse` knows.
    pub fn take_all<K>(&mut self, parse: impl Fn(&str) -> Option<K>) -> Vec<(K, String)> {
        let known = |found: &mut Parameter| parse(&found.name).is_some();
        let found = self.parameters.extract_if(.., known);
        let pairs = found.filter_map(|found| Some((parse(&found.name)?, found.value)));
        pairs.collect()
    }

    /// Drops parameters of other clients that mean nothing for dlock.
    pub fn ignore(&mut self, names: &[&str]) {
        self.parameters
            .retain(|found| !names.contains(&&*found.name));
    }

    pub fn has(&self, name: &str) -> bool {
        self.parameters.iter().any(|found| found.name == name)
    }

    /// Lists `name` among the parameters that this store takes.
    pub fn advertise(&mut self, name: &'static str) {
        self.known.push(name);
    }

    /// Takes a parameter, and parses it in lower case. `expected` says what would be accepted.
    pub fn take_parsed<T: FromStr>(
        &mut self,
        name: &'static str,
        expected: &str,
    ) -> Result<Option<T>, StoreError> {
        self.take(name)
            .map(|value| value.trim().to_ascii_lowercase().parse())
            .transpose()
            .map_err(|_| invalid(format!("parameter `{name}` must be {expected}")))
    }

    pub fn take_duration(&mut self, name: &'static str) -> Result<Option<Duration>, StoreError> {
        let parsed =
            self.take_parsed::<humantime::Duration>(name, "a duration such as 500ms or 1m 30s")?;
        Ok(parsed.map(Into::into))
    }

    /// Takes `grace`. Zero turns the grace period off.
    pub fn take_grace(&mut self) -> Result<Duration, StoreError> {
        let grace = self.take_duration("grace")?.unwrap_or(DEFAULT_GRACE);
        match grace.is_zero() || (MIN_GRACE..=MAX_GRACE).contains(&grace) {
            true => Ok(grace),
            false => Err(invalid("parameter `grace` must be 0s, or from 100ms to 1h")),
        }
    }

    /// The error for a URL that this build of dlock cannot serve.
    pub fn needs_feature(&self, feature: &str) -> StoreError {
        let scheme = &self.scheme;
        StoreError::config(format!(
            "{scheme}:// needs dlock's `{feature}` Cargo feature"
        ))
    }

    /// Refuses any parameter that was not taken.
    pub fn finish(&self) -> Result<(), StoreError> {
        match self.parameters.first() {
            None if self.hosts.iter().any(Host::is_path) => Err(invalid(format!(
                "has a path for a host, which {}:// cannot have",
                self.scheme
            ))),
            None => Ok(()),
            Some(Parameter { name, .. }) => Err(invalid(format!(
                "has the unknown parameter {name:?}; {}:// takes: {}",
                self.scheme,
                self.known.join(", ")
            ))),
        }
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreUrl")
            .field("scheme", &self.scheme)
            .finish_non_exhaustive()
    }
}

impl Host {
    fn parse(text: &str, may_be_empty: bool) -> Result<Self, StoreError> {
        let (name, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((address, "")) => (address, None),
            Some((address, rest)) => (address, Some(rest.strip_prefix(':').unwrap_or_default())),
            None => text
                .split_once(':')
                .map_or((text, None), |(name, port)| (name, Some(port))),
        };
        let port = port.filter(|port| !may_be_empty || !port.is_empty());
        let port = port.map(|port| port.trim().parse()).transpose();
        let port = port.map_err(|_| {
            invalid(format!(
                "has a port that is not a number up to 65535; {ESCAPE_HINT}"
            ))
        })?;
        let mut host = Self {
            name: name.trim().to_ascii_lowercase(),
            port,
        };
        if host.name.starts_with("%2f") {
            host.name = decode(name.trim())?;
        } else if (host.name.is_empty() && !may_be_empty)
            || host
                .name
                .contains(|c: char| c.is_whitespace() || c.is_control())
        {
            return Err(invalid("has a host name that is empty or holds a space"));
        }
        Ok(host)
    }

    pub fn is_path(&self) -> bool {
        self.name.starts_with('/')
    }

    /// `name:port`, with brackets around an IPv6 address.
    pub fn address(&self, default_port: u16) -> String {
        let port = self.port.unwrap_or(default_port);
        if self.name.contains(':') {
            format!("[{}]:{port}", self.name)
        } else {
            format!("{}:{port}", self.name)
        }
    }
}

fn split_scheme(text: &str) -> Result<(String, &str), StoreError> {
    let is_scheme = |scheme: &str| {
        !scheme.is_empty()
            && scheme
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '+')
    };
    let split = text.split_once(':').filter(|(scheme, _)| is_scheme(scheme));
    split
        .and_then(|(scheme, rest)| {
            let scheme = scheme.to_ascii_lowercase();
            // sqlx users write `sqlite:locks.db` as often as `sqlite://locks.db`.
            let rest = rest
                .strip_prefix("//")
                .or((scheme == "sqlite").then_some(rest))?;
            Some((scheme, rest))
        })
        .ok_or_else(|| invalid("must start with a scheme, as in redis://127.0.0.1:6379, and with no jdbc: before it"))
}

fn parse_query(query: &str) -> Result<Vec<Parameter>, StoreError> {
    let mut parameters: Vec<Parameter> = Vec::new();
    for pair in pieces(query, '&') {
        let (name, value) = pair
            .split_once('=')
            .ok_or_else(|| invalid("has a parameter that is not written name=value"))?;
        let (name, value) = (name.trim(), value.trim());
        let parameter = Parameter {
            name: decode(name)?.to_ascii_lowercase(),
            value: decode(value)?,
            raw: format!("{}={value}", name.to_ascii_lowercase()),
        };
        // sqlx joins PostgreSQL's `options`.
        let name = &parameter.name;
        if name != "options" && parameters.iter().any(|earlier| earlier.name == *name) {
            return Err(invalid(format!("repeats the parameter {name:?}")));
        }
        parameters.push(parameter);
    }
    Ok(parameters)
}

fn pieces(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator)
        .map(str::trim)
        .filter(|piece| !piece.is_empty())
}

fn decode(text: &str) -> Result<String, StoreError> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(invalid(format!(
            "has a %-escape that is not UTF-8; {ESCAPE_HINT}"
        ))),
    }
}

pub(crate) fn invalid(problem: impl Display) -> StoreError {
    StoreError::config(format!("the URL {problem}"))
}

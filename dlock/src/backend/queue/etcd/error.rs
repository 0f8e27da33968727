//! What etcd's errors mean for a caller.

use std::error::Error as _;

use etcd_client::Error;

use crate::backend::{StoreError, StoreErrorKind};

/// Words of errors that a repeat cannot mend. etcd's status codes for them differ between versions.
const LASTING: [&str; 9] = [
    "authentication failed",
    "authentication is not enabled",
    "user name is empty",
    "permission denied",
    "database space exceeded",
    "too many operations",
    "request is too large",
    "certificate",
    "received corrupt message",
];

pub(super) fn is_lease_gone(error: &Error) -> bool {
    match error {
        Error::GRpcStatus(status) => status.message().contains("lease not found"),
        Error::LeaseKeepAliveError(message) => message.contains("lease not found"),
        _ => false,
    }
}

/// Turns "no such lease" into `None`, since it is an answer and no fault.
pub(super) fn unless_lease_gone<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if is_lease_gone(&error) => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn translate(error: Error) -> StoreError {
    // The driver's own text hides the cause of a failed connection.
    let (mut words, mut cause) = match &error {
        Error::GRpcStatus(status) => (status.message().to_owned(), status.source()),
        Error::TransportError(error) => (error.to_string(), error.source()),
        other => (other.to_string(), None),
    };
    while let Some(deeper) = cause.and_then(|cause| cause.source()) {
        cause = Some(deeper);
    }
    if let Some(cause) = cause
        .map(ToString::to_string)
        .filter(|cause| !words.contains(cause))
    {
        words = format!("{words}: {cause}");
    }
    let lower = words.to_ascii_lowercase();
    let lasting = LASTING.iter().any(|lasting| lower.contains(lasting))
        || matches!(
            error,
            Error::InvalidArgs(_) | Error::InvalidUri(_) | Error::TransportError(_)
        );
    let kind = match lasting {
        true => StoreErrorKind::Config,
        false => StoreErrorKind::Unavailable,
    };
    StoreError::with_source(kind, format!("etcd: {words}"), error)
}

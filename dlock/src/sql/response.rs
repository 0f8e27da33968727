//! Lets an axum handler return an [`Error`]. A response names no key, table or statement.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::Error;

/// An [`Error::Lock`] answers as a [`crate::Error`] does. Otherwise: 409 if the transaction lost to another
/// one, 404 for a missing row, 503 if the database cannot be reached, and 500 for the rest.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        use sqlx::Error::{Io, PoolClosed, PoolTimedOut};

        let (status, text) = match self {
            Self::Lock(error) => return error.into_response(),
            Self::StaleFence { .. } | Self::StaleSnapshot { .. } | Self::Conflict { .. } => (
                StatusCode::CONFLICT,
                "the resource was changed by another request",
            ),
            Self::MissingRow { .. } => (StatusCode::NOT_FOUND, "the resource does not exist"),
            Self::Database(Io(_) | PoolClosed | PoolTimedOut) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "the service is unavailable",
            ),
            Self::CreateTable { .. } | Self::Database(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "the request failed")
            }
        };
        if status.is_server_error() {
            tracing::error!(error = %self, status = status.as_u16(), "a request failed in its transaction");
        }
        (status, text).into_response()
    }
}

/// The same response, for handlers that return `Result<T, Response>`.
impl From<Error> for Response {
    fn from(error: Error) -> Self {
        error.into_response()
    }
}

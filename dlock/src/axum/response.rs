//! Lets an axum handler return an [`Error`].
//!
//! A response never names the key, the holder or the store. What it leaves out of a server's own failure
//! is logged instead.

use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};

use crate::Error;

fn answer(error: &Error) -> (StatusCode, &'static str) {
    let (status, text) = match error {
        Error::Busy { .. } => (StatusCode::CONFLICT, "the resource is busy"),
        Error::InvalidKey { .. } => (StatusCode::BAD_REQUEST, "the resource's name is invalid"),
        Error::Lost { .. } => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the request was interrupted, and may have taken effect",
        ),
        Error::Unavailable { .. } | Error::Closed { .. } => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the service is unavailable",
        ),
        Error::FingerprintMismatch { .. } => (
            StatusCode::UNPROCESSABLE_ENTITY,
            "the key was used for another request",
        ),
        Error::ResultNotKept { .. } => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "the request took effect, but its result was not kept",
        ),
        Error::Config { .. } | Error::Unsupported { .. } => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "the service is misconfigured",
        ),
    };
    if status.is_server_error() {
        tracing::error!(%error, status = status.as_u16(), "a request failed on its lock");
    }
    (status, text)
}

/// 409 when busy, 400 for a bad key, 503 when lost, unavailable or closed, and 500 for a wrong setting.
impl From<Error> for StatusCode {
    fn from(error: Error) -> Self {
        answer(&error).0
    }
}

/// The status, with a sentence that is safe to show to anyone.
impl From<Error> for (StatusCode, String) {
    fn from(error: Error) -> Self {
        let (status, text) = answer(&error);
        (status, text.into())
    }
}

/// The same response as [`IntoResponse`] gives, for handlers that return `Result<T, Response>`.
impl From<Error> for Response {
    fn from(error: Error) -> Self {
        error.into_response()
    }
}

/// The status and the sentence, as plain text. `Retry-After` says when a busy key will be free, if that
/// is known.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = answer(&self).into_response();
        if let Self::Busy {
            retry_after: Some(time),
            ..
        } = self
        {
            // Rounded up, or a client that obeys it would come too early.
            let seconds = time
                .as_secs()
                .saturating_add((time.subsec_nanos() > 0).into());
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

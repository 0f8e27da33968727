//! The form in which a response is kept.

use axum::http::header::{CONNECTION, SET_COOKIE, TRAILER, TRANSFER_ENCODING};
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::body::{self, Incomplete};

/// In Base64 this takes two thirds of the 256 KiB that a `Once` keeps, which leaves room for the headers.
const MAX_BODY_BYTES: usize = 128 * 1024;

/// A cookie may be a new session, and the others describe the first request's connection.
const NOT_REPLAYED: [HeaderName; 4] = [SET_COOKIE, CONNECTION, TRAILER, TRANSFER_ENCODING];

/// Header values and the body are in Base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredResponse {
    Whole {
        status: u16,
        headers: Vec<(String, String)>,
        body: String,
    },
    /// The body was too large, or broke off. The handler has done its work all the same.
    Incomplete,
}

impl StoredResponse {
    /// Returns the same response, and the copy of it to keep.
    pub async fn copy(response: Response) -> (Response, Self) {
        let (parts, body) = response.into_parts();
        let body = match body::read(body, MAX_BODY_BYTES).await {
            Ok(body) => body,
            Err(Incomplete::TooLarge(body) | Incomplete::Broken(body)) => {
                return (Response::from_parts(parts, body), Self::Incomplete);
            }
        };
        let headers = (parts.headers.iter())
            .filter(|(name, _)| !NOT_REPLAYED.contains(name))
            .map(|(name, value)| (name.to_string(), BASE64_STANDARD.encode(value)));
        let stored = Self::Whole {
            status: parts.status.as_u16(),
            headers: headers.collect(),
            body: BASE64_STANDARD.encode(&body),
        };
        (Response::from_parts(parts, body.into()), stored)
    }

    fn replay(self) -> Option<Response> {
        let Self::Whole {
            status,
            headers,
            body,
        } = self
        else {
            return None;
        };
        let mut response = Response::builder().status(status);
        for (name, value) in headers {
            response = response.header(name, BASE64_STANDARD.decode(value).ok()?);
        }
        let body = BASE64_STANDARD.decode(body).ok()?;
        response
            .header("idempotent-replayed", "true")
            .body(body.into())
            .ok()
    }
}

impl IntoResponse for StoredResponse {
    fn into_response(self) -> Response {
        self.replay().unwrap_or_else(|| {
            let text = "the request has already been carried out, but its response was too large or \
                        too damaged to keep";
            tracing::error!("{text}");
            (StatusCode::INTERNAL_SERVER_ERROR, text).into_response()
        })
    }
}

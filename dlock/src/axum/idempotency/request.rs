//! What identifies a request: its key, its caller and its fingerprint.

use axum::body::{Body, Bytes};
use axum::extract::OriginalUri;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use super::body::{self, Incomplete};

const HEADER: &str = "idempotency-key";
const MAX_KEY_BYTES: usize = 255;

/// Why a request does not reach its handler.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("this request needs an Idempotency-Key header")]
    MissingKey,
    #[error(
        "Idempotency-Key must be given once, as 1 to {MAX_KEY_BYTES} printable ASCII characters, \
         in double quotes if it has a space or a comma"
    )]
    MalformedKey,
    #[error("a request with an Idempotency-Key may have a body of at most {0} bytes")]
    BodyTooLarge(usize),
    #[error("the request's body could not be read")]
    BrokenBody,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::BodyTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            _ => StatusCode::BAD_REQUEST,
        };
        (status, self.to_string()).into_response()
    }
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> Result<Option<Vec<u8>>, Refusal> {
    let mut values = headers.get_all(HEADER).into_iter();
    let Some(value) = values.next() else {
        return Ok(None);
    };
    match parse_key(value.as_bytes()) {
        Some(key) if values.next().is_none() => Ok(Some(key)),
        _ => Err(Refusal::MalformedKey),
    }
}

/// Reads a string of RFC 8941, as the draft asks, or the same without quotes, as most clients send.
fn parse_key(value: &[u8]) -> Option<Vec<u8>> {
    let key = match value.trim_ascii() {
        [b'"', quoted @ .., b'"'] => unescape(quoted)?,
        // A comma or a space could be a proxy's way of joining two headers.
        bare if bare.iter().any(|byte| b"\", \\".contains(byte)) => return None,
        bare => bare.to_vec(),
    };
    let printable = key.iter().all(|byte| (b' '..=b'~').contains(byte));
    (printable && (1..=MAX_KEY_BYTES).contains(&key.len())).then_some(key)
}

fn unescape(quoted: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = quoted.iter().copied();
    let mut text = Vec::new();
    while let Some(byte) = bytes.next() {
        text.push(match byte {
            b'\\' => bytes.next().filter(|escaped| b"\"\\".contains(escaped))?,
            b'"' => return None,
            plain => plain,
        });
    }
    Some(text)
}

pub(super) async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes, Refusal> {
    body::read(body, max_bytes).await.map_err(|why| match why {
        Incomplete::TooLarge(_) => Refusal::BodyTooLarge(max_bytes),
        Incomplete::Broken(_) => Refusal::BrokenBody,
    })
}

/// It is a hash, since keys are listed and logged, and a caller's name may be a secret.
pub(super) fn store_key(caller: &[u8], key: &[u8]) -> String {
    let hash = BASE64_URL_SAFE_NO_PAD.encode(hash(&[caller, key]));
    format!("idempotency:{hash}")
}

pub(super) fn fingerprint(request: &Parts, body: &[u8]) -> [u8; 32] {
    // A nested router sees only the end of the path.
    let original = request.extensions.get::<OriginalUri>();
    let uri = original.map_or(&request.uri, |original| &original.0);
    let content_type = request.headers.get(CONTENT_TYPE);
    hash(&[
        request.method.as_str().as_bytes(),
        uri.path().as_bytes(),
        uri.query().unwrap_or_default().as_bytes(),
        content_type.map_or(&[], HeaderValue::as_bytes),
        body,
    ])
}

/// Each field follows its length, so that no two lists have the same input.
fn hash(fields: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for field in fields {
        hash.update((field.len() as u64).to_be_bytes());
        hash.update(field);
    }
    hash.finalize().into()
}

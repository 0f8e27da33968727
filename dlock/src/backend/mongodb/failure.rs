//! Sorts MongoDB's errors into those that pass and those that a person must mend.

use mongodb::bson::Document;
use mongodb::error::{Error, ErrorKind};

use crate::backend::{StoreError, StoreErrorKind};

pub const UNAUTHORIZED: i32 = 13;

/// Unauthorized, AuthenticationFailed, InvalidNamespace, DocumentValidationFailure,
/// CommandNotSupportedOnView, AtlasError and DatabaseDifferCase.
const CONFIG_CODES: [i32; 7] = [UNAUTHORIZED, 18, 73, 121, 166, 8000, 13297];

pub fn failure(error: Error) -> StoreError {
    let kind = match &*error.kind {
        // The server goes on to quote the command, which may hold a kept value.
        ErrorKind::Command(refusal) if refusal.code == UNAUTHORIZED => {
            let cause = refusal.message.split(" to execute command").next();
            return StoreError::config(format!(
                "MongoDB: {}; the user needs the role `readWrite` there",
                cause.unwrap_or_default()
            ));
        }
        ErrorKind::Command(refusal) => kind(refusal.code),
        ErrorKind::Authentication { .. }
        | ErrorKind::IncompatibleServer { .. }
        | ErrorKind::InvalidArgument { .. }
        | ErrorKind::InvalidTlsConfig { .. } => StoreErrorKind::Config,
        _ => StoreErrorKind::Unavailable,
    };
    StoreError::with_source(kind, format!("MongoDB: {}", error.kind), error)
}

/// The failure in a `writeErrors` entry or a `writeConcernError`.
pub fn write_failure(error: &Document) -> StoreError {
    let cause = error.get_str("errmsg").unwrap_or_default();
    let message = format!("MongoDB did not confirm a write: {cause}");
    match kind(error.get_i32("code").unwrap_or_default()) {
        StoreErrorKind::Config => StoreError::config(message),
        _ => StoreError::unavailable(message),
    }
}

fn kind(code: i32) -> StoreErrorKind {
    match CONFIG_CODES.contains(&code) {
        true => StoreErrorKind::Config,
        false => StoreErrorKind::Unavailable,
    }
}

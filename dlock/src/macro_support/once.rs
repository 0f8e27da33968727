//! What the expansion of `#[distributed_once]` calls.

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::body::Failure;
use crate::{Error, Guard, Once};

/// A return type whose success can be kept.
#[diagnostic::on_unimplemented(
    message = "`#[distributed_once]` cannot keep `{Self}`",
    label = "later callers are given a stored copy of this",
    note = "return `Result<T, E>`, where `T` implements `Serialize` and `DeserializeOwned`"
)]
pub trait KeptResult: Sized {
    /// What is kept.
    type Value: Serialize + DeserializeOwned;

    /// The value, or the whole of a failure.
    fn into_value(self) -> Result<Self::Value, Self>;

    /// A success with this value.
    fn from_value(value: Self::Value) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned, E> KeptResult for Result<T, E> {
    type Value = T;

    fn into_value(self) -> Result<T, Self> {
        self.map_err(Err)
    }

    fn from_value(value: T) -> Self {
        Ok(value)
    }
}

/// Gives `once` the JSON of `request` as its fingerprint.
pub fn with_fingerprint(once: Once, request: &(impl Serialize + ?Sized)) -> Result<Once, Error> {
    let mut json = serde_json::to_value(request).map_err(|why| {
        Error::config(
            None,
            format!("the fingerprint cannot be written as JSON: {why}"),
        )
    })?;
    // Equal maps must give equal fingerprints, in whatever order they list their entries.
    json.sort_all_objects();
    Ok(once.fingerprint(json.to_string()))
}

/// Runs `body` unless it has succeeded before.
pub async fn run_once<R: KeptResult, F: Future<Output = R>>(
    once: Result<Once, Error>,
    body: impl FnOnce(Guard) -> F,
) -> Result<R, Failure<R>> {
    let attempt = |guard| body(guard).map(|result| result.into_value().map_err(Failure::Body));
    once?.run(attempt).await.map(R::from_value)
}

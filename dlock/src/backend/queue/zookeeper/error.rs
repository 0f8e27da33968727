//! What ZooKeeper's errors mean for a caller.

use zookeeper_client::{Error, MultiWriteError, MultiWriteResult, MultiWriter};

use crate::backend::StoreError;
use crate::backend::StoreErrorKind::{Config, Unavailable};
use crate::backend::queue::Result;
use crate::backend::queue::store::bounded;

pub(super) fn translate(error: Error) -> StoreError {
    let (kind, advice) = match error {
        Error::NoAuth | Error::AuthFailed | Error::InvalidAcl => {
            (Config, "; check the user, the password and the nodes' ACLs")
        }
        Error::Unimplemented => (Config, "; dlock needs ZooKeeper 3.6 or later"),
        Error::BadArguments(_) | Error::NoChildrenForEphemerals | Error::QuotaExceeded => {
            (Config, "")
        }
        _ => (Unavailable, ""),
    };
    StoreError::with_source(kind, format!("ZooKeeper: {error}{advice}"), error)
}

pub(super) async fn answer<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T> {
    bounded(async { request.await.map_err(translate) }).await
}

/// Turns "no such node" into `None`.
pub(super) async fn answer_if_present<T>(
    request: impl Future<Output = Result<T, Error>>,
) -> Result<Option<T>> {
    answer(async {
        match request.await {
            Err(Error::NoNode) => Ok(None),
            result => result.map(Some),
        }
    })
    .await
}

/// Commits a transaction. The inner error has the index of the operation that the server refused.
pub(super) async fn commit(
    mut writer: MultiWriter<'_>,
) -> Result<Result<Vec<MultiWriteResult>, (usize, Error)>> {
    answer(async {
        match writer.commit().await {
            Ok(results) => Ok(Ok(results)),
            Err(MultiWriteError::OperationFailed { index, source }) => Ok(Err((index, source))),
            Err(MultiWriteError::RequestFailed { source }) => Err(source),
        }
    })
    .await
}

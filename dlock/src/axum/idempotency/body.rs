//! Reads a body into memory, up to a limit.

use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};

/// A body that was not read to its end. Each variant has a body that yields all that the original would have.
pub(super) enum Incomplete {
    TooLarge(Body),
    Broken(Body),
}

pub(super) async fn read(body: Body, max_bytes: usize) -> Result<Bytes, Incomplete> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let incomplete = match &chunk {
            Ok(chunk) if chunk.len() <= max_bytes - bytes.len() => {
                bytes.extend_from_slice(chunk);
                continue;
            }
            Ok(_) => Incomplete::TooLarge,
            Err(_) => Incomplete::Broken,
        };
        let start = stream::iter([Ok(bytes.into()), chunk]);
        return Err(incomplete(Body::from_stream(start.chain(chunks))));
    }
    Ok(bytes.into())
}

//! What teams write by hand on object storage and on MongoDB.

use std::time::Instant;

use anyhow::{Result, ensure};
use mongodb::Collection;
use mongodb::bson::{DateTime, Document, doc};
use mongodb::error::{ErrorKind, WriteFailure};
use mongodb::options::{ClientOptions, WriteConcern};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use protocol::Connect;

use super::{Claim, Contender, LEASE, Retry, Timed};

const DUPLICATE_KEY: i32 = 11000;

/// Creates an object unless it exists, and deletes it. That is the least that a lock can ask: it has no
/// lease, and does not check whose object it deletes.
pub struct ConditionalPut {
    bucket: AmazonS3,
    retry: Retry,
}

impl Contender for ConditionalPut {
    async fn connect(connect: &Connect) -> Result<Self> {
        let mut bucket = AmazonS3Builder::new();
        for (name, value) in &connect.endpoint.settings {
            bucket = bucket.with_config(name.parse()?, value);
        }
        Ok(Self {
            bucket: bucket.build()?,
            retry: Retry::of(connect),
        })
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            let path = Path::from(format!("recipe/{}", claim.key));
            let owner = fastrand::u128(..).to_string();
            // MinIO hangs up after a failed condition, on a connection that is then used again.
            let is_hang_up = |error: &_| {
                matches!(error, object_store::Error::Generic { .. })
                    && Instant::now() < claim.end + LEASE / 10
            };
            loop {
                let create =
                    self.bucket
                        .put_opts(&path, owner.clone().into(), PutMode::Create.into());
                match create.await {
                    Err(object_store::Error::AlreadyExists { .. }) => {
                        self.retry.sleep_or_give_up(claim).await?;
                    }
                    Err(error) if is_hang_up(&error) => {}
                    created => break drop(created?),
                }
            }
            let waited = body.await;
            while let Err(error) = self.bucket.delete(&path).await {
                ensure!(is_hang_up(&error), error);
            }
            waited
        }
    }
}

/// An upsert that matches only an expired lock, and a delete. A majority confirms both.
pub struct Upsert {
    locks: Collection<Document>,
    retry: Retry,
}

impl Contender for Upsert {
    async fn connect(connect: &Connect) -> Result<Self> {
        let mut options = ClientOptions::parse(&connect.endpoint.url).await?;
        options.write_concern = Some(WriteConcern::majority());
        options.max_pool_size = connect.tuning.connections;
        let client = mongodb::Client::with_options(options)?;
        Ok(Self {
            locks: client.database("recipe").collection("locks"),
            retry: Retry::of(connect),
        })
    }

    fn cycle(&self, claim: Claim<'_>, body: impl Timed) -> impl Timed {
        async move {
            let (key, owner) = (claim.key.to_string(), fastrand::i64(..));
            loop {
                let now = DateTime::now();
                let expired = doc! { "_id": &key, "until": { "$lte": now } };
                let ours = doc! { "$set": { "owner": owner, "until": now.saturating_add_duration(LEASE) } };
                match self.locks.update_one(expired, ours).upsert(true).await {
                    Err(error) if is_taken(&error.kind) => {
                        self.retry.sleep_or_give_up(claim).await?
                    }
                    taken => break drop(taken?),
                }
            }
            let waited = body.await;
            let deleted = self
                .locks
                .delete_one(doc! { "_id": key, "owner": owner })
                .await?;
            ensure!(deleted.deleted_count == 1, "the lock was lost");
            waited
        }
    }
}

fn is_taken(error: &ErrorKind) -> bool {
    matches!(error, ErrorKind::Write(WriteFailure::WriteError(error)) if error.code == DUPLICATE_KEY)
}

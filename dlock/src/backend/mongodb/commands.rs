//! The commands that dlock sends, and the documents that they keep. `docs/reference/records.md` shows one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use mongodb::bson::{Document, RawArrayBuf, RawDocumentBuf, Timestamp, cstr, doc, rawdoc};
use mongodb::error::{Error, ErrorKind};

use super::connection::{PATIENCE, Session};
use super::failure::{UNAUTHORIZED, failure, write_failure};
use super::gather::Replies;
use crate::backend::StoreError;
use crate::backend::record::{Changes, FLOOR_KEY, Record, RecordPage, Version};

const DUPLICATE_KEY: i32 = 11000;
const IMMUTABLE_FIELD: i32 = 66;

const PAGE: i32 = 1000;
const TIME_LIMIT_MS: i64 = PATIENCE.as_millis() as i64;

/// A timestamp has whole seconds, and the members' clocks may be one more apart.
const AGE_MARGIN: Duration = Duration::from_secs(2);

pub struct Write {
    pub key: String,
    pub text: String,
    pub version: String,
    pub has_waiters: bool,
}

pub struct Inserted {
    pub is_applied: bool,
    /// The version of the floor record afterwards.
    pub floor: Option<Version>,
}

pub struct Swapped {
    pub is_applied: bool,
    /// The cluster's time. A single server has none.
    pub at: Option<Timestamp>,
}

pub async fn find(session: Arc<Session>, keys: Vec<String>) -> Replies<Option<Record>> {
    find_with(&session, keys, Document::new()).await
}

pub async fn peek(session: Arc<Session>, keys: Vec<String>) -> Replies<Option<Record>> {
    find_with(&session, keys, doc! { "readConcern": { "level": "local" } }).await
}

async fn find_with(
    session: &Session,
    keys: Vec<String>,
    mut query: Document,
) -> Replies<Option<Record>> {
    query.extend(doc! { "filter": { "_id": { "$in": &keys } }, "batchSize": PAGE });
    let found: HashMap<_, _> = read(session, query).await?.into_iter().collect();
    Ok(keys.iter().map(|key| Ok(found.get(key).cloned())).collect())
}

pub async fn list(
    session: Arc<Session>,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<RecordPage, Error> {
    let range = cursor.map_or_else(|| doc! { "$gte": prefix }, |last| doc! { "$gt": last });
    let query = doc! {
        "filter": { "_id": range },
        "sort": { "_id": 1 },
        "batchSize": PAGE,
        "singleBatch": true,
    };
    let mut records = read(&session, query).await?;
    // A short page need not be the last, since a reply is cut at 16 MiB.
    let next = records.last().map(|(key, _)| key.clone());
    records.retain(|(key, _)| key.starts_with(prefix));
    let next = next.filter(|key| key.starts_with(prefix));
    Ok(RecordPage { records, next })
}

pub async fn insert(session: Arc<Session>, writes: Vec<Write>) -> Replies<Inserted> {
    let documents = writes.iter().map(|write| {
        rawdoc! {
            "_id": write.key.as_str(),
            "text": write.text.as_str(),
            "version": write.version.as_str(),
            // The server fills in an empty timestamp.
            "written": Timestamp { time: 0, increment: 0 },
        }
    });
    let documents = RawArrayBuf::from_iter(documents);
    let command = rawdoc! { "insert": session.collection.as_str(), "documents": documents };
    let reply = write(&session, command).await?;

    let mut concern = doc! { "level": "majority" };
    if let Ok(time) = reply.get_timestamp("operationTime") {
        concern.insert("afterClusterTime", time);
    }
    let query = doc! { "filter": { "_id": FLOOR_KEY }, "readConcern": concern };
    let floor = read(&session, query).await?.pop();
    let floor = floor.map(|(_, record)| record.version);
    Ok(outcomes(
        &reply,
        writes.len(),
        DUPLICATE_KEY,
        |is_applied| {
            let floor = floor.clone();
            Inserted { is_applied, floor }
        },
    ))
}

/// A reply counts the statements that matched, and names only those that failed. So each is an upsert whose
/// insert must fail, by changing the `_id`.
pub async fn update(session: Arc<Session>, swaps: Vec<(Write, Version)>) -> Replies<Swapped> {
    let statements = swaps.iter().map(|(write, expected)| {
        let mut times = rawdoc! { "written": { "$type": "timestamp" } };
        if write.has_waiters {
            times.append(cstr!("contended"), rawdoc! { "$type": "timestamp" });
        }
        rawdoc! {
            "q": { "_id": write.key.as_str(), "version": expected.tag.as_str() },
            "u": {
                "$set": { "text": write.text.as_str(), "version": write.version.as_str() },
                "$currentDate": times,
                "$setOnInsert": { "_id": 0 },
            },
            "upsert": true,
        }
    });
    let statements = RawArrayBuf::from_iter(statements);
    let command = rawdoc! { "update": session.collection.as_str(), "updates": statements };
    let reply = write(&session, command).await?;
    let at = reply.get_timestamp("operationTime").ok();
    Ok(outcomes(
        &reply,
        swaps.len(),
        IMMUTABLE_FIELD,
        |is_applied| Swapped { is_applied, at },
    ))
}

pub async fn delete(session: Arc<Session>, records: Vec<(String, Version)>) -> Replies<()> {
    // No two documents ever have the same version, so the lists need no pairing.
    let keys = RawArrayBuf::from_iter(records.iter().map(|(key, _)| key.as_str()));
    let versions = RawArrayBuf::from_iter(records.iter().map(|(_, it)| it.tag.as_str()));
    let command = rawdoc! {
        "delete": session.collection.as_str(),
        "deletes": [{ "q": { "_id": { "$in": keys }, "version": { "$in": versions } }, "limit": 0 }],
    };
    // What is not deleted is found again by the next sweep.
    write(&session, command).await?;
    Ok(vec![Ok(()); records.len()])
}

/// Reports the writes, from `start` on, to records that have waiters.
pub async fn watch(
    session: &Session,
    start: Timestamp,
    changes: &Changes,
) -> Result<(), StoreError> {
    let collection = session.database.collection::<Document>(&session.collection);
    let filter = doc! { "updateDescription.updatedFields.contended": { "$exists": true } };
    let stream = collection.watch().pipeline([doc! { "$match": filter }]);
    let stream = stream.start_at_operation_time(start).await;
    let mut stream = stream.map_err(|error| match &*error.kind {
        ErrorKind::Command(refusal) if refusal.code == UNAUTHORIZED => {
            StoreError::unsupported("the user may not open a change stream")
        }
        _ => failure(error),
    })?;
    while let Some(event) = stream.try_next().await.map_err(failure)? {
        if let (Some(id), Some(update)) = (event.document_key, event.update_description)
            && let Ok(key) = id.get_str("_id")
        {
            changes.written(key, record(&update.updated_fields));
        }
    }
    Ok(())
}

async fn read(session: &Session, query: Document) -> Result<Vec<(String, Record)>, Error> {
    // Under `majority`, a primary that is new or deposed can leave out acknowledged writes.
    let level = match session.is_replicated() {
        true => "linearizable",
        false => "majority",
    };
    let mut command = doc! {
        "find": &session.collection,
        "projection": { "text": 1, "version": 1, "written": 1, "now": "$$NOW" },
        "readConcern": { "level": level },
        "maxTimeMS": TIME_LIMIT_MS,
    };
    command.extend(query);
    let documents = session.database.run_cursor_command(command).await?;
    let records = documents.map_ok(|document| {
        let key = document.get_str("_id").unwrap_or_default();
        (key.to_owned(), record(&document))
    });
    records.try_collect().await
}

fn record(fields: &Document) -> Record {
    let field = |name| fields.get_str(name).unwrap_or_default();
    let record = Record::new(field("text"), Version::new(field("version")));
    record.with_age(age(fields).unwrap_or_default())
}

fn age(document: &Document) -> Option<Duration> {
    let written = document.get_timestamp("written").ok();
    let written = Duration::from_secs(written.filter(|it| it.time > 0)?.time.into());
    let now = document.get_datetime("now").ok()?.timestamp_millis();
    Duration::from_millis(now.try_into().ok()?).checked_sub(written + AGE_MARGIN)
}

async fn write(session: &Session, mut command: RawDocumentBuf) -> Result<Document, Error> {
    let concern = rawdoc! { "w": "majority", "j": true, "wtimeout": TIME_LIMIT_MS };
    command.append(cstr!("writeConcern"), concern);
    command.append(cstr!("ordered"), false);
    session.database.run_raw_command(command).await
}

/// What came of each of `count` statements, whose conditions fail with the code `refusal`.
fn outcomes<R>(
    reply: &Document,
    count: usize,
    refusal: i32,
    outcome: impl Fn(bool) -> R,
) -> Vec<Result<R, StoreError>> {
    let errors = reply.get_array("writeErrors").into_iter().flatten();
    let errors = errors.filter_map(|error| error.as_document());
    let errors = errors.filter_map(|error| Some((error.get_i32("index").ok()?, error)));
    let errors: HashMap<_, _> = errors.collect();
    // A server that only speaks MongoDB's protocol may treat a failed condition in some other way.
    let applied = reply
        .get_i32("n")
        .ok()
        .and_then(|n| usize::try_from(n).ok());
    let is_sound = applied == count.checked_sub(errors.len()) && !reply.contains_key("upserted");
    let concern = reply.get_document("writeConcernError").ok();
    let result = |index| match (concern, errors.get(&index)) {
        (Some(error), _) => Err(write_failure(error)),
        (None, Some(error)) if error.get_i32("code").ok() == Some(refusal) => Ok(outcome(false)),
        (None, Some(error)) => Err(write_failure(error)),
        (None, None) if is_sound => Ok(outcome(true)),
        (None, None) => Err(StoreError::unavailable(
            "the server did not say which writes it applied, as MongoDB does",
        )),
    };
    (0..).take(count).map(result).collect()
}

//! The commands that dlock sends, and the documents that they keep. `docs/reference/records.md` shows one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join;
use mongodb::bson::{Bson, Document, RawArrayBuf, RawDocumentBuf, Timestamp, cstr, doc, rawdoc};
use mongodb::error::{Error, ErrorKind};

use super::connection::{PATIENCE, Session};
use super::failure::{UNAUTHORIZED, failure, write_failure};
use super::gather::Replies;
use crate::backend::StoreError;
use crate::backend::record::{Changes, FLOOR_KEY, Record, RecordPage, Version};

const DUPLICATE_KEY: i32 = 11000;
const IMMUTABLE_FIELD: i32 = 66;

/// No document has this version.
const NO_VERSION: &str = "none";
/// The most new documents that go in a command of updates.
const MOST_UPSERTED: usize = 8;

const PAGE: i32 = 1000;
const TIME_LIMIT_MS: i64 = PATIENCE.as_millis() as i64;

/// A timestamp has whole seconds, and the members' clocks may be one more apart.
const AGE_MARGIN: Duration = Duration::from_secs(2);

pub struct Write {
    pub key: String,
    pub text: String,
    pub version: String,
    pub has_waiters: bool,
    /// The version that it replaces, or `None` if there must be no document.
    pub expected: Option<Version>,
}

pub struct Written {
    pub is_applied: bool,
    /// The cluster's time. A single server has none.
    pub at: Option<Timestamp>,
    /// For a new document, the version of the floor record afterwards.
    pub floor: Option<Version>,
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
        // A linearizable read waits for the journal's next flush. No grant depends on a listing.
        "readConcern": { "level": "majority" },
    };
    let mut records = read(&session, query).await?;
    // A short page need not be the last, since a reply is cut at 16 MiB.
    let next = records.last().map(|(key, _)| key.clone());
    records.retain(|(key, _)| key.starts_with(prefix));
    let next = next.filter(|key| key.starts_with(prefix));
    Ok(RecordPage { records, next })
}

/// Each command waits for a flush of the journal, so a few writes of both kinds share one. Many new
/// documents are much quicker to insert by themselves.
pub async fn swap(session: Arc<Session>, writes: Vec<Write>) -> Replies<Written> {
    let (new, old): (Vec<_>, Vec<_>) = writes.iter().partition(|write| write.expected.is_none());
    if old.is_empty() {
        return insert(&session, &new).await;
    }
    if new.len() <= MOST_UPSERTED {
        return update(&session, &Vec::from_iter(&writes)).await;
    }
    let (inserted, updated) = try_join(insert(&session, &new), update(&session, &old)).await?;
    let (mut inserted, mut updated) = (inserted.into_iter(), updated.into_iter());
    let reply = |write: &Write| match write.expected {
        None => inserted.next(),
        Some(_) => updated.next(),
    };
    Ok(writes.iter().filter_map(reply).collect())
}

async fn insert(session: &Session, writes: &[&Write]) -> Replies<Written> {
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
    let reply = write(session, command).await?;
    Ok(outcomes(session, &reply, writes).await)
}

/// A reply counts the statements that matched, and names only those that failed. So each is an upsert. That
/// of a new document matches nothing, and that of an old one fails to insert, by changing the `_id`.
async fn update(session: &Session, writes: &[&Write]) -> Replies<Written> {
    let statements = writes.iter().map(|write| {
        let mut times = rawdoc! { "written": { "$type": "timestamp" } };
        if write.has_waiters {
            times.append(cstr!("contended"), rawdoc! { "$type": "timestamp" });
        }
        let mut changes = rawdoc! {
            "$set": { "text": write.text.as_str(), "version": write.version.as_str() },
            "$currentDate": times,
        };
        if write.expected.is_some() {
            changes.append(cstr!("$setOnInsert"), rawdoc! { "_id": 0 });
        }
        let expected = write.expected.as_ref().map_or(NO_VERSION, |it| &it.tag);
        rawdoc! {
            "q": { "_id": write.key.as_str(), "version": expected },
            "u": changes,
            "upsert": true,
        }
    });
    let statements = RawArrayBuf::from_iter(statements);
    let command = rawdoc! { "update": session.collection.as_str(), "updates": statements };
    let reply = write(session, command).await?;
    Ok(outcomes(session, &reply, writes).await)
}

/// The version of the floor record, once the write with this `reply` has been made.
async fn floor_after(session: &Session, reply: &Document) -> Result<Option<Version>, Error> {
    let mut concern = doc! { "level": "majority" };
    if let Ok(time) = reply.get_timestamp("operationTime") {
        concern.insert("afterClusterTime", time);
    }
    let query = doc! { "filter": { "_id": FLOOR_KEY }, "readConcern": concern };
    let floor = read(session, query).await?.pop();
    Ok(floor.map(|(_, record)| record.version))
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

/// What came of each of `writes`, which were the statements of one command.
async fn outcomes(
    session: &Session,
    reply: &Document,
    writes: &[&Write],
) -> Vec<Result<Written, StoreError>> {
    // Only the new documents fail. Their repeats read too, and report a cause that lasts.
    let unread = |error| StoreError::unavailable(failure(error).to_string());
    let floor = match writes.iter().any(|write| write.expected.is_none()) {
        true => floor_after(session, reply).await.map_err(unread),
        false => Ok(None),
    };
    let errors = reply.get_array("writeErrors").into_iter().flatten();
    let errors = errors.filter_map(|error| error.as_document());
    let errors = errors.filter_map(|error| Some((error.get_i32("index").ok()?, error)));
    let errors: HashMap<_, _> = errors.collect();
    // A server that only speaks MongoDB's protocol may treat a failed condition in some other way.
    let applied = reply
        .get_i32("n")
        .ok()
        .and_then(|n| usize::try_from(n).ok());
    let is_new = |upserted: &Bson| {
        let index = upserted.as_document()?.get_i32("index").ok()?;
        Some(writes.get(usize::try_from(index).ok()?)?.expected.is_none())
    };
    let mut upserted = reply.get_array("upserted").into_iter().flatten();
    let is_sound = applied == writes.len().checked_sub(errors.len())
        && upserted.all(|upserted| is_new(upserted) == Some(true));
    let concern = reply.get_document("writeConcernError").ok();
    let at = reply.get_timestamp("operationTime").ok();
    let result = |(index, write): (i32, &&Write)| {
        let refusal = write
            .expected
            .as_ref()
            .map_or(DUPLICATE_KEY, |_| IMMUTABLE_FIELD);
        let is_applied = match (concern, errors.get(&index)) {
            (Some(error), _) => return Err(write_failure(error)),
            (None, Some(error)) if error.get_i32("code").ok() == Some(refusal) => false,
            (None, Some(error)) => return Err(write_failure(error)),
            (None, None) if is_sound => true,
            (None, None) => {
                return Err(StoreError::unavailable(
                    "the server did not say which writes it applied, as MongoDB does",
                ));
            }
        };
        let floor = (write.expected.as_ref()).map_or_else(|| floor.clone(), |_| Ok(None))?;
        Ok(Written {
            is_applied,
            at,
            floor,
        })
    };
    (0..).zip(writes).map(result).collect()
}

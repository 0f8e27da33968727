//! The three requests that dlock makes of a bucket, and what their failures mean.

use std::error::Error;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};
use std::{io, iter};

use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{Attribute, GetOptions, ObjectStore, PutMode, PutOptions, UpdateVersion};

use super::http::{Exchange, Reply};
use crate::backend::record::{Record, Version};
use crate::backend::{StoreError, StoreErrorKind};
use crate::clock::Moment;

/// Both headers have whole seconds, and may be from machines whose clocks are one more apart.
const AGE_MARGIN: Duration = Duration::from_secs(2);

pub trait Service: ObjectStore + PaginatedListStore {}

impl<S: ObjectStore + PaginatedListStore> Service for S {}

pub struct Bucket {
    pub folder: Path,
    service: Box<dyn Service>,
    /// Google's conditions are on an object's generation, and the others' on its ETag.
    has_generations: bool,
    /// The server's time less this process's monotonic time, in microseconds.
    clock_offset: AtomicI64,
}

#[derive(Clone, Copy)]
pub enum Condition<'a> {
    None,
    Missing,
    Unchanged(&'a Version),
}

impl Bucket {
    pub fn new(service: Box<dyn Service>, folder: Path, has_generations: bool) -> Self {
        Self {
            folder,
            service,
            has_generations,
            clock_offset: AtomicI64::new(0),
        }
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Record>, StoreError> {
        let exchange = Exchange::default();
        let options = GetOptions::new().with_extensions(exchange.extensions());
        let result = self.service.get_opts(path, options).await;
        let (object, reply) = match (result, self.reply(&exchange)) {
            (Err(_), Some(reply)) if is_missing_object(reply) => return Ok(None),
            (result, reply) => (result.map_err(|e| failure("read", e, &exchange))?, reply),
        };
        let version = self.version(object.meta.e_tag.clone(), object.meta.version.clone())?;
        let body = object.bytes().await.map_err(|error| unreachable(&error))?;
        let age = reply.and_then(|it| it.date?.duration_since(it.last_modified?).ok());
        let age = age.unwrap_or_default().saturating_sub(AGE_MARGIN);
        let text = String::from_utf8_lossy(&body);
        Ok(Some(Record::new(text, version).with_age(age)))
    }

    /// Gives `None` if the condition failed.
    pub async fn put(
        &self,
        path: &Path,
        condition: Condition<'_>,
        body: String,
    ) -> Result<Option<Version>, StoreError> {
        let exchange = Exchange::default();
        let mut options = PutOptions::from(match condition {
            Condition::None => PutMode::Overwrite,
            Condition::Missing => PutMode::Create,
            Condition::Unchanged(version) => PutMode::Update(UpdateVersion {
                e_tag: Some(version.tag.clone()),
                version: Some(version.tag.clone()),
            }),
        });
        options.extensions = exchange.extensions();
        (options.attributes).insert(Attribute::CacheControl, "no-store".into());
        (options.attributes).insert(Attribute::ContentType, "text/plain".into());
        let result = self.service.put_opts(path, body.into(), options).await;
        match (result, self.reply(&exchange)) {
            (Ok(written), _) => self.version(written.e_tag, written.version).map(Some),
            (Err(_), Some(reply)) if is_failed_condition(reply, condition) => Ok(None),
            (Err(error), _) => Err(failure("write", error, &exchange)),
        }
    }

    /// One page of the folder's objects whose names start with `stem`, and the token of the next.
    pub async fn list(
        &self,
        stem: &str,
        token: Option<&str>,
        size: usize,
    ) -> Result<(Vec<Path>, Option<String>), StoreError> {
        let exchange = Exchange::default();
        let options = PaginatedListOptions {
            delimiter: Some("/".into()),
            max_keys: Some(size),
            page_token: token.map(Into::into),
            extensions: exchange.extensions(),
            ..Default::default()
        };
        let prefix = format!("{}/{stem}", self.folder);
        let page = self.service.list_paginated(Some(&prefix), options).await;
        let page = page.map_err(|error| failure("list", error, &exchange))?;
        let paths = page.result.objects.into_iter().map(|it| it.location);
        Ok((paths.collect(), page.page_token))
    }

    /// A well-formed version that no object has.
    pub fn impossible_version(&self) -> Version {
        Version::new(match self.has_generations {
            true => "1",
            false => "\"0x8D0000000000000\"",
        })
    }

    /// The server's time, to within a second or two.
    pub fn time_in_micros(&self) -> i64 {
        self.clock_offset.load(Relaxed) + micros(Moment::now() - Moment::ZERO)
    }

    fn reply<'a>(&self, exchange: &'a Exchange) -> Option<&'a Reply> {
        let reply = exchange.reply()?;
        if let Some(Ok(time)) = reply.date.map(|date| date.duration_since(UNIX_EPOCH)) {
            let offset = micros(time) - micros(Moment::now() - Moment::ZERO);
            self.clock_offset.store(offset, Relaxed);
        }
        Some(reply)
    }

    fn version(
        &self,
        e_tag: Option<String>,
        generation: Option<String>,
    ) -> Result<Version, StoreError> {
        let tag = if self.has_generations {
            generation
        } else {
            e_tag
        };
        let missing = || StoreError::unsupported("the server does not tell an object's version");
        tag.map(Version::new).ok_or_else(missing)
    }
}

fn micros(span: Duration) -> i64 {
    span.as_micros().try_into().unwrap_or_default()
}

fn is_missing_object(reply: &Reply) -> bool {
    reply.status == 404 && !matches!(&*reply.code, "NoSuchBucket" | "ContainerNotFound")
}

fn is_failed_condition(reply: &Reply, condition: Condition<'_>) -> bool {
    match (reply.status, &*reply.code) {
        (304 | 412, _) | (409, "ConditionalRequestConflict" | "BlobAlreadyExists") => true,
        _ => matches!(condition, Condition::Unchanged(_)) && is_missing_object(reply),
    }
}

/// It quotes no URL and no reply's body, since either can hold a token.
fn failure(verb: &str, error: object_store::Error, exchange: &Exchange) -> StoreError {
    let Some(Reply { status, code, .. }) = exchange.reply() else {
        return match (exchange.was_sent(), &error) {
            (true, _) => unreachable(&error),
            (false, object_store::Error::NotImplemented { .. }) => {
                StoreError::config("conditional writes are turned off; unset AWS_CONDITIONAL_PUT")
            }
            (false, _) => StoreError::unavailable(format!(
                "no credentials for the bucket were found in the environment or fetched: {}",
                causes(&error).last().unwrap_or(&error)
            )),
        };
    };
    let advice = match (status, &**code) {
        (_, "RequestTimeout" | "ExpiredToken") => None,
        (_, "RequestTimeTooSkewed") => Some("set this machine's clock"),
        (301 | 307, _) | (_, "AuthorizationHeaderMalformed") => Some("check the `region`"),
        (401 | 403, _) => Some("check the credentials, and that they may read, write and list"),
        (404, _) => Some("create the bucket, or check its name"),
        (501, _) => Some("it must have conditional writes"),
        (400 | 405, _) => Some("check the `endpoint` and the bucket's settings"),
        _ => None,
    };
    let message = format!("the server answered a {verb} with {status} {code}");
    match advice {
        Some(advice) => StoreError::config(format!("{}; {advice}", message.trim_end())),
        None => StoreError::unavailable(message.trim_end()),
    }
}

fn unreachable(error: &object_store::Error) -> StoreError {
    let refusal = causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>());
    match refusal.cloned() {
        Some(refusal) => {
            let message = format!("TLS failed: {refusal}; check the `endpoint` and `tls_ca`");
            StoreError::with_source(StoreErrorKind::Config, message, refusal)
        }
        None => StoreError::unavailable(format!(
            "the bucket could not be reached: {}",
            causes(error).last().unwrap_or(error)
        )),
    }
}

/// An I/O error leaves the error that it wraps out of its sources.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| {
        let wrapped = error.downcast_ref().and_then(io::Error::get_ref);
        wrapped.map_or_else(|| error.source(), |wrapped| Some(wrapped))
    })
}

//! A bucket in memory, for what no real server here does: break its promises, or speak Google's protocol.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use dlock_tests::servers::object::Service;
use tokio::net::TcpListener;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    IgnoresIfNoneMatch,
    IgnoresIfMatch,
    /// It checks a condition, and writes a little later.
    Races,
    /// Every object seems decades old, as all here do.
    Ancient,
    /// It answers every other write with a 429.
    Throttles,
}

pub struct FakeBucket {
    port: u16,
    quirk: Quirk,
    /// Generations and bodies.
    objects: Mutex<HashMap<String, (usize, String)>>,
    requests: Mutex<Vec<Method>>,
}

impl FakeBucket {
    pub async fn start(quirk: Quirk) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let bucket = Arc::new(Self {
            port: listener.local_addr().unwrap().port(),
            quirk,
            objects: Mutex::default(),
            requests: Mutex::default(),
        });
        let router = Router::new().fallback(serve).with_state(bucket.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        bucket
    }

    pub fn s3_url(&self) -> String {
        Service::Minio.url_at(self.port)
    }

    pub fn gs_url(&self) -> String {
        let port = self.port;
        format!("gs://locks?endpoint=http://127.0.0.1:{port}&bearer_token=test")
    }

    /// The reads and the writes since the last call.
    pub fn take_counts(&self) -> (usize, usize) {
        let requests = std::mem::take(&mut *self.requests.lock().unwrap());
        let reads = requests.iter().filter(|it| **it == Method::GET).count();
        (reads, requests.len() - reads)
    }

    fn allows(&self, headers: &HeaderMap, generation: usize) -> bool {
        headers.iter().all(|(name, value)| match name.as_str() {
            "if-none-match" => generation == 0 || self.quirk == Quirk::IgnoresIfNoneMatch,
            "if-match" => *value == etag(generation) || self.quirk == Quirk::IgnoresIfMatch,
            "x-goog-if-generation-match" => *value == generation.to_string(),
            _ => true,
        })
    }
}

async fn serve(
    State(bucket): State<Arc<FakeBucket>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: String,
) -> Response {
    let count = {
        let mut requests = bucket.requests.lock().unwrap();
        requests.push(method.clone());
        requests.iter().filter(|it| **it == method).count()
    };
    let found = bucket.objects.lock().unwrap().get(uri.path()).cloned();
    if method == Method::GET {
        return found.map_or_else(|| StatusCode::NOT_FOUND.into_response(), reply);
    }
    if bucket.quirk == Quirk::Throttles && count % 2 == 1 {
        return StatusCode::TOO_MANY_REQUESTS.into_response();
    }
    let generation = found.map_or(0, |(generation, _)| generation);
    if !bucket.allows(&headers, generation) {
        return StatusCode::PRECONDITION_FAILED.into_response();
    }
    if bucket.quirk == Quirk::Races {
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    // As at Google, no generation is small.
    let generation = generation.max(1000) + 1;
    (bucket.objects.lock().unwrap()).insert(uri.path().into(), (generation, body));
    reply((generation, String::new()))
}

fn etag(generation: usize) -> String {
    format!("\"{generation}\"")
}

fn reply((generation, body): (usize, String)) -> Response {
    let headers = [
        ("etag", etag(generation)),
        ("x-goog-generation", generation.to_string()),
        ("last-modified", "Sat, 01 Jan 2000 00:00:00 GMT".into()),
    ];
    (headers, body).into_response()
}

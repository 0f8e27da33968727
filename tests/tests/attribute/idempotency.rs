//! The layer that replays responses, on two servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Path, Request};
use axum::http::request::{Builder, Parts};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::AppendHeaders;
use axum::{Router, routing::any};
use dlock::Client;
use dlock::axum::IdempotencyLayer;
use futures_util::stream;
use tokio::sync::{Notify, RwLock};
use tower::ServiceExt;

const MAX_RESPONSE_BYTES: usize = 128 * 1024;

#[derive(Default)]
struct Handler {
    runs: AtomicU32,
    started: Notify,
    /// A test that holds this keeps the handler from ending.
    gate: RwLock<()>,
}

/// It answers `/STATUS` with that status and the request's body.
struct Service {
    handler: Arc<Handler>,
    locks: Client,
    servers: [Router; 2],
}

#[derive(Debug)]
struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Bytes,
}

fn user(request: &Parts) -> Result<Vec<u8>, StatusCode> {
    let user = request
        .headers
        .get("user")
        .ok_or(StatusCode::UNAUTHORIZED)?;
    Ok(user.as_bytes().into())
}

fn post(path: &str) -> Builder {
    as_user("ada", "key", path)
}

fn as_user(user: &str, key: &str, path: &str) -> Builder {
    Request::post(path)
        .header("user", user)
        .header("idempotency-key", key.as_bytes())
}

impl Service {
    async fn start(configure: fn(IdempotencyLayer) -> IdempotencyLayer) -> Self {
        let handler = Arc::new(Handler::default());
        let shared = handler.clone();
        let echo = async move |Path(status): Path<u16>, body: Bytes| {
            let run = shared.runs.fetch_add(1, SeqCst) + 1;
            shared.started.notify_one();
            drop(shared.gate.read().await);
            let headers = AppendHeaders([
                ("run", run.into()),
                ("set-cookie", HeaderValue::from_static("session=secret")),
                ("link", HeaderValue::from_static("first")),
                ("link", HeaderValue::from_bytes(b"\xff").unwrap()),
            ]);
            let chunks: Vec<_> = body
                .chunks(50_000)
                .map(|chunk| Ok::<_, axum::Error>(chunk.to_vec()))
                .collect();
            (
                StatusCode::from_u16(status).unwrap(),
                headers,
                Body::from_stream(stream::iter(chunks)),
            )
        };
        let broken =
            async || Body::from_stream(stream::iter([Ok("half"), Err(axum::Error::new("broken"))]));
        let routes = Router::new()
            .route("/{status}", any(echo))
            .route("/broken", any(broken));

        let url = format!("memory://idempotency-{}", fastrand::u64(..));
        let connect = async || Client::connect(&url).await.unwrap();
        let servers = [connect().await, connect().await].map(|locks| {
            let routes = routes
                .clone()
                .layer(configure(IdempotencyLayer::new(user).client(&locks)));
            routes.clone().nest("/nested", routes)
        });
        Self {
            handler,
            locks: connect().await,
            servers,
        }
    }

    async fn send(&self, server: usize, request: Builder, body: impl Into<Body>) -> Reply {
        let request = request.body(body.into()).unwrap();
        let (parts, body) = self.servers[server]
            .clone()
            .oneshot(request)
            .await
            .unwrap()
            .into_parts();
        Reply {
            status: parts.status.as_u16(),
            headers: parts.headers,
            body: to_bytes(body, usize::MAX)
                .await
                .unwrap_or("unreadable".into()),
        }
    }

    fn runs(&self) -> u32 {
        self.handler.runs.load(SeqCst)
    }
}

#[tokio::test]
async fn a_retry_gets_the_first_response_without_its_cookie() {
    for status in [201, 303, 402] {
        let service = Service::start(|layer| layer).await;
        let path = format!("/{status}");
        let mut first = service.send(0, post(&path), &b"\0\xffbinary"[..]).await;
        let mut retry = service.send(1, post(&path), &b"\0\xffbinary"[..]).await;
        assert_eq!((first.status, &*first.body), (status, &b"\0\xffbinary"[..]));
        assert_eq!((retry.status, &retry.body), (status, &first.body));
        assert!(first.headers.remove("set-cookie").is_some());
        assert_eq!(retry.headers.remove("idempotent-replayed").unwrap(), "true");
        retry.headers.remove("content-length");
        first.headers.remove("content-length");
        assert_eq!(retry.headers, first.headers);
        assert_eq!(service.runs(), 1);
    }
}

#[tokio::test]
async fn a_hang_up_does_not_stop_the_first_attempt_and_a_duplicate_waits_for_it() {
    let service = Service::start(|layer| layer).await;
    let gate = service.handler.gate.write().await;
    tokio::select! {
        reply = service.send(0, post("/200"), "a") => panic!("{reply:?}"),
        () = service.handler.started.notified() => {}
    }
    let open = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        drop(gate);
    };
    let duplicate = |server| service.send(server, post("/200"), "a");
    let (here, there, ()) = tokio::join!(duplicate(0), duplicate(1), open);
    assert_eq!((here.status, there.status, service.runs()), (200, 200, 1));
}

#[tokio::test]
async fn a_duplicate_that_cannot_wait_gets_409() {
    let service = Service::start(|layer| layer.wait(Duration::ZERO)).await;
    let gate = service.handler.gate.write().await;
    let duplicate = async {
        service.handler.started.notified().await;
        let reply = service.send(1, post("/200"), "a").await;
        drop(gate);
        reply
    };
    let (first, duplicate) = tokio::join!(service.send(0, post("/200"), "a"), duplicate);
    assert_eq!(
        (first.status, duplicate.status, service.runs()),
        (200, 409, 1)
    );
}

#[tokio::test]
async fn the_same_key_with_another_request_gets_422() {
    let service = Service::start(|layer| layer).await;
    service.send(0, post("/200"), "a").await;
    for (request, body) in [
        (post("/200"), "b"),
        (post("/201"), "a"),
        (post("/200?a"), ""),
        (post("/200?a"), "a"),
        (post("/nested/200"), "a"),
        (post("/200").method("PATCH"), "a"),
        (post("/200").header("content-type", "text/csv"), "a"),
    ] {
        assert_eq!(service.send(1, request, body).await.status, 422);
    }
    assert_eq!(service.runs(), 1);
}

#[tokio::test]
async fn a_5xx_is_not_kept_and_neither_is_an_expired_response() {
    let service = Service::start(|layer| layer.keep(Duration::from_millis(50))).await;
    for (run, status) in [(1, 503), (2, 408), (3, 200)] {
        let reply = service.send(0, post(&format!("/{status}")), "a").await;
        assert_eq!((reply.status, service.runs()), (status, run));
    }
    tokio::time::sleep(Duration::from_millis(200)).await;
    service.send(0, post("/200"), "a").await;
    assert_eq!(service.runs(), 4);
}

#[tokio::test]
async fn one_caller_never_gets_anothers_response() {
    let service = Service::start(|layer| layer).await;
    for (run, (user, key)) in (1..).zip([("ada", "key"), ("bob", "key"), ("adak", "ey")]) {
        let reply = service.send(0, as_user(user, key, "/200"), "a").await;
        assert_eq!(reply.headers["run"], format!("{run}"));
    }
    let nobody = Request::post("/200").header("idempotency-key", "key");
    assert_eq!(service.send(0, nobody, "a").await.status, 401);
    assert_eq!(service.runs(), 3);
}

#[tokio::test]
async fn the_store_shows_neither_the_caller_nor_the_response() {
    let service = Service::start(|layer| layer).await;
    service
        .send(
            0,
            as_user("private-user", "private-key", "/200"),
            "private-body",
        )
        .await;
    let locks = service.locks.list("").next_page().await.unwrap();
    let shown = format!("{locks:?}");
    assert!(
        shown.contains("idempotency:") && !shown.contains("private"),
        "{shown}"
    );
}

#[tokio::test]
async fn a_key_may_be_quoted_and_a_malformed_one_gets_400() {
    let service = Service::start(|layer| layer).await;
    let status = async |key: &str| {
        service
            .send(0, as_user("ada", key, "/200"), "")
            .await
            .status
    };
    for key in ["a-1", r#""a-1""#, r#""a \"b\", \\""#, &"x".repeat(255)] {
        assert_eq!(status(key).await, 200, "{key}");
    }
    for key in [
        "",
        "\"",
        r#""""#,
        r#""a"#,
        r#""a"b""#,
        r#""a\""#,
        r#""\n""#,
        "a, b",
        "é",
        "\"a\tb\"",
        &"x".repeat(256),
    ] {
        assert_eq!(status(key).await, 400, "{key}");
    }
    let twice = post("/200").header("idempotency-key", "other");
    assert_eq!(service.send(0, twice, "").await.status, 400);
    assert_eq!(service.runs(), 3);
}

#[tokio::test]
async fn a_safe_request_or_one_without_a_key_passes_unless_a_key_is_required() {
    let service = Service::start(|layer| layer).await;
    for _ in 0..2 {
        service.send(0, Request::post("/200"), "").await;
        service.send(0, post("/200").method("GET"), "").await;
    }
    assert_eq!(service.runs(), 4);

    let strict = Service::start(IdempotencyLayer::require_key).await;
    assert_eq!(strict.send(0, Request::post("/200"), "").await.status, 400);
    assert_eq!(strict.send(0, Request::get("/200"), "").await.status, 200);
}

#[tokio::test]
async fn a_request_that_is_too_large_or_breaks_off_does_not_run() {
    let service = Service::start(|layer| layer.max_request_bytes(4)).await;
    assert_eq!(service.send(0, post("/200"), "12345").await.status, 413);
    let broken = Body::from_stream(stream::iter([Ok("12"), Err(axum::Error::new("broken"))]));
    assert_eq!(service.send(0, post("/200"), broken).await.status, 400);
    assert_eq!(service.send(0, post("/200"), "1234").await.status, 200);
    assert_eq!(service.runs(), 1);
}

#[tokio::test]
async fn a_response_that_cannot_be_kept_is_sent_once_and_never_made_again() {
    for (bytes, retry_status) in [
        (MAX_RESPONSE_BYTES, 200),
        (MAX_RESPONSE_BYTES + 1, 500),
        (400_000, 500),
    ] {
        let service = Service::start(|layer| layer).await;
        let body: Vec<u8> = (0..bytes).map(|index| (index % 251) as u8).collect();
        let first = service.send(0, post("/200"), body.clone()).await;
        assert!(first.status == 200 && first.body == body);
        let retry = service.send(1, post("/200"), body).await;
        assert_eq!((retry.status, service.runs()), (retry_status, 1));
    }
    let service = Service::start(|layer| layer).await;
    assert_eq!(
        service.send(0, post("/broken"), "").await.body,
        "unreadable"
    );
    assert_eq!(service.send(0, post("/broken"), "").await.status, 500);
}

#[tokio::test]
async fn without_its_store_a_request_does_not_run() {
    let locks = Client::connect("memory://").await.unwrap();
    locks.close().await;
    let layer = IdempotencyLayer::new(user).client(&locks);
    let app = Router::new().route("/", any(async || "ran")).layer(layer);
    let response = app.oneshot(post("/").body(Body::empty()).unwrap()).await;
    assert_eq!(response.unwrap().status(), 503);
}

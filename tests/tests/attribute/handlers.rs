//! axum handlers, and the responses of the `axum` feature.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use dlock::backend::StoreError;
use dlock::{Client, Error, LossReason, Process, distributed_lock};
use tower::ServiceExt;

use crate::{assert_held, rival};

#[distributed_lock(key = "http:<id>", wait = "0s", client = locks)]
async fn plain(State(locks): State<Client>, Path(id): Path<String>) -> Result<Json<String>, Error> {
    assert_held(&format!("http:{id}")).await;
    Ok(Json(id))
}

#[distributed_lock(key = "http:<id>", wait = "0s")]
async fn status(Path(id): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    assert_held(&format!("http:{id}")).await;
    Ok(id)
}

#[distributed_lock(key = "http:<id>", wait = "0s")]
async fn pair(Path(id): Path<String>) -> axum::response::Result<String, (StatusCode, String)> {
    Ok(id)
}

#[distributed_lock(key = "http:<id>", wait = "0s")]
async fn any(Path(id): Path<String>) -> axum::response::Result<String> {
    Ok(id)
}

#[distributed_lock(key = "http:<id>", wait = "0s", on_error = StatusCode::from)]
async fn opaque(Path(id): Path<String>) -> impl IntoResponse {
    assert_held(&format!("http:{id}")).await;
    (StatusCode::OK, id)
}

async fn read(response: Response) -> (StatusCode, String) {
    let status = response.status();
    let bytes = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (status, String::from_utf8(bytes.into()).unwrap())
}

#[tokio::test]
async fn handlers_answer_for_a_free_a_busy_and_a_bad_key() {
    let rival = rival().await;
    let app = Router::new()
        .route("/plain/{id}", get(plain))
        .route("/status/{id}", get(status))
        .route("/pair/{id}", get(pair))
        .route("/any/{id}", get(any))
        .route("/opaque/{id}", get(opaque))
        .with_state(Client::global().unwrap());
    let _held = rival.mutex("http:busy").lock().await.unwrap();

    for route in ["plain", "status", "pair", "any", "opaque"] {
        let call = async |id: &str| {
            let request = Request::get(format!("/{route}/{id}")).body(Body::empty());
            read(app.clone().oneshot(request.unwrap()).await.unwrap()).await
        };
        let (status, text) = call("free").await;
        assert_eq!((status, text.trim_matches('"')), (StatusCode::OK, "free"));
        assert_eq!(call("busy").await.0, StatusCode::CONFLICT);
        assert_eq!(call(&"x".repeat(2_000)).await.0, StatusCode::BAD_REQUEST);
    }
}

#[tokio::test]
async fn every_error_has_a_status_and_gives_nothing_away() {
    let secret = || String::from("secret");
    let key = || Some(secret());
    let holder = Some(Process {
        host: secret(),
        pid: 1,
    });
    let source = StoreError::unavailable(secret());
    for (error, expected) in [
        (
            Error::Busy {
                key: secret(),
                holder,
                own_task: false,
                retry_after: None,
            },
            409,
        ),
        (
            Error::InvalidKey {
                key: secret(),
                message: secret(),
            },
            400,
        ),
        (
            Error::Lost {
                key: secret(),
                reason: LossReason::Expired,
            },
            503,
        ),
        (Error::Unavailable { key: key(), source }, 503),
        (Error::Closed { key: key() }, 503),
        (
            Error::Config {
                key: key(),
                message: secret(),
                source: None,
            },
            500,
        ),
        (
            Error::Unsupported {
                key: key(),
                message: secret(),
            },
            500,
        ),
    ] {
        let (status, text) = read(error.clone().into_response()).await;
        assert_eq!(status, expected, "{error}");
        assert!(!text.is_empty() && !text.contains("secret"), "{text}");
        assert_eq!(StatusCode::from(error.clone()), status);
        assert_eq!(read(error.clone().into()).await, (status, text.clone()));
        assert_eq!(<(StatusCode, String)>::from(error), (status, text));
    }
}

#[tokio::test]
async fn a_busy_response_says_when_to_retry_if_that_is_known() {
    #[distributed_lock(key = "retry:<id>", wait = "0s", min_hold = "1h")]
    async fn submit(Path(id): Path<u8>) -> Result<(), Error> {
        Ok(())
    }
    let retry_after = async |id| {
        let response = submit(Path(id)).await.into_response();
        assert_eq!(response.status(), StatusCode::CONFLICT);
        let header = response.headers().get("retry-after");
        header.map(|seconds| seconds.to_str().unwrap().parse::<u64>().unwrap())
    };
    let rival = rival().await;
    let kept = rival.mutex("retry:1").min_hold(Duration::from_secs(3_600));
    kept.lock().await.unwrap().unlock().await.unwrap();
    assert!((3_500..=3_601).contains(&retry_after(1).await.unwrap()));

    let _held = rival.mutex("retry:2").lock().await.unwrap();
    assert_eq!(retry_after(2).await, None);
}

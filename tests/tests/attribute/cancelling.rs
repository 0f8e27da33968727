//! What becomes of a body whose caller drops it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Extension, Form, Json, Path, Query, Request, State};
use axum::{Router, routing::get};
use dlock::axum::FinishLayer;
use dlock::{Error, distributed_lock};
use tokio::sync::oneshot::{Receiver, Sender, channel};
use tower::ServiceExt;

use crate::rival;

/// Work that says when it has started, and ends when it is told to.
struct Work {
    started: Sender<()>,
    may_end: Receiver<()>,
    ended: Sender<()>,
}

impl Work {
    async fn run(self) -> Result<(), Error> {
        self.started.send(()).unwrap();
        self.may_end.await.unwrap();
        self.ended.send(()).unwrap();
        Ok(())
    }
}

#[derive(Debug, PartialEq)]
enum Fate {
    Finished,
    Delayed,
    Released,
}

/// Drops a call once its work has started under `key`, and sees what becomes of the work and the key.
async fn cancel<F: Future>(key: &str, call: impl FnOnce(Work) -> F) -> Fate {
    let rival = rival().await.mutex(key);
    let ((started, has_started), (let_end, may_end), (ended, has_ended)) =
        (channel(), channel(), channel());
    tokio::select! {
        _ = call(Work { started, may_end, ended }) => panic!("the call ended"),
        started = has_started => started.unwrap(),
    }
    // The global client's try comes after any release that it has queued.
    let is_free = dlock::Mutex::new(key).try_lock().await.unwrap().is_some();
    if let_end.send(()).is_err() {
        return if is_free {
            Fate::Released
        } else {
            Fate::Delayed
        };
    }
    assert!(!is_free, "the work ran on without its lock");
    has_ended.await.unwrap();
    // Every delay here is an hour, so this also shows that there is none.
    rival.lock().await.unwrap().unlock().await.unwrap();
    Fate::Finished
}

/// Cancels a function with these options and further parameters, and gives its [`Fate`].
macro_rules! fate {
    ([$($options:tt)*] $($parameter:ty = $value:expr),*) => {{
        const KEY: &str = concat!("cancel:", line!());
        #[distributed_lock(key = KEY, lease = "1h", $($options)*)]
        async fn call(work: Work, $(_: $parameter),*) -> Result<(), Error> {
            work.run().await
        }
        cancel(KEY, |work| call(work, $($value),*)).await
    }};
    ($($parameters:tt)*) => { fate!([lock_delay = "1h"] $($parameters)*) };
}

#[tokio::test]
async fn a_function_that_takes_an_extractor_finishes() {
    type Renamed = State<u8>;
    assert_eq!(fate!(Path<u8> = Path(1)), Fate::Finished);
    assert_eq!(fate!(Query<u8> = Query(1)), Fate::Finished);
    assert_eq!(fate!(Json<u8> = Json(1)), Fate::Finished);
    assert_eq!(fate!(Form<u8> = Form(1)), Fate::Finished);
    assert_eq!(fate!(Option<Extension<u8>> = None), Fate::Finished);
    assert_eq!(fate!(Request = Request::default()), Fate::Finished);
    assert_eq!(fate!(Renamed = State(1), &'static str = ""), Fate::Finished);
    assert_eq!(fate!(State<fn(&str)> = State(|_| ())), Fate::Finished);
}

#[tokio::test]
async fn any_other_function_is_dropped_and_its_key_stays_taken() {
    struct Path;
    let borrowed = String::new();
    assert_eq!(fate!(), Fate::Delayed);
    assert_eq!(fate!(String = String::new()), Fate::Delayed);
    assert_eq!(fate!(Path = Path), Fate::Delayed);
    assert_eq!(fate!(State<u8> = State(1), &str = &borrowed), Fate::Delayed);
    assert_eq!(fate!(State<&str> = State(&*borrowed)), Fate::Delayed);
    assert_eq!(
        fate!(State<u8> = State(1), Rc<u8> = Rc::new(1)),
        Fate::Delayed
    );
    assert_eq!(fate!(State<impl Send> = State(&borrowed)), Fate::Delayed);
}

#[tokio::test]
async fn a_generic_function_is_not_asked_to_be_send_or_static() {
    #[distributed_lock(key = "cancel:generic", lease = "1h", lock_delay = "1h")]
    async fn call<T: Send>(State(_state): State<T>, work: Work) -> Result<(), Error> {
        work.run().await
    }
    let borrowed = String::new();
    let fate = cancel("cancel:generic", |work| call(State(&borrowed), work));
    assert_eq!(fate.await, Fate::Delayed);
}

#[tokio::test]
async fn on_cancel_overrides_the_default() {
    assert_eq!(
        fate!([on_cancel = "finish", lock_delay = "1h"]),
        Fate::Finished
    );
    assert_eq!(fate!([on_cancel = "release"]), Fate::Released);
    assert_eq!(
        fate!([on_cancel = "release"] Path<u8> = Path(1)),
        Fate::Released
    );
    assert_eq!(
        fate!([on_cancel = "delay", lock_delay = "1h"] Path<u8> = Path(1)),
        Fate::Delayed
    );
    assert_eq!(fate!([mode = "read"]), Fate::Released);
    assert_eq!(fate!([mode = "read"] Path<u8> = Path(1)), Fate::Finished);
    assert_eq!(
        fate!([mode = "read", on_cancel = "delay", lock_delay = "1h"]),
        Fate::Delayed
    );
    assert_eq!(fate!([lock_delay = Duration::ZERO]), Fate::Released);
}

#[tokio::test]
async fn a_method_that_owns_its_receiver_can_finish() {
    #[async_trait::async_trait]
    trait Worker {
        async fn call(self: Arc<Self>, work: Work) -> Result<(), Error>;
    }
    #[async_trait::async_trait]
    impl Worker for u8 {
        #[distributed_lock(key = "cancel:method:<self>", on_cancel = "finish")]
        async fn call(self: Arc<Self>, work: Work) -> Result<(), Error> {
            work.run().await
        }
    }
    let fate = cancel("cancel:method:1", |work| Worker::call(Arc::new(1), work));
    assert_eq!(fate.await, Fate::Finished);
}

#[tokio::test]
async fn a_handler_that_is_still_waiting_never_starts() {
    #[distributed_lock(key = "cancel:waiting")]
    async fn handler(State(ran): State<Sender<()>>) -> Result<(), Error> {
        ran.send(()).unwrap();
        Ok(())
    }
    let _held = rival().await.mutex("cancel:waiting").lock().await.unwrap();
    let (ran, mut has_run) = channel();
    let waited = tokio::time::timeout(Duration::from_millis(50), handler(State(ran)));
    assert!(waited.await.is_err());
    let dropped = tokio::sync::oneshot::error::TryRecvError::Closed;
    assert_eq!(has_run.try_recv(), Err(dropped));
}

#[tokio::test]
async fn the_layer_lets_a_bare_guard_finish() {
    fn app(key: &'static str, work: Work) -> Router {
        let work = Arc::new(std::sync::Mutex::new(Some(work)));
        let handler = move || async move {
            let work = work.lock().unwrap().take().unwrap();
            let _guard = dlock::Mutex::new(key).lock().await?;
            work.run().await
        };
        Router::new().route("/", get(handler))
    }
    let request = || Request::new(Body::empty());
    let bare = cancel("cancel:bare", |work| {
        app("cancel:bare", work).oneshot(request())
    });
    assert_eq!(bare.await, Fate::Released);
    let layered = cancel("cancel:layer", |work| {
        app("cancel:layer", work)
            .layer(FinishLayer::new())
            .oneshot(request())
    });
    assert_eq!(layered.await, Fate::Finished);
}

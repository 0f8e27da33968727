use std::time::Duration;

use dlock::{Client, Error, Mutex};

use crate::alone;

async fn refusal() -> String {
    let outcome = Mutex::new("key").run(async |_| -> Result<(), Error> { panic!("the body ran") });
    match outcome.await {
        Err(error @ Error::Config { .. }) => error.to_string(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn with_no_configuration_the_error_says_what_to_do_and_init_cures_it() {
    alone(None, async {
        let message = refusal().await;
        assert!(message.contains("dlock::init") && message.contains("DLOCK_URL"));
        dlock::init("memory://").await.unwrap();
        assert!(Mutex::new("key").lock().await.unwrap().is_held());
    });
}

#[test]
fn the_variable_needs_no_call() {
    alone(Some(" Memory://Shop/ "), async {
        let _guard = Mutex::new("key").lock().await.unwrap();
        let other = Client::connect("memory://shop").await.unwrap();
        assert!(other.mutex("key").try_lock().await.unwrap().is_none());
    });
}

#[test]
fn a_bad_variable_is_named() {
    alone(Some("memory://?prefx=a"), async {
        let message = refusal().await;
        assert!(
            message.contains("DLOCK_URL") && message.contains("prefx"),
            "{message}"
        );
    });
}

#[test]
fn a_second_init_must_agree_with_the_first() {
    alone(None, async {
        dlock::init("memory://").await.unwrap();
        let _guard = Mutex::new("key").lock().await.unwrap();
        dlock::init("MEMORY://").await.unwrap();
        assert!(Mutex::new("key").try_lock().await.unwrap().is_none());

        let elsewhere = dlock::init("memory://other").await;
        assert!(matches!(elsewhere, Err(Error::Config { .. })));
        let hasty = Client::builder("memory://").wait(Duration::ZERO);
        let other_defaults = dlock::init_with(hasty.connect().await.unwrap());
        assert!(matches!(other_defaults, Err(Error::Config { .. })));
    });
}

#[test]
fn a_failed_init_leaves_room_for_another() {
    alone(None, async {
        assert!(dlock::init("reddis://127.0.0.1").await.is_err());
        dlock::init("memory://").await.unwrap();
    });
}

#[test]
fn init_replaces_a_global_client_that_was_closed() {
    alone(None, async {
        for url in ["memory://", "memory://", "memory://other"] {
            dlock::init(url).await.unwrap();
            assert!(Mutex::new("key").lock().await.unwrap().is_held());
            Client::global().unwrap().close().await;
            assert!(matches!(
                Mutex::new("key").lock().await,
                Err(Error::Closed { .. })
            ));
        }
    });
}

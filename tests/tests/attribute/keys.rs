//! Which key a template makes.

use std::fmt::Display;
use std::path::Path;

use dlock::{Error, distributed_lock};

use crate::{assert_held, rival};

struct Order {
    r#type: &'static str,
    line: (u8, (u8, u8)),
}

#[tokio::test]
async fn placeholders_reach_fields_indexes_and_getters() {
    #[distributed_lock(key = "reach:<order.type>/<order.line.1.0>/<file.display()>/<type>")]
    async fn work(order: &Order, file: &Path, r#type: impl Display) -> Result<(), Error> {
        assert_held("reach:gift/2/a.txt/é").await;
        Ok(())
    }
    rival().await;
    let order = Order {
        r#type: "gift",
        line: (1, (2, 3)),
    };
    work(&order, Path::new("a.txt"), 'é').await.unwrap();
}

#[tokio::test]
async fn placeholders_reach_into_patterns() {
    #[distributed_lock(key = "pattern:<kind>:<first>:<last>:<count>")]
    async fn work(
        Order { r#type: kind, .. }: Order,
        [first, .., last]: [u8; 4],
        &count: &u8,
    ) -> Result<(), Error> {
        assert_held("pattern:gift:1:4:9").await;
        Ok(())
    }
    rival().await;
    let order = Order {
        r#type: "gift",
        line: (0, (0, 0)),
    };
    work(order, [1, 2, 3, 4], &9).await.unwrap();
}

#[tokio::test]
async fn brackets_and_braces_can_be_literal() {
    #[distributed_lock(key = "{<'tag'>}:{my-app}:{<id>}:<<<id>>>:<text>")]
    async fn work(id: u8, text: &str) -> Result<(), Error> {
        assert_held("{tag}:{my-app}:{7}:<7>:<id>{id}").await;
        Ok(())
    }
    #[distributed_lock(key = "<<constant>>")]
    async fn constant() -> Result<(), Error> {
        assert_held("<constant>").await;
        Ok(())
    }
    rival().await;
    work(7, "<id>{id}").await.unwrap();
    constant().await.unwrap();
}

#[tokio::test]
async fn parameters_may_share_names_with_the_expansion() {
    #[distributed_lock(key = "names:<key><lock><call><value><error><_guard>")]
    async fn work(
        key: u8,
        lock: u8,
        call: u8,
        value: u8,
        error: u8,
        _guard: u8,
    ) -> Result<u8, Error> {
        assert_held("names:123456").await;
        Ok(key + lock + call + value + error + _guard)
    }
    rival().await;
    assert_eq!(work(1, 2, 3, 4, 5, 6).await.unwrap(), 21);
}

#[tokio::test]
async fn a_key_outside_the_limits_runs_no_body() {
    #[distributed_lock(key = "<name>")]
    async fn work(name: &str) -> Result<(), Error> {
        panic!("the body ran")
    }
    rival().await;
    for name in [String::new(), "x".repeat(dlock::MAX_KEY_BYTES + 1)] {
        assert!(matches!(work(&name).await, Err(Error::InvalidKey { .. })));
    }
}

#[tokio::test]
async fn a_key_of_any_allowed_length_is_whole() {
    #[distributed_lock(key = "<head>é<tail>", guard = lock)]
    async fn key(head: &str, tail: u8) -> Result<String, Error> {
        Ok(lock.key().into())
    }
    rival().await;
    for length in (120..136).chain([0, dlock::MAX_KEY_BYTES - 3]) {
        let head = "x".repeat(length);
        assert_eq!(key(&head, 7).await.unwrap(), format!("{head}é7"));
    }
}

#[tokio::test]
async fn values_that_hold_the_separator_can_share_a_key() {
    #[distributed_lock(key = "joined:<a>:<b>", guard = lock)]
    async fn key(a: &str, b: &str) -> Result<String, Error> {
        Ok(lock.key().into())
    }
    rival().await;
    assert_eq!(
        key("x:y", "z").await.unwrap(),
        key("x", "y:z").await.unwrap()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn several_keys_are_all_held_and_never_deadlock() {
    #[distributed_lock(key = ["account:<from>", "account:<to>"], wait = "forever")]
    async fn transfer(from: u8, to: u8) -> Result<(), Error> {
        assert_held(&format!("account:{from}")).await;
        assert_held(&format!("account:{to}")).await;
        Ok(())
    }
    rival().await;
    let pairs = [(1, 2), (2, 1), (1, 1)].repeat(20).into_iter();
    let tasks: Vec<_> = pairs
        .map(|(from, to)| tokio::spawn(transfer(from, to)))
        .collect();
    for task in tasks {
        task.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_key_can_be_any_display_expression() {
    #[distributed_lock(key = format_args!("computed:{:04}", id + 1), guard = lock)]
    async fn formatted(id: u8) -> Result<String, Error> {
        Ok(lock.key().into())
    }
    #[distributed_lock(key = [name, "computed:<name>"], guard = lock)]
    async fn mixed(name: String) -> Result<(usize, String), Error> {
        assert_held(&name).await;
        assert_held(&format!("computed:{name}")).await;
        Ok((lock.fences().count(), name))
    }
    #[distributed_lock(key = text.parse::<u64>()?, guard = lock)]
    async fn parsed(text: &str) -> Result<String, Box<dyn std::error::Error>> {
        Ok(lock.key().into())
    }
    rival().await;
    let task = tokio::spawn(formatted(6));
    assert_eq!(task.await.unwrap().unwrap(), "computed:0007");
    assert_eq!(mixed("<a>".into()).await.unwrap(), (2, "<a>".into()));
    assert_eq!(parsed("0090210").await.unwrap(), "90210");
    assert!(
        parsed("x")
            .await
            .unwrap_err()
            .is::<std::num::ParseIntError>()
    );
}

#[tokio::test]
async fn keys_takes_any_iterator() {
    #[distributed_lock(keys = ids.iter().map(|id| format!("seat:{id}")), wait = "0s", guard = lock)]
    async fn book(ids: Vec<u32>) -> Result<Vec<String>, Error> {
        Ok(lock.fences().map(|(key, _)| key.into()).collect())
    }
    #[distributed_lock(keys = ids, mode = "read")]
    async fn numbers(ids: &[u32]) -> Result<(), Error> {
        assert_held("70707").await;
        Ok(())
    }
    #[distributed_lock(keys = ["row:<id>", "row:all"])]
    async fn templates(id: u32) -> Result<(), Error> {
        assert_held("row:4").await;
        Ok(())
    }
    let _held = rival().await.mutex("seat:3").lock().await.unwrap();
    let task = tokio::spawn(book(vec![2, 1, 2]));
    assert_eq!(task.await.unwrap().unwrap(), ["seat:1", "seat:2"]);
    assert!(book(vec![4, 3]).await.unwrap_err().is_busy());
    assert!(book(Vec::new()).await.unwrap().is_empty());
    let too_many = book((1_000..=2_000).collect()).await;
    assert!(matches!(too_many, Err(Error::InvalidKey { .. })));
    numbers(&[70_707]).await.unwrap();
    templates(4).await.unwrap();
}

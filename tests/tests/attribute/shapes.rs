//! The kinds of function that take the attribute.

use std::fmt::{Debug, Display};
use std::sync::Arc;

use async_trait::async_trait;
use dlock::{Client, Error, distributed_lock};

use crate::{assert_held, rival};

struct Shop {
    name: String,
    sold: u32,
    locks: Client,
}

async fn shop(name: &str) -> Shop {
    Shop {
        name: name.into(),
        sold: 0,
        locks: rival().await,
    }
}

impl Shop {
    #[distributed_lock(key = "shop:<self.name>")]
    async fn name(&self) -> Result<&str, Error> {
        assert_held(&format!("shop:{}", self.name)).await;
        Ok(&self.name)
    }

    #[distributed_lock(key = "shop:<self.name>", client = self.locks)]
    async fn sell(&mut self, mut count: u32) -> Result<&mut Self, Error> {
        count += 1;
        self.sold += count;
        assert_held(&format!("shop:{}", self.name)).await;
        Ok(self)
    }

    #[distributed_lock(key = "shop:<self.name>")]
    async fn renamed(mut self, name: &str) -> Result<Self, Error> {
        assert_held(&format!("shop:{}", self.name)).await;
        self.name = name.into();
        Ok(self)
    }

    #[distributed_lock(key = "shop:<self.name>")]
    async fn sold(self: Arc<Self>) -> Result<u32, Error> {
        assert_held(&format!("shop:{}", self.name)).await;
        Ok(self.sold)
    }
}

#[tokio::test]
async fn methods_with_every_receiver() {
    let mut shop = shop("first").await;
    assert_eq!(shop.name().await.unwrap(), "first");
    assert_eq!(shop.sell(2).await.unwrap().sold, 3);
    let shop = Arc::new(shop.renamed("second").await.unwrap());
    assert_eq!(tokio::spawn(shop.sold()).await.unwrap().unwrap(), 3);
}

#[tokio::test]
async fn generic_functions() {
    #[distributed_lock(key = "generic:<id>")]
    async fn first<'a, K, T, E, const N: usize>(id: &K, items: &'a [T; N]) -> Result<&'a T, E>
    where
        K: Display + ?Sized,
        E: From<Error>,
    {
        assert_held("generic:x").await;
        Ok(&items[0])
    }
    rival().await;
    let task = tokio::spawn(first::<_, _, Error, 2>("x", &[4, 5]));
    assert_eq!(task.await.unwrap().unwrap(), &4);
}

#[tokio::test]
async fn a_boxed_error_leaves_the_future_send() {
    #[distributed_lock(key = "boxed", wait = "0s")]
    async fn parse(text: &str) -> Result<Box<dyn Debug>, Box<dyn std::error::Error>> {
        assert_held("boxed").await;
        if text.is_empty() {
            return Ok(Box::new("nothing"));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }
    let shown = |text| tokio::spawn(async move { format!("{:?}", parse(text).await) });
    let rival = rival().await;
    assert_eq!(shown("7").await.unwrap(), "Ok(7)");
    assert_eq!(shown("").await.unwrap(), r#"Ok("nothing")"#);
    assert!(shown("x").await.unwrap().contains("InvalidDigit"));
    let _held = rival.mutex("boxed").lock().await.unwrap();
    assert!(shown("7").await.unwrap().contains("Busy"));
}

#[tokio::test]
async fn bodies_that_are_not_send() {
    #[distributed_lock(key = "local:<count>")]
    async fn work(count: std::rc::Rc<u8>) -> Result<impl Display, Error> {
        assert_held("local:3").await;
        Ok(count)
    }
    rival().await;
    assert_eq!(work(3.into()).await.unwrap().to_string(), "3");
}

#[tokio::test]
async fn attributes_on_parameters_and_bodies_survive() {
    #[distributed_lock(key = "attributes")]
    async fn work(#[cfg(false)] absent: u8, #[cfg(true)] present: u8) -> Result<u8, Error> {
        #![allow(unused_variables)]
        let unused = 0;
        assert_held("attributes").await;
        Ok(present)
    }
    #[rustfmt::skip]
    #[distributed_lock(key = "attributes")]
    async fn one_line() -> Result<u8, Error> { work(1).await }
    rival().await;
    assert_eq!(one_line().await.unwrap(), 1);
}

#[async_trait]
trait Till: Sync {
    async fn ring(&mut self, sale: (u32, u32), note: &str, unused: u8) -> Result<u32, Error>;

    async fn close(&self, day: u8);

    #[distributed_lock(key = "till:default:<day>")]
    async fn open(&self, day: u8) -> Result<u8, Error> {
        assert_held("till:default:4").await;
        Ok(day)
    }
}

#[async_trait]
impl Till for Shop {
    #[distributed_lock(key = "till:<self.name>:<item>:<note>", client = self.locks, wait = "0s")]
    async fn ring(&mut self, (item, count): (u32, u32), note: &str, _: u8) -> Result<u32, Error> {
        tokio::task::yield_now().await;
        assert_held(&format!("till:{}:{item}:{note}", self.name)).await;
        if count == 0 {
            return Ok(0);
        }
        self.sold += count;
        Ok(self.sold)
    }

    #[distributed_lock(key = "till:close:<day>", on_error = |error| panic!("{}: {error}", self.name))]
    async fn close(&self, day: u8) {
        assert_held("till:close:5").await;
    }
}

#[tokio::test]
async fn async_trait_methods_lock_inside_their_future() {
    let mut till: Box<dyn Till + Send> = Box::new(shop("corner").await);
    assert_eq!(till.ring((7, 2), "cash", 0).await.unwrap(), 2);
    assert_eq!(till.ring((7, 0), "cash", 0).await.unwrap(), 0);
    assert_eq!(till.open(4).await.unwrap(), 4);
    till.close(5).await;

    let _held = rival()
        .await
        .mutex("till:corner:7:cash")
        .lock()
        .await
        .unwrap();
    assert!(till.ring((7, 2), "cash", 0).await.unwrap_err().is_busy());
}

#[tokio::test]
async fn native_trait_methods() {
    trait Count {
        fn count(&self) -> impl Future<Output = Result<u32, Error>> + Send;
    }
    impl Count for Shop {
        #[distributed_lock(key = "native:<self.name>")]
        async fn count(&self) -> Result<u32, Error> {
            assert_held("native:kiosk").await;
            Ok(self.sold)
        }
    }
    assert_eq!(shop("kiosk").await.count().await.unwrap(), 0);
}

#[tokio::test]
async fn functions_written_by_macro_rules() {
    macro_rules! own_parameter {
        ($name:ident, $key:literal, $lease:expr, $output:ty) => {
            #[distributed_lock(key = $key, lease = $lease)]
            async fn $name(id: u8) -> $output {
                assert_held("rules:own:1").await;
                Ok(id)
            }
        };
    }
    macro_rules! callers_parameter {
        ($name:ident($id:ident), $guard:ident, $body:block) => {
            #[distributed_lock(key = "rules:callers:<id>", guard = $guard)]
            async fn $name($id: u8) -> Result<String, Error> $body
        };
    }
    own_parameter!(own, "rules:own:<id>", "10s", Result<u8, Error>);
    callers_parameter!(callers(id), lock, { Ok(format!("{} {id}", lock.key())) });
    rival().await;
    assert_eq!(own(1).await.unwrap(), 1);
    assert_eq!(callers(2).await.unwrap(), "rules:callers:2 2");
}

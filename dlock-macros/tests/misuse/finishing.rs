use dlock::{Error, distributed_lock};

type Outcome = Result<(), Error>;

#[distributed_lock(key = "k", on_cancel = "finish")]
async fn reference(_id: u64, _pool: &str) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_cancel = "finish")]
async fn nested_lifetime(_names: Vec<std::borrow::Cow<'_, str>>) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_cancel = "finish")]
async fn pattern((_id, _name): (u64, &str)) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_cancel = "finish")]
async fn generic<T: Send>(_value: T) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k")]
async fn handler_is_not_send(_: axum::extract::State<u8>) -> Outcome {
    let _count = std::rc::Rc::new(1);
    std::future::pending().await
}

struct Shop;

impl Shop {
    #[distributed_lock(key = "k", on_cancel = "finish")]
    async fn receiver(&self) -> Outcome {
        Ok(())
    }
}

fn main() {}

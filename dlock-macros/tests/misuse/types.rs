use dlock::{Error, distributed_lock};

struct Order {
    id: u64,
}

struct OwnError;

#[distributed_lock(key = "k")]
async fn returns_nothing() {}

#[distributed_lock(key = "k")]
async fn returns_a_number() -> u64 {
    1
}

#[distributed_lock(key = "k")]
async fn error_does_not_convert() -> Result<(), OwnError> {
    Ok(())
}

#[distributed_lock(key = "order:<order>")]
async fn not_display(order: Order) -> Result<u64, Error> {
    Ok(order.id)
}

#[distributed_lock(key = "order:<order.number>")]
async fn no_such_field(order: Order) -> Result<u64, Error> {
    Ok(order.id)
}

#[distributed_lock(key = "k", on_error = |_| "busy")]
async fn handler_returns_another_type() -> u64 {
    1
}

#[distributed_lock(key = "k")]
async fn body_returns_another_type() -> Result<u64, Error> {
    "one"
}

#[distributed_lock(key = "k", lease = seconds)]
async fn lease_is_not_a_duration(seconds: u64) -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "k", client = order)]
async fn client_is_not_a_client(order: Order) -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = ids)]
async fn key_is_a_collection(ids: Vec<u64>) -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(keys = orders)]
async fn keys_are_not_display(orders: &[Order]) -> Result<(), Error> {
    Ok(())
}

fn main() {}

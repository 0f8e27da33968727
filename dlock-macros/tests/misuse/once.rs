use dlock::{Error, distributed_once};

type Outcome = Result<(), Error>;

struct Receipt;

#[distributed_once(key = "k")]
async fn no_keep() -> Outcome {
    Ok(())
}

#[distributed_once(key = "k", keep = "367d")]
async fn long_keep() -> Outcome {
    Ok(())
}

#[distributed_once(key = ["a", "b"], keep = "1h")]
async fn two_keys() -> Outcome {
    Ok(())
}

#[distributed_once(key = "k", keep = "1h", permits = 2)]
async fn option_of_a_lock() -> Outcome {
    Ok(())
}

#[distributed_once(key = "k", keep = "1h", fingerprint = "<_cents>")]
async fn quoted_fingerprint(_cents: u64) -> Outcome {
    Ok(())
}

#[distributed_once(key = "k", keep = "1h")]
fn not_async() -> Outcome {
    Ok(())
}

#[distributed_once(key = "k", keep = "1h")]
async fn not_serializable() -> Result<Receipt, Error> {
    Ok(Receipt)
}

#[distributed_once(key = "k", keep = "1h", on_error = |_| 0)]
async fn not_a_result() -> u64 {
    1
}

fn main() {}

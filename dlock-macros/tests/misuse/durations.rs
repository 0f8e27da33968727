use dlock::{Error, distributed_lock};

type Outcome = Result<(), Error>;

#[distributed_lock(key = "k", lease = 10)]
async fn number() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", lease = "10")]
async fn no_unit() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", lease = "99ms")]
async fn short_lease() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", lease = "24h 1s")]
async fn long_lease() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", lease = "forever")]
async fn endless_lease() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", wait = "never")]
async fn misspelled_wait() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", max_hold = "0s")]
async fn zero_max_hold() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "367d")]
async fn long_min_hold() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "5M")]
async fn minutes_or_months() -> Outcome {
    Ok(())
}

fn main() {}

use dlock::{Error, distributed_lock};

type Outcome = Result<(), Error>;

#[distributed_lock(lease = "1s")]
async fn no_key() -> Outcome {
    Ok(())
}

#[distributed_lock("k")]
async fn bare_key() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "1s")]
async fn unknown() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", lease = "1s", lease = "2s")]
async fn repeated() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k" lease = "1s")]
async fn missing_comma() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", renew)]
async fn no_value() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", renew = "false")]
async fn quoted_renew() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_lost = "ignore")]
async fn unknown_on_lost() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", mode = "shared")]
async fn unknown_mode() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_error = "handler")]
async fn quoted_handler() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", guard = "lock")]
async fn quoted_guard() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", guard = _lock)]
async fn guard_hides_parameter(_lock: u8) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", client = "redis://127.0.0.1")]
async fn url_for_client() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", permits = 0)]
async fn no_permits() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", mode = "read", permits = 2)]
async fn mode_and_permits() -> Outcome {
    Ok(())
}

#[distributed_lock(key = ["a", "b"], permits = 2)]
async fn permits_on_two_keys() -> Outcome {
    Ok(())
}

#[distributed_lock(keys = _ids, permits = 2)]
async fn permits_on_computed_keys(_ids: &[u64]) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_cancel = "ignore")]
async fn unknown_on_cancel() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_doubt = "stop")]
async fn unknown_on_doubt() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_cancel = "release", lock_delay = "1s")]
async fn delay_without_a_use() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", lock_delay = "25h")]
async fn long_delay() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_lost = "finish", on_doubt = "pause")]
async fn pause_without_a_use() -> Outcome {
    Ok(())
}

fn main() {}

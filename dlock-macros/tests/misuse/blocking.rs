use dlock::{Error, distributed_lock};

type Outcome = Result<(), Error>;

#[distributed_lock(key = "k", on_cancel = "finish")]
fn finishes() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_lost = "cancel")]
fn stops() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", on_doubt = "pause")]
fn pauses() -> Outcome {
    Ok(())
}

type Later = std::pin::Pin<Box<dyn Future<Output = ()>>>;

#[distributed_lock(key = "k", on_error = |_| Box::pin(async {}))]
fn future_behind_an_alias() -> Later {
    Box::pin(async {})
}

fn main() {}

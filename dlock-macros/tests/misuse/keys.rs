use dlock::{Error, distributed_lock};

type Outcome = Result<(), Error>;

#[distributed_lock(key = "order:<idd>")]
async fn misspelled((_id, _line): (u64, u8)) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "order:<id>")]
async fn no_parameters() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "<self.tenant>")]
async fn no_receiver(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "order:{_id}")]
async fn braces(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "order:{_pair.0:04}")]
async fn braces_with_field(_pair: (u8, u8)) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "order:<_id")]
async fn unclosed(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "order:_id>")]
async fn unopened(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "order:<_id + 1>")]
async fn expression(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "")]
async fn empty() -> Outcome {
    Ok(())
}

#[distributed_lock(key = [])]
async fn empty_list() -> Outcome {
    Ok(())
}

#[distributed_lock(key = ["a:<_from>", "a:<_from>"])]
async fn listed_twice(_from: u8, _to: u8) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "order:{}")]
async fn empty_braces(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "order:{order_id}")]
async fn braces_with_another_name(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "{tenant}:<_id>")]
async fn braces_beside_a_placeholder(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(keys = ["order:{0}"])]
async fn braces_in_a_list(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", note = "request {_id}")]
async fn braces_in_a_note(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(keys = "order:<_id>")]
async fn keys_is_a_literal(_id: u64) -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", keys = _ids)]
async fn key_and_keys(_ids: &[u64]) -> Outcome {
    Ok(())
}

fn main() {}

use dlock::{Error, distributed_lock};

#[distributed_lock(key = "k")]
fn returns_a_future_in_a_result() -> Result<Box<dyn Future<Output = ()>>, Error> {
    Ok(Box::new(async {}))
}

#[distributed_lock(key = "k")]
fn returns_a_future() -> impl Future<Output = Result<(), Error>> {
    async { Ok(()) }
}

#[distributed_lock(key = "k")]
struct NotAFunction;

trait NoBody {
    #[distributed_lock(key = "k")]
    async fn work(&self) -> Result<(), Error>;
}

#[distributed_lock(key = "k")]
async fn opaque() -> impl Sized {}

struct Service;

#[async_trait::async_trait]
trait Work {
    async fn work(&self, pair: (u8, u8)) -> Result<u8, Error>;
}

#[async_trait::async_trait]
impl Work for Service {
    #[distributed_lock(key = "k:<third>")]
    async fn work(&self, (first, second): (u8, u8)) -> Result<u8, Error> {
        Ok(first + second)
    }
}

fn main() {}

//! Runtimes that a test blocks or drops while they run a client's driver.

use std::time::{Duration, Instant};

use dlock::Client;
use tokio::runtime::{Builder, Handle, Runtime};

/// A current-thread runtime.
pub fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// A runtime of each flavour, with one thread for tasks.
pub fn both_flavours() -> [Runtime; 2] {
    let mut threaded = Builder::new_multi_thread();
    let threaded = threaded.worker_threads(1).enable_all().build();
    [one_thread(), threaded.unwrap()]
}

/// Runs `work` on the runtime's only worker, so that blocking in it blocks the runtime.
pub fn on<T: Send + 'static>(
    runtime: &Runtime,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    runtime.block_on(runtime.spawn(work)).unwrap()
}

/// Makes calls until this runtime has a task of dlock's beside the caller's, and that has answered one.
pub async fn borrow_driver(client: &Client) {
    let has_driver = || Handle::current().metrics().num_alive_tasks() > 1;
    let give_up = Instant::now() + Duration::from_secs(20);
    loop {
        let had_driver = has_driver();
        let guard = client.mutex("warm").lock().await.unwrap();
        guard.unlock().await.unwrap();
        if had_driver && has_driver() {
            return;
        }
        assert!(Instant::now() < give_up, "the driver stayed on its thread");
    }
}

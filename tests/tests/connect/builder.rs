//! Defaults for a client on a backend of the user's own.

use std::sync::mpsc;
use std::time::Duration;

use dlock::ClientBuilder;
use dlock::backend::Batch;
use dlock_tests::hooked::Hooked;

#[tokio::test]
async fn a_custom_backend_is_given_the_clients_lease() {
    let (lease, (sender, asked)) = (Duration::from_secs(70), mpsc::channel());
    let hook = move |batch: &Batch| {
        for acquire in &batch.acquires {
            sender.send(acquire.terms.lease).unwrap();
        }
    };
    let builder = ClientBuilder::for_backend(move |_| Ok(Hooked(hook.clone()))).lease(lease);
    let client = builder.connect().await.unwrap();
    let _guard = client.mutex("order").lock().await.unwrap();
    assert_eq!(asked.try_recv(), Ok(lease));
}

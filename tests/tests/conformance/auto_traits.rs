//! Public types can be shared between threads, and calls can be spawned.

use dlock::{Client, Election, Error, Follower, Guard, Listing, Mutex, RwLock, Semaphore};

fn shareable<T: Send + Sync + 'static>() {}
fn sendable(_: impl Future + Send) {}
fn spawnable(_: impl Future<Output: Send> + Send + 'static) {}

#[test]
fn types_are_send_and_sync() {
    shareable::<(Client, dlock::ClientBuilder, Listing, Error)>();
    shareable::<(Mutex, RwLock, Semaphore, Election, Follower, Guard)>();
    shareable::<(dlock::Holder, dlock::LockInfo, dlock::Finding)>();
    shareable::<(
        dlock::backend::Context,
        dlock::backend::Batch,
        dlock::backend::Replies,
    )>();
}

#[tokio::test]
async fn futures_are_send_and_those_of_locks_borrow_nothing() {
    let client = Client::connect("memory://").await.unwrap();
    let body = |_: Guard| async { Ok::<_, Error>(()) };

    let mutex = client.mutex("key");
    spawnable(mutex.lock());
    spawnable(mutex.try_lock());
    spawnable(mutex.run(body));
    spawnable(mutex.try_run(body));

    let rwlock = client.rwlock("key");
    spawnable(rwlock.read());
    spawnable(rwlock.try_read());
    spawnable(rwlock.run_read(body));
    spawnable(rwlock.try_run_read(body));
    spawnable(rwlock.write());
    spawnable(rwlock.try_write());
    spawnable(rwlock.run_write(body));
    spawnable(rwlock.try_run_write(body));

    let semaphore = client.semaphore("key", 2);
    spawnable(semaphore.acquire());
    spawnable(semaphore.try_acquire());
    spawnable(semaphore.run(body));
    spawnable(semaphore.try_run(body));

    let election = client.election("key");
    spawnable(election.campaign("value"));
    sendable(election.lead("value", body));
    sendable(election.leader());
    sendable(election.follow().next());

    let guard = mutex.lock().await.unwrap();
    spawnable(guard.scope(async {}));
    sendable(guard.lost());
    spawnable(guard.unlock());

    sendable(dlock::init("memory://"));
    sendable(Client::connect("memory://"));
    sendable(client.ping());
    sendable(client.check());
    sendable(client.holders("key"));
    sendable(client.inspect("key"));
    sendable(client.force_unlock("key"));
    sendable(client.list("").next_page());
    sendable(client.list("").collect());
    sendable(client.close());
}

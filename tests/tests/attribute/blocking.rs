//! The attribute on a plain `fn`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use dlock::{Client, Error, Mode, distributed_lock};
use dlock_tests::block_on;

use crate::{assert_held, rival};

#[test]
fn racing_threads_lose_no_update_and_need_no_runtime() {
    #[distributed_lock(key = "blocking:race", client = locks, wait = "forever")]
    fn increment(locks: &Client, count: &AtomicU32) -> Result<(), Error> {
        let read = count.load(SeqCst);
        thread::yield_now();
        count.store(read + 1, SeqCst);
        Ok(())
    }
    let clients = [block_on(rival()), block_on(rival())];
    let count = AtomicU32::new(0);
    thread::scope(|scope| {
        for locks in clients.iter().cycle().take(4) {
            scope.spawn(|| (0..50).for_each(|_| increment(locks, &count).unwrap()));
        }
    });
    assert_eq!(count.into_inner(), 200);
}

#[test]
fn nested_calls_re_enter_and_other_threads_do_not() {
    #[distributed_lock(key = "blocking:nested", wait = "0s", guard = lock)]
    fn fences(depth: u8) -> Result<Vec<u64>, Error> {
        let stranger = thread::spawn(|| fences(0)).join().unwrap();
        assert!(stranger.unwrap_err().is_busy());
        let mut found = if depth == 0 {
            Vec::new()
        } else {
            fences(depth - 1)?
        };
        found.push(lock.fence());
        Ok(found)
    }
    block_on(rival());
    let found = fences(2).unwrap();
    assert_eq!(found, [found[0]; 3]);
}

#[test]
fn a_method_can_borrow_and_handle_its_errors() {
    struct Log(String);
    impl Log {
        #[distributed_lock(key = "blocking:<line>", wait = "0s", on_error = |_| None)]
        fn append(&mut self, line: &str, _: u8) -> Option<&mut String> {
            block_on(assert_held("blocking:free"));
            self.0.push(line.chars().next()?);
            Some(&mut self.0)
        }
    }
    let _held = block_on(rival())
        .mutex("blocking:busy")
        .blocking_lock()
        .unwrap();
    let mut log = Log(String::new());
    assert_eq!(log.append("free", 0).unwrap(), "f");
    assert_eq!(log.append("busy", 0), None);
}

#[test]
fn it_takes_a_read_lock_or_a_permit() {
    fn mode(key: &str) -> Result<Mode, Error> {
        Ok(block_on(Client::global()?.holders(key))?[0].mode)
    }
    #[distributed_lock(key = "blocking:read", mode = "read")]
    fn read() -> Result<Mode, Error> {
        mode("blocking:read")
    }
    #[distributed_lock(key = "blocking:permit", permits = 2)]
    fn permit() -> Result<impl PartialEq<Mode>, Error> {
        mode("blocking:permit")
    }
    block_on(rival());
    assert_eq!(read().unwrap(), Mode::Shared);
    assert!(permit().unwrap() == Mode::Counted { permits: 2 });
}

#[test]
fn a_loss_fails_the_call() {
    #[distributed_lock(key = "blocking:lost", max_hold = "500ms", guard = lock)]
    fn work() -> Result<(), Error> {
        block_on(lock.lost());
        Ok(())
    }
    block_on(rival());
    assert!(work().unwrap_err().is_lost());
}

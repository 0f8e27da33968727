//! The harness of dlock's tests: real servers on loopback, faulty links, and the conformance suite's glue.
//!
//! Everything here panics on failure, with what a test's reader needs to know.

pub mod certs;
pub mod conformance;
pub mod faults;
pub mod hooked;
pub mod interop;
pub mod load;
mod manual;
pub mod process;
pub mod proxy;
pub mod record_store;
pub mod runtimes;
pub mod servers;

/// Runs a future to its end from synchronous code, even if that code was called inside a runtime.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    let run = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("build a runtime")
            .block_on(future)
    };
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

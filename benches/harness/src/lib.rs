//! The tests' own launchers of servers, proxies and other languages' programs.
//!
//! They are included by path, since `dlock-tests` would compile dlock's conformance suite into the
//! worker, and have the runner rebuilt after every change to dlock.

#[path = "../../../tests/src/certs.rs"]
pub mod certs;
#[path = "../../../tests/src/interop.rs"]
pub mod interop;
#[path = "../../../tests/src/process.rs"]
pub mod process;
#[path = "../../../tests/src/proxy.rs"]
pub mod proxy;
#[path = "../../../tests/src/servers/mod.rs"]
pub mod servers;

/// For the launchers that ask their servers. The runner is never inside a runtime already.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Runtime::new().expect("build a runtime");
    runtime.block_on(future)
}

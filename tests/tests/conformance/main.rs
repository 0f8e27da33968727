//! The conformance suite on memory, and tests of the suite and harness themselves.

mod auto_traits;
mod broken_backends;
mod harness;
mod records;

use dlock_tests::conformance::Deployment;

#[test]
fn memory() {
    Deployment::new("memory://conformance")
        .many_keys(10_000)
        .run();
}

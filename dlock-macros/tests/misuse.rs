//! Each misuse of the attribute is a compile error at that spot, and says the fix.
//!
//! After changing a message, run with `TRYBUILD=overwrite` and review the `.stderr` files.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}

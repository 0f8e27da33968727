//! The second process of the conformance suite, on the store at `DLOCK_URL`.

fn main() -> Result<(), dlock::Error> {
    // The global client is never dropped, so only the flush at exit can send its last release.
    dlock::conformance::work(&dlock::Client::global()?);
    Ok(())
}

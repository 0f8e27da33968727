//! What a run can switch off, to show that it then finds something.

use clap::ValueEnum;

/// One of dlock's defences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Safeguard {
    /// The grace period after a store has lost data. `grace=0s` switches it off.
    Grace,
    /// The lock delay after a body is dropped. `OnCancel::Release` switches it off.
    Delay,
}

//! What the expansions of the attributes call. None of it is public API.

mod body;
mod key;
#[cfg(feature = "once")]
mod once;
mod probe;

pub use self::body::*;
pub use self::key::*;
#[cfg(feature = "once")]
pub use self::once::*;
pub use self::probe::*;
pub use crate::lock::RunBody;

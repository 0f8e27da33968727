//! The stored form of a record: `1 TIME STAMP FLOOR,op,op\n`.
//!
//! Users' text is percent-encoded, so a record is ASCII with no quote or backslash, and can stand in a
//! SQL string as it is.
//!
//! What dlock 0.1.0 can do without goes in remarks, after the operations. To 0.1.0 a remark is a hold of
//! owner 0 that ended in 1970, which it drops before it reads the next record.

mod read;
mod record;
mod write;

pub use self::read::parse;
pub use self::record::{Stamp, VERSION};
pub use self::write::{after_time, is_readable_by_0_1, snapshot};

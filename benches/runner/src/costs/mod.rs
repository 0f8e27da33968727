//! What dlock costs besides its cycles, measured from outside its process.

mod client;
pub mod once;
pub mod redis;
pub mod stores;

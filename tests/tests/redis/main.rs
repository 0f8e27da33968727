//! One Redis server: reaching it, what is stored on it, and what it may withhold or forget.

mod checking;
mod conformance;
mod connecting;
mod eviction;
mod foreign;
mod forgetting;
mod format;
mod grace;
mod hosted;
mod restricted;
mod runtimes;
mod support;
mod traffic;

//! One Redis server: reaching it, what is stored on it, and what it may withhold or forget.

mod conformance;
mod connecting;
mod foreign;
mod forgetting;
mod format;
mod restricted;
mod support;
mod traffic;

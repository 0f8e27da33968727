//! What `status` synchronizes with. `tests/loom` builds that file with loom's types instead.

pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

pub(super) use once_cell::race::OnceBox;
pub(super) use tokio::sync::Notify;

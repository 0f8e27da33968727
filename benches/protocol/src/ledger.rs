//! Counters that every process maps from one file, to show whether a lock excluded.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use memmap2::MmapRaw;

/// Under a semaphore, the counter of those who are inside.
pub const INSIDE: usize = 0;

/// Native-endian 64-bit counters, one for each key. A body reads its counters as it starts and
/// writes them back plus one as it ends, so two holders at once lose an update.
pub struct Ledger(MmapRaw);

impl Ledger {
    /// Starts `counters` counters at zero.
    pub fn create(path: &Path, counters: u64) -> Result<Self> {
        File::create(path)?.set_len(counters.max(1) * 8)?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        Ok(Self(MmapRaw::map_raw(&file)?))
    }

    #[allow(unsafe_code)]
    pub fn counters(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only used as atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len() / 8) }
    }
}

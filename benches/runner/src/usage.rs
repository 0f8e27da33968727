//! What processes have used, as Linux reports it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::param::{clock_ticks_per_second, page_size};

/// The CPU time of these processes and their children, such as PostgreSQL's backends.
pub fn cpu(pids: &[u32]) -> Result<Duration> {
    let mut ticks = 0;
    for entry in fs::read_dir("/proc")? {
        let pid = entry?
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok());
        if let Some((pid, (parent, used))) = pid.zip(pid.and_then(parent_and_ticks))
            && (pids.contains(&pid) || pids.contains(&parent))
        {
            ticks += used;
        }
    }
    Ok(Duration::from_secs(ticks) / clock_ticks_per_second() as u32)
}

pub fn resident_bytes(pid: u32) -> Result<u64> {
    let sizes = fs::read_to_string(format!("/proc/{pid}/statm"))?;
    let pages: u64 = sizes
        .split(' ')
        .nth(1)
        .context("no resident size")?
        .parse()?;
    Ok(pages * page_size() as u64)
}

/// The ticks are in user and kernel mode, with those of children that have ended.
fn parent_and_ticks(pid: u32) -> Option<(u32, u64)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let ticks = fields
        .get(11..15)?
        .iter()
        .map(|field| field.parse::<u64>().ok());
    Some((fields[1].parse().ok()?, ticks.sum::<Option<_>>()?))
}

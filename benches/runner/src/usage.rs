//! What processes have used, as Linux reports it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::param::{clock_ticks_per_second, page_size};

/// The CPU time of these processes and their children, such as PostgreSQL's backends.
pub fn cpu(pids: &[u32]) -> Duration {
    let family = |&pid: &u32| {
        let children =
            fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        let children = children
            .split_whitespace()
            .filter_map(|child| child.parse().ok());
        let living = children.chain([pid]).filter_map(own_cpu);
        living.chain(ended_children_cpu(pid)).sum::<Duration>()
    };
    pids.iter().map(family).sum()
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

/// From the process's CPU clock, since `/proc` counts in ticks of 10 ms: all that a light load uses in a turn.
#[allow(unsafe_code)]
fn own_cpu(pid: u32) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: each call only writes to the local that it is lent.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.try_into().ok()?, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

fn ended_children_cpu(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let user_and_kernel = stat.rsplit_once(") ")?.1.split(' ').skip(13).take(2);
    let ticks: u64 = user_and_kernel
        .map(|field| field.parse::<u64>().ok())
        .sum::<Option<_>>()?;
    Some(Duration::from_secs(ticks) / clock_ticks_per_second() as u32)
}

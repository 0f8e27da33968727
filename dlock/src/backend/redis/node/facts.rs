//! What a server says about itself.

use std::time::Duration;

use crate::backend::redis::resp::Value;

/// A healthy replica reports every second, and `INFO` rounds the time since to whole seconds.
const SILENT_LAG: u64 = 3;

/// The parts of `INFO` that matter to locks.
#[derive(Clone, Debug, Default)]
pub(in crate::backend::redis) struct Facts {
    /// It changes with every start.
    pub run_id: String,
    /// Never more than the true time since the start.
    pub uptime: Duration,
    pub is_replica: bool,
    pub is_clustered: bool,
    pub replicas: ReplicaCounts,
    /// It says that it has no memory limit, or the policy `noeviction`.
    pub never_evicts: bool,
    /// Its policy is one of `allkeys-*`, which also take keys that do not expire.
    pub evicts_any_key: bool,
    pub appends_to_disk: bool,
    /// Its last snapshot, or write to the append-only file, failed.
    pub cannot_save: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::backend::redis) struct ReplicaCounts {
    /// Those that have acknowledged a write. One that is still loading has not, nor has a tool that only
    /// reads the stream.
    pub connected: usize,
    /// Those of them that have not been heard from for seconds.
    pub silent: usize,
}

impl ReplicaCounts {
    /// Takes in a line such as `ip=10.0.0.2,port=6379,state=online,offset=42,lag=0`.
    fn add(&mut self, line: &str) {
        let field = |name| line.split(',').find_map(|field| field.strip_prefix(name));
        if field("state=") == Some("online") && field("offset=") != Some("0") {
            let lag = field("lag=").and_then(|lag| lag.parse().ok());
            self.connected += 1;
            self.silent += usize::from(lag >= Some(SILENT_LAG));
        }
    }
}

impl Facts {
    /// `None` if the server refused to tell.
    pub fn parse(reply: &Value) -> Option<Self> {
        let Value::Bytes(text) = reply else {
            return None;
        };
        let text = String::from_utf8_lossy(text);
        let mut facts = Self::default();
        for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
            match name {
                "run_id" => facts.run_id = value.into(),
                "uptime_in_seconds" => {
                    // It is the difference of two times that were each rounded down.
                    let seconds = value.parse::<u32>().unwrap_or(0).saturating_sub(1);
                    facts.uptime = Duration::from_secs(seconds.into());
                }
                "role" => facts.is_replica = value != "master",
                "cluster_enabled" => facts.is_clustered = value == "1",
                "maxmemory" => facts.never_evicts |= value == "0",
                "maxmemory_policy" => {
                    facts.never_evicts |= value == "noeviction";
                    facts.evicts_any_key = value.starts_with("allkeys");
                }
                "rdb_last_bgsave_status" | "aof_last_write_status" => {
                    facts.cannot_save |= value != "ok"
                }
                "aof_enabled" => facts.appends_to_disk = value == "1",
                _ if name.starts_with("slave") => facts.replicas.add(value),
                _ => {}
            }
        }
        Some(facts)
    }
}

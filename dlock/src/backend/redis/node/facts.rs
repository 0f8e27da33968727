//! What a server says about itself.

use std::time::Duration;

use redis::Value;

/// The parts of `INFO` that matter to locks.
#[derive(Clone, Debug, Default)]
pub(in crate::backend::redis) struct Facts {
    /// It changes with every start.
    pub run_id: String,
    /// Never more than the true time since the start.
    pub uptime: Duration,
    pub is_replica: bool,
    pub is_clustered: bool,
    /// The replicas that have finished their first copy.
    pub replicas: usize,
    /// It says that it has no memory limit, or the policy `noeviction`.
    pub never_evicts: bool,
    /// Its policy is one of `allkeys-*`, which also take keys that do not expire.
    pub evicts_any_key: bool,
    pub appends_to_disk: bool,
    /// Its last snapshot, or write to the append-only file, failed.
    pub cannot_save: bool,
}

impl Facts {
    /// `None` if the server refused to tell.
    pub fn parse(reply: &Value) -> Option<Self> {
        let Value::BulkString(text) = reply else {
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
                _ if name.starts_with("slave") && value.contains("state=online") => {
                    facts.replicas += 1;
                }
                _ => {}
            }
        }
        Some(facts)
    }
}

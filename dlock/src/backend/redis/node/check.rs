//! What one server guarantees, and what weakens it.

use super::facts::Facts;
use super::{Node, replicas};
use crate::Finding;
use crate::backend::StoreError;
use crate::backend::redis::config::Address;
use crate::backend::redis::resp::{Value, command, parse};
use crate::backend::redis::{Gap, errors};

impl Node {
    /// With `stands_alone`, no other server makes up for this one's loss.
    pub async fn check(&self, stands_alone: bool) -> Result<Vec<Finding>, StoreError> {
        let session = self.session().await?;
        let address = session.connection.address();
        let mut publish = command(&["PUBLISH"]);
        self.shared
            .config
            .names
            .add_lock("dlock:check", &mut publish);
        publish.arg("");
        let fsync = command(&["CONFIG", "GET", "appendfsync"]);
        let probes = [
            command(&["INFO"]),
            replicas::wait_command(0),
            publish,
            fsync,
        ];
        let [info, wait, publish, fsync] = session.connection.ask(probes).await?;
        session.learn(&info)?;

        let facts = Facts::parse(&info);
        let has_replicas = facts
            .as_ref()
            .is_some_and(|facts| facts.replicas.connected > 0);
        let gaps = [
            (Gap::Info, facts.is_none()),
            (Gap::Wait, has_replicas && is_forbidden(&wait)),
            (
                Gap::PubSub,
                is_forbidden(&publish) || self.shared.has_warned(Gap::PubSub),
            ),
        ];
        let gaps = gaps.into_iter().filter(|(_, is_there)| *is_there);
        let gaps = gaps.map(|(gap, _)| Finding::weakness(gap.code(), gap.describe()));
        let mut findings: Vec<_> = gaps.collect();
        if !is_forbidden(&wait) {
            findings.extend(replication(
                address,
                session.required_replicas(),
                has_replicas,
            ));
        }
        if let Some(facts) = &facts {
            findings.push(eviction(address, facts, self.shared.config.grace.is_zero()));
            if facts.cannot_save {
                findings.push(Finding::weakness(
                    "save-failing",
                    format!(
                        "Redis at {address} could not write to its disk, and by default it then \
                         refuses all writes; free or repair the disk."
                    ),
                ));
            }
            if stands_alone && !has_replicas {
                let fsync = parse::<(String, String)>(fsync)
                    .ok()
                    .map(|(_, value)| value);
                findings.push(persistence(address, facts, fsync.as_deref()));
            }
        }
        Ok(findings)
    }
}

fn is_forbidden(reply: &Value) -> bool {
    matches!(reply, Value::Error(text) if errors::is_forbidden(text))
}

fn replication(address: &Address, required: usize, has_replicas: bool) -> Option<Finding> {
    if required > 0 {
        let text = format!(
            "A grant or renewal on {address} waits until at least {required} of its replicas \
             can confirm it."
        );
        return Some(Finding::guarantee("replicated", text));
    }
    let text = format!(
        "Grants do not wait for the replicas of {address}, so a failover can end a hold; remove \
         replicas=0 from the URL."
    );
    has_replicas.then(|| Finding::weakness("async-replica", text))
}

fn eviction(address: &Address, facts: &Facts, has_no_grace: bool) -> Finding {
    if facts.never_evicts {
        Finding::guarantee(
            "no-eviction",
            format!("Redis at {address} evicts no locks."),
        )
    } else if has_no_grace {
        let text =
            format!("Redis at {address} may evict held locks; remove grace=0s from the URL.");
        Finding::weakness("eviction", text)
    } else if facts.evicts_any_key {
        let text = format!(
            "Redis at {address} may evict any key. No lock gets a second holder, but when memory is \
             short a hold can end early and a kept value can be lost; choose a maxmemory-policy \
             that starts with volatile-, or noeviction."
        );
        Finding::weakness("evicts-any-key", text)
    } else {
        let text =
            format!("Redis at {address} may evict keys, and a lock that it evicts is put back.");
        Finding::guarantee("survives-eviction", text)
    }
}

/// `fsync` is the server's `appendfsync`, if it tells.
fn persistence(address: &Address, facts: &Facts, fsync: Option<&str>) -> Finding {
    match (facts.appends_to_disk, fsync) {
        (false, _) => Finding::weakness(
            "no-persistence",
            format!(
                "Redis at {address} has no replica and no append-only file, so a restart ends its \
                 holds and forgets minimum holds and kept values; add either."
            ),
        ),
        (true, Some("always")) => Finding::guarantee(
            "durable",
            format!("Redis at {address} has each grant on disk before it answers."),
        ),
        (true, _) => Finding::weakness(
            "lazy-fsync",
            format!(
                "Redis at {address} is not known to have appendfsync always, so a crash of its host \
                 can end the newest holds and forget the newest kept values; set that, or add a replica."
            ),
        ),
    }
}

//! What one server guarantees, and what weakens it.

use redis::Value;

use super::facts::Facts;
use super::{Node, replicas};
use crate::Finding;
use crate::backend::StoreError;
use crate::backend::redis::transport::command;
use crate::backend::redis::{Gap, errors};

impl Node {
    /// With `stands_alone`, no other server makes up for this one's loss.
    pub async fn check(&self, stands_alone: bool) -> Result<Vec<Finding>, StoreError> {
        let session = self.session().await?;
        let address = session.connection.address();
        let mut publish = command(&["PUBLISH"]);
        let mut channel = Vec::new();
        self.shared
            .config
            .names
            .write_lock("dlock:check", &mut channel);
        publish.arg(channel.as_slice()).arg("");
        let probes = [command(&["INFO"]), replicas::wait_command(0), publish];
        let [info, wait, publish] = session.connection.ask(probes).await?;
        session.learn(&info)?;
        let is_forbidden = |reply: &Value| matches!(reply, Value::ServerError(error) if errors::is_forbidden(&errors::text_of(error)));

        let facts = Facts::parse(&info);
        let has_replicas = facts.as_ref().is_some_and(|facts| facts.replicas > 0);
        let mut findings = Vec::new();
        let mut weakness = |code, text: String| findings.push(Finding::weakness(code, text));
        let gaps = [
            (Gap::Info, facts.is_none()),
            (Gap::Wait, has_replicas && is_forbidden(&wait)),
            (
                Gap::PubSub,
                is_forbidden(&publish) || self.shared.has_warned(Gap::PubSub),
            ),
        ];
        for (gap, _) in gaps.into_iter().filter(|(_, is_there)| *is_there) {
            weakness("missing-command", gap.describe().into());
        }
        let required = if is_forbidden(&wait) {
            0
        } else {
            session.required_replicas()
        };
        if required == 0 && has_replicas && !is_forbidden(&wait) {
            weakness(
                "async-replica",
                format!(
                    "Grants do not wait for the replicas of {address}, so a failover can forget a lock; \
                 remove replicas=0 from the URL."
                ),
            );
        }
        let is_volatile = facts.as_ref().is_some_and(|facts| !facts.appends_to_disk);
        if stands_alone && is_volatile && !has_replicas {
            weakness(
                "not-durable",
                format!(
                    "Redis at {address} has no replica and no append-only file, so a restart forgets \
                 its locks; add either, or check fences where you write."
                ),
            );
        }
        if facts.is_some_and(|facts| facts.never_evicts) {
            findings.push(Finding::guarantee(
                "no-eviction",
                format!("Redis at {address} evicts no locks."),
            ));
        }
        if required > 0 {
            findings.push(Finding::guarantee(
                "replicated",
                format!(
                    "A grant or renewal on {address} counts only once at least {required} of its \
                 replicas can confirm it."
                ),
            ));
        }
        Ok(findings)
    }
}

//! Reserving spare fences, so that a key can pass between local callers with no request.
//!
//! A fence is the zxid of the transaction that made an entry. So the numbers between an entry's zxid and
//! that of the entry behind it are nobody's, whichever library made that one. Usually there are none.
//! Transactions that change nothing, sent right behind the entry's own, make some.

use zookeeper_client::{Client, CreateMode, MultiWriteResult};

use super::error::{answer, answer_if_present};
use super::session::ZooSession;
use crate::backend::queue::entry::Entry;
use crate::backend::queue::store::{Applied, Step};

impl ZooSession {
    /// Uses up `count` zxids, and gives the last. A failure only means that there are no spare fences.
    pub async fn use_up_zxids(&self, client: &Client, count: u32) -> Option<u64> {
        let checks = count.checked_sub(1)?;
        let send = async {
            for _ in 0..checks {
                let mut writer = client.new_multi_writer();
                writer.add_check_version("/", -1)?;
                // The call sends it, and replies come in order.
                drop(writer.commit());
            }
            // A transaction tells its zxid only if it makes a container.
            let (mut writer, path) = (client.new_multi_writer(), self.layout.private("probe"));
            writer.add_create(&path, &[], &CreateMode::Container.with_acls(self.acls))?;
            writer.add_delete(&path, None)?;
            Ok(writer.commit().await?)
        };
        match answer(send).await.ok()?.first()? {
            MultiWriteResult::Create { stat, .. } => stat.czxid.try_into().ok(),
            _ => None,
        }
    }

    /// Notes the spare fences of the entries that asked for some. Their queues were listed after the
    /// server reached `zxid`, so an entry that is not listed has a greater one.
    pub async fn count_spare_fences(
        &self,
        client: &Client,
        steps: &[&Step],
        zxid: u64,
        applied: &mut Applied,
    ) {
        for step in steps {
            let queue = applied.queues.get(&step.key).map_or(&[][..], Vec::as_slice);
            if let Some(count) = self.spare_fences(client, step, queue, zxid).await {
                applied.spare_fences.insert(step.owner, count);
            }
        }
    }

    async fn spare_fences(
        &self,
        client: &Client,
        step: &Step,
        queue: &[Entry],
        zxid: u64,
    ) -> Option<u32> {
        let own = (queue.iter()).position(|entry| entry.is_live_for(step.owner))?;
        let last = match queue.get(own + 1) {
            Some(next) => {
                let path = self.layout.entry(&step.key, &next.id.name);
                let (_, stat) = answer_if_present(client.get_data(&path)).await.ok()??;
                (stat.czxid - 1).try_into().ok()?
            }
            None => zxid,
        };
        last.checked_sub(queue[own].fence?)?.try_into().ok()
    }
}

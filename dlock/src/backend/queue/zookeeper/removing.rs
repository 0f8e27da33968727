//! Removing any session's entries, and leaving stand-ins that keep their key taken for a while.

use std::time::Duration;

use tokio::time::sleep;
use zookeeper_client::{Client, CreateMode, Error};

use super::error::{answer_if_present, commit, translate};
use super::session::ZooSession;
use crate::backend::queue::Result;
use crate::backend::queue::store::Removal;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How often a transaction is built again because the marker has changed.
const MARKER_ATTEMPTS: usize = 8;

impl ZooSession {
    pub async fn remove_nodes(
        &self,
        client: &Client,
        key: &str,
        removals: &[Removal],
        forced: bool,
    ) -> Result<bool> {
        let stand_in = |removal: &Removal| {
            let (owner, record) = removal.stand_in.as_ref()?;
            Some((self.layout.stand_in(key, *owner, record), record.clone()))
        };
        let path = |removal: &Removal| self.layout.entry(key, &removal.entry.name);
        let mut pending: Vec<_> = (removals.iter())
            .map(|removal| (path(removal), stand_in(removal)))
            .collect();
        let (mut removed_earlier, mut marker_attempts) = (false, 0);
        while !pending.is_empty() {
            let mut writer = client.new_multi_writer();
            let options = CreateMode::Ephemeral.with_acls(self.acls);
            // The index in `pending` of each operation.
            let mut purposes = Vec::new();
            for (index, (path, stand_in)) in pending.iter().enumerate() {
                if let Some((path, record)) = stand_in {
                    (writer.add_create(path, &record.to_bytes(), &options)).map_err(translate)?;
                    purposes.push(index);
                }
                writer.add_delete(path, None).map_err(translate)?;
                purposes.push(index);
            }
            if forced {
                self.marker.touch(&mut writer).map_err(translate)?;
            }
            let answered = commit(writer).await;
            if !matches!(answered, Ok(Err(_))) {
                for (path, record) in pending.iter().filter_map(|(_, stand_in)| stand_in.as_ref()) {
                    self.remove_after(client, path, record.span);
                }
            }
            match answered? {
                Ok(_) => return Ok(true),
                Err((index, error @ (Error::NoNode | Error::NodeExists)))
                    if index < purposes.len() =>
                {
                    // A stand-in that is there already shows that an earlier reply was lost.
                    removed_earlier |= error == Error::NodeExists;
                    pending.swap_remove(purposes[index]);
                }
                Err((_, Error::NoNode | Error::BadVersion))
                    if marker_attempts < MARKER_ATTEMPTS =>
                {
                    marker_attempts += 1;
                    self.marker.load(client).await?;
                }
                Err((_, error)) => return Err(translate(error)),
            }
        }
        Ok(removed_earlier)
    }

    /// If the client ends first, its runtime drops this task and the driver together, and the session
    /// is left to expire.
    fn remove_after(&self, client: &Client, path: &str, span: Duration) {
        let (client, path) = (client.clone(), path.to_owned());
        self.stand_in_timers.spawn(async move {
            sleep(span).await;
            while answer_if_present(client.delete(&path, None)).await.is_err()
                && !client.state().is_terminated()
            {
                sleep(RETRY_PAUSE).await;
            }
        });
    }
}

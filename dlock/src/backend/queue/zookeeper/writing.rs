//! Changing queues, with one transaction for a whole batch.
//!
//! A transaction fails as a whole, so it is built on a guess of which nodes exist. If the guess is wrong,
//! or an earlier reply was lost, the queues are read and the transaction is built again.

use foldhash::{HashMap, HashSet};
use futures_util::future::join;
use zookeeper_client::{Client, CreateMode, Error, MultiWriteResult, MultiWriter};

use super::error::{answer, commit, translate};
use super::layout;
use super::marker::MarkerVersion;
use super::parents::make_folder;
use super::reading::children_of;
use super::session::ZooSession;
use crate::backend::queue::store::{Action, Applied, Step};
use crate::backend::queue::{Result, locked};
use crate::clock::Moment;

const ATTEMPTS: usize = 6;

/// What one operation of a transaction does.
enum Write<'a> {
    CheckMarker(MarkerVersion),
    Delete(&'a Step),
    Parent(&'a Step),
    Entry(&'a Step),
}

impl ZooSession {
    /// The result has the queues that are new, and so need not be read. If a step asks for spare fences,
    /// it also has a zxid that the server has reached.
    pub async fn write(&self, client: &Client, steps: &[&Step]) -> Result<(Applied, Option<u64>)> {
        let changes =
            |step: &&Step| matches!(step.action, Action::Leave { .. } | Action::Join { .. });
        let steps: Vec<_> = steps.iter().copied().filter(changes).collect();
        let in_doubt = |step: &&Step| locked(&self.nodes).get(&step.owner) == Some(&None);
        if steps.iter().any(in_doubt) {
            // The lost request may have gone through another server.
            answer(client.sync("/")).await?;
            self.survey(client, &steps).await?;
        }
        self.marker.vouch_for_server(client).await?;
        let spare_fences = steps.iter().map(|step| step.spare_fences()).max();
        for attempt in 1..=ATTEMPTS {
            let sent = Moment::now();
            let mut writer = client.new_multi_writer();
            let writes = self.plan(&mut writer, &steps).map_err(translate)?;
            self.mark_entries(&writes, true);
            let reserve = self.use_up_zxids(client, spare_fences.unwrap_or(0));
            let (committed, zxid) = join(commit(writer), reserve).await;
            let (index, error) = match committed? {
                Ok(results) => return Ok((self.record(&steps, &writes, results, sent), zxid)),
                Err(refusal) => refusal,
            };
            self.mark_entries(&writes, false);
            match (writes.get(index), error) {
                (Some(Write::CheckMarker(_)), _) => drop(self.marker.load(client).await?),
                (Some(Write::Parent(_)), Error::NoNode) => {
                    make_folder(client, &self.layout, self.acls).await?
                }
                (_, Error::NoNode | Error::NodeExists) if attempt < ATTEMPTS => {
                    self.survey(client, &steps).await?;
                }
                (_, error) => return Err(translate(error)),
            }
        }
        Err(translate(Error::NoNode))
    }

    fn plan<'a>(
        &self,
        writer: &mut MultiWriter<'_>,
        steps: &[&'a Step],
    ) -> Result<Vec<Write<'a>>, Error> {
        let nodes = locked(&self.nodes);
        let mut writes = Vec::with_capacity(2 * steps.len());
        let mut new_parents = HashSet::default();
        let joins = (steps.iter()).any(|step| matches!(step.action, Action::Join { .. }));
        if let Some(version) = self.marker.version().filter(|_| joins) {
            writer.add_check_version(&self.marker.path, version.number)?;
            writes.push(Write::CheckMarker(version));
        }
        for &step in steps {
            let Step { key, owner, action } = step;
            match (action, nodes.get(owner)) {
                (Action::Leave { .. }, Some(Some(name))) => {
                    writer.add_delete(&self.layout.entry(key, name.as_bytes()), None)?;
                    writes.push(Write::Delete(step));
                }
                (Action::Join { record, .. }, None) => {
                    if !self.parents.claim(key) && new_parents.insert(key) {
                        let options = CreateMode::Container.with_acls(self.acls);
                        writer.add_create(&self.layout.queue(key), &[], &options)?;
                        writes.push(Write::Parent(step));
                    }
                    let path = self.layout.new_entry(key, *owner, record.mode);
                    let options = CreateMode::EphemeralSequential.with_acls(self.acls);
                    writer.add_create(&path, &record.to_bytes(), &options)?;
                    writes.push(Write::Entry(step));
                }
                _ => {}
            }
        }
        Ok(writes)
    }

    fn mark_entries(&self, writes: &[Write<'_>], may_exist: bool) {
        let mut nodes = locked(&self.nodes);
        for write in writes {
            match write {
                Write::Entry(step) if may_exist => drop(nodes.insert(step.owner, None)),
                Write::Entry(step) => drop(nodes.remove(&step.owner)),
                _ => {}
            }
        }
    }

    fn record(
        &self,
        steps: &[&Step],
        writes: &[Write<'_>],
        results: Vec<MultiWriteResult>,
        sent: Moment,
    ) -> Applied {
        let now = Moment::now();
        for step in steps {
            match step.action {
                Action::Leave { .. } => self.parents.left(&step.key, now),
                _ => drop(self.parents.claim(&step.key)),
            }
        }
        let mut nodes = locked(&self.nodes);
        let mut applied = Applied::default();
        // Servers report the transaction's id for a container, but not for an entry.
        let mut fence = None;
        for (write, result) in writes.iter().zip(results) {
            match (write, result) {
                (Write::CheckMarker(version), _) => {
                    applied.evidence = Some(self.marker.checked(*version, sent));
                }
                (Write::Delete(step), _) => {
                    nodes.remove(&step.owner);
                    applied.found.insert(step.owner);
                }
                (Write::Parent(step), MultiWriteResult::Create { stat, .. }) => {
                    self.parents.made(&step.key);
                    fence = u64::try_from(stat.czxid).ok().filter(|&zxid| zxid > 0);
                    if fence.is_some() {
                        applied.queues.insert(step.key.clone(), Vec::new());
                    }
                }
                (Write::Entry(step), MultiWriteResult::Create { path, .. }) => {
                    let name = path.rsplit('/').next().unwrap_or_default();
                    nodes.insert(step.owner, Some(name.into()));
                    let mut entry = layout::entry(name.into());
                    entry.fence = fence;
                    if let Some(queue) = applied.queues.get_mut(&step.key) {
                        queue.push(entry);
                    }
                }
                _ => {}
            }
        }
        applied
    }

    /// Learns which parents and which of the steps' entries exist.
    async fn survey(&self, client: &Client, steps: &[&Step]) -> Result<()> {
        let keys: HashSet<_> = steps.iter().map(|step| &step.key).collect();
        let paths: Vec<_> = keys.iter().map(|key| self.layout.queue(key)).collect();
        let lists = children_of(client, &paths).await?;
        let queues: HashMap<_, _> = keys.iter().copied().zip(lists).collect();
        let mut nodes = locked(&self.nodes);
        for step in steps {
            let children = queues.get(&step.key).and_then(Option::as_ref);
            self.parents.seen(&step.key, children.is_some());
            let mut children = children.into_iter().flatten();
            match children.find(|name| layout::entry((*name).clone()).is_live_for(step.owner)) {
                Some(name) => nodes.insert(step.owner, Some(name.clone())),
                None => nodes.remove(&step.owner),
            };
        }
        Ok(())
    }
}

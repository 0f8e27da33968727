//! Sorting a batch's steps into as few requests as keep each key's order.

use std::sync::Arc;

use foldhash::HashMap;

use super::sessions::SharedSession;
use super::store::{Action, Step};
use crate::Mode;
use crate::backend::Key;

/// Steps for one request, each with the operation that it stands for.
pub(super) struct Group<Op> {
    pub session: SharedSession,
    pub jobs: Vec<(Step, Op)>,
}

/// The groups of one round run together, and rounds run one after another. Nearly every batch is one group.
pub(super) struct Rounds<Op> {
    rounds: Vec<Vec<Group<Op>>>,
    latest: HashMap<Key, Latest>,
}

/// The last round that has a step of one key.
struct Latest {
    round: usize,
    /// The group that has all of that round's steps of the key, if one has.
    group: Option<usize>,
    joined_as: Option<Mode>,
}

impl<Op> Rounds<Op> {
    pub fn new() -> Self {
        Self {
            rounds: Vec::new(),
            latest: HashMap::default(),
        }
    }

    /// Steps that leave must be added before those that join or look.
    pub fn add(&mut self, session: SharedSession, step: Step, op: Op) {
        let joins_as = match &step.action {
            Action::Join { record, .. } => Some(record.mode),
            _ => None,
        };
        let reads = matches!(step.action, Action::Join { .. } | Action::Look);
        let latest = self.latest.get(&step.key);
        let round = latest.map_or(0, |latest| {
            let with = latest
                .group
                .map(|group| &self.rounds[latest.round][group].session);
            let apart = !with.is_some_and(|with| Arc::ptr_eq(with, &session));
            // Entries that are added together get the same fence, which is right only for sharers.
            let ties = (latest.joined_as.zip(joins_as))
                .is_some_and(|(earlier, mode)| earlier != mode || mode == Mode::Exclusive);
            latest.round + usize::from(reads && (apart || ties))
        });
        if round == self.rounds.len() {
            self.rounds.push(Vec::new());
        }
        let groups = &mut self.rounds[round];
        let found = (groups.iter()).position(|group| Arc::ptr_eq(&group.session, &session));
        let group = found.unwrap_or_else(|| {
            let jobs = Vec::new();
            groups.push(Group { session, jobs });
            groups.len() - 1
        });
        let beside = latest.filter(|latest| latest.round == round);
        let latest = Latest {
            round,
            group: beside
                .is_none_or(|latest| latest.group == Some(group))
                .then_some(group),
            joined_as: joins_as.or(beside.and_then(|latest| latest.joined_as)),
        };
        self.latest.insert(step.key.clone(), latest);
        groups[group].jobs.push((step, op));
    }

    pub fn finish(self) -> Vec<Vec<Group<Op>>> {
        self.rounds
    }
}

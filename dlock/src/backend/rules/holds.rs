//! The holds of one key, indexed so that no operation has to look at them all.

use std::collections::{BTreeMap, BTreeSet};

use super::op::{Hold, Micros};
use crate::backend::Owner;
use crate::info::Mode;

/// All have one mode.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holds {
    by_owner: BTreeMap<Owner, Hold>,
    /// When each hold that is not kept ends.
    active_ends: BTreeSet<(Micros, Owner)>,
    kept_ends: BTreeSet<(Micros, Owner)>,
}

impl Holds {
    pub fn len(&self) -> usize {
        self.by_owner.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty()
    }

    /// How many are not kept.
    pub fn active(&self) -> usize {
        self.active_ends.len()
    }

    pub fn mode(&self) -> Option<Mode> {
        self.iter().next().map(|hold| hold.by.mode)
    }

    pub fn get(&self, owner: Owner) -> Option<&Hold> {
        self.by_owner.get(&owner)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Hold> {
        self.by_owner.values()
    }

    /// The kept holds, in the order in which they end.
    pub fn kept(&self) -> impl DoubleEndedIterator<Item = &Hold> {
        let ends = self.kept_ends.iter();
        ends.map(|(_, owner)| &self.by_owner[owner])
    }

    /// The hold that ends first.
    pub fn first_to_end(&self) -> Option<&Hold> {
        let firsts = self.active_ends.first().into_iter();
        let (_, owner) = firsts.chain(self.kept_ends.first()).min()?;
        self.get(*owner)
    }

    /// Replaces any hold of the same owner.
    pub fn insert(&mut self, hold: Hold) {
        let owner = hold.by.owner;
        self.remove(owner);
        self.ends_of(&hold).insert((hold.until, owner));
        self.by_owner.insert(owner, hold);
    }

    pub fn remove(&mut self, owner: Owner) -> Option<Hold> {
        let hold = self.by_owner.remove(&owner)?;
        self.ends_of(&hold).remove(&(hold.until, owner));
        Some(hold)
    }

    /// Removes the owner's hold, unless it is kept.
    pub fn remove_active(&mut self, owner: Owner) -> Option<Hold> {
        self.get(owner).filter(|hold| !hold.is_kept())?;
        self.remove(owner)
    }

    /// Removes one hold that ended before `time`.
    pub fn pop_ended(&mut self, time: Micros) -> Option<Hold> {
        let ended = self.first_to_end().filter(|hold| hold.until < time)?;
        self.remove(ended.by.owner)
    }

    fn ends_of(&mut self, hold: &Hold) -> &mut BTreeSet<(Micros, Owner)> {
        if hold.is_kept() {
            &mut self.kept_ends
        } else {
            &mut self.active_ends
        }
    }
}

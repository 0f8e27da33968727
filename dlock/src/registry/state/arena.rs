//! Records addressed by small typed ids, and lists through them that allocate nothing.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use slab::Slab;

/// The address of a record that is known to exist. One that may outlive its record is a [`WeakId`].
pub(super) struct Id<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    pub fn from_bits(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(|bits| Self(bits, PhantomData))
    }

    pub fn bits(self) -> u32 {
        self.0.get()
    }

    fn from_slot(slot: usize) -> Self {
        // The top bit is left free, so that a status can say which arena its place is in.
        let bits = i32::try_from(slot + 1).expect("fewer than two billion records");
        Self::from_bits(bits as u32).expect("slots are numbered from one")
    }

    fn slot(self) -> usize {
        self.bits() as usize - 1
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> PartialOrd for Id<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Id<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

/// The address of a record that may be gone. Its generation keeps it from naming a later one in that slot.
pub(super) struct WeakId<T> {
    id: Id<T>,
    generation: u32,
}

impl<T> Clone for WeakId<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for WeakId<T> {}

/// The two ends of a list of an arena's records.
pub(super) struct List<T> {
    pub first: Option<Id<T>>,
    pub last: Option<Id<T>>,
}

impl<T> List<T> {
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        let (first, last) = (None, None);
        Self { first, last }
    }
}

struct Node<T> {
    record: T,
    generation: u32,
    previous: Option<Id<T>>,
    next: Option<Id<T>>,
}

/// Owns records, each of which is in exactly one [`List`].
pub(super) struct Arena<T> {
    nodes: Slab<Node<T>>,
    next_generation: u32,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self {
            nodes: Slab::new(),
            next_generation: 0,
        }
    }
}

impl<T> Arena<T> {
    pub fn push(&mut self, list: &mut List<T>, record: T) -> Id<T> {
        let (previous, next) = (None, None);
        self.next_generation = self.next_generation.wrapping_add(1);
        let id = Id::from_slot(self.nodes.insert(Node {
            record,
            generation: self.next_generation,
            previous,
            next,
        }));
        self.link(list, id);
        id
    }

    pub fn remove(&mut self, list: &mut List<T>, id: Id<T>) -> T {
        self.unlink(list, id);
        self.nodes.remove(id.slot()).record
    }

    /// Moves a record to the back of another list.
    pub fn transfer(&mut self, id: Id<T>, from: &mut List<T>, to: &mut List<T>) {
        self.unlink(from, id);
        self.link(to, id);
    }

    fn link(&mut self, list: &mut List<T>, id: Id<T>) {
        let node = &mut self.nodes[id.slot()];
        (node.previous, node.next) = (list.last, None);
        match list.last.replace(id) {
            Some(last) => self.nodes[last.slot()].next = Some(id),
            None => list.first = Some(id),
        }
    }

    fn unlink(&mut self, list: &mut List<T>, id: Id<T>) {
        let Node { previous, next, .. } = self.nodes[id.slot()];
        match previous {
            Some(previous) => self.nodes[previous.slot()].next = next,
            None => list.first = next,
        }
        match next {
            Some(next) => self.nodes[next.slot()].previous = previous,
            None => list.last = previous,
        }
    }

    pub fn move_to_front(&mut self, list: &mut List<T>, id: Id<T>) {
        self.unlink(list, id);
        let node = &mut self.nodes[id.slot()];
        (node.previous, node.next) = (None, list.first);
        match list.first.replace(id) {
            Some(first) => self.nodes[first.slot()].previous = Some(id),
            None => list.last = Some(id),
        }
    }

    pub fn downgrade(&self, id: Id<T>) -> WeakId<T> {
        let generation = self.nodes[id.slot()].generation;
        WeakId { id, generation }
    }

    pub fn upgrade(&self, weak: WeakId<T>) -> Option<Id<T>> {
        let node = self.nodes.get(weak.id.slot())?;
        (node.generation == weak.generation).then_some(weak.id)
    }

    pub fn previous(&self, id: Id<T>) -> Option<Id<T>> {
        self.nodes[id.slot()].previous
    }

    pub fn next(&self, id: Id<T>) -> Option<Id<T>> {
        self.nodes[id.slot()].next
    }

    pub fn ids(&self, list: &List<T>) -> impl Iterator<Item = Id<T>> + use<'_, T> {
        std::iter::successors(list.first, |&id| self.next(id))
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.nodes.drain().map(|node| node.record)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn capacity(&self) -> usize {
        self.nodes.capacity()
    }
}

impl<T> Index<Id<T>> for Arena<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        &self.nodes[id.slot()].record
    }
}

impl<T> IndexMut<Id<T>> for Arena<T> {
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        &mut self.nodes[id.slot()].record
    }
}

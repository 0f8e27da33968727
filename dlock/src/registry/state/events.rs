//! What comes unasked: news from the store, and the draining and closing of the client.

use super::RegistryState;
use super::arena::Id;
use super::records::{Entry, KeyQueue, Phase, Position};
use crate::backend::Event;
use crate::clock::Moment;
use crate::{Error, LossReason};

impl RegistryState {
    pub fn on_event(&mut self, event: Event<'_>, now: Moment) {
        let key = match event {
            Event::Wake(key) | Event::Doubt(key) | Event::Lost(key, _) => key,
            Event::Reconnected => {
                for queue in self.queue_ids() {
                    self.renew_all(queue);
                    self.ask_again(queue);
                    self.advance(queue, now);
                }
                return;
            }
        };
        let Some(queue) = self.find_queue(key) else {
            return;
        };
        match event {
            Event::Lost(_, owner) => {
                if let Some(entry) = self.find_entry(owner)
                    && self.tables.entries[entry].queue == queue
                {
                    self.end_entry(entry, LossReason::Removed, now);
                }
            }
            Event::Doubt(_) => self.renew_all(queue),
            _ => self.ask_again(queue),
        }
        self.advance(queue, now);
    }

    /// Fails the waiters that are not part of some holder's work, now and from now on.
    pub fn drain(&mut self, now: Moment) {
        self.draining = true;
        for queue in self.queue_ids() {
            let (waiters, key) = (&self.tables.waiters, self.tables.queues[queue].key.clone());
            let all = waiters.ids(&self.tables.queues[queue].waiters);
            let new_work: Vec<_> = all.filter(|&waiter| !waiters[waiter].is_nested).collect();
            for waiter in new_work {
                self.refuse(waiter, Error::closed(Some(&key)));
            }
            self.advance(queue, now);
        }
    }

    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// Whether a drain has nothing left to wait for. Leaders do not count, since they never end.
    pub fn is_drained(&self) -> bool {
        self.draining && !self.closed && self.working == 0
    }

    /// Fails every waiter and ends every hold. What is left is their releases.
    pub fn close(&mut self, now: Moment) {
        self.closed = true;
        self.send_at = Moment::ZERO;
        for sleeper in std::mem::take(&mut self.sleepers).into_values() {
            self.effects.answer(sleeper, Error::closed(None));
        }
        for queue in self.queue_ids() {
            while let Some(waiter) = self.tables.queues[queue].waiters.first {
                let key = Some(self.tables.queues[queue].key.to_string());
                self.refuse(waiter, Error::Closed { key });
            }
            for entry in self.entry_ids(queue) {
                self.end_entry(entry, LossReason::Closed, now);
            }
            self.advance(queue, now);
        }
    }

    /// Fails whoever still waits once the driver has stopped, and forgets everything.
    ///
    /// It follows no list or index, since the driver may have stopped in the middle of a change.
    pub fn abandon(&mut self, now: Moment) {
        self.closed = true;
        let mut tables = std::mem::take(&mut self.tables);
        for waiter in tables.waiters.drain() {
            Position::Nowhere.assign(&waiter.status);
            self.effects
                .answer(waiter.caller, Error::closed(Some(&waiter.status.key)));
        }
        for entry in tables.entries.drain() {
            let caller = match entry.phase {
                Phase::Contending { .. } => None,
                Phase::Granted(hold) => {
                    Position::Nowhere.assign(&hold.holder);
                    let _ = hold.holder.end(LossReason::Closed, now);
                    self.effects.changed.push(hold.holder);
                    hold.extension.and_then(|extension| extension.caller)
                }
                Phase::Retired(release) => release.unlocker.and_then(|unlocker| unlocker.caller),
            };
            if let Some(caller) = caller {
                self.effects
                    .answer(caller, Error::closed(Some(&tables.queues[entry.queue].key)));
            }
        }
        self.epochs = Default::default();
        self.releasing = 0;
    }

    fn renew_all(&mut self, queue: Id<KeyQueue>) {
        for entry in self.entry_ids(queue) {
            if matches!(self.tables.entries[entry].phase, Phase::Granted(_)) {
                self.renew(entry);
            }
        }
    }

    fn end_entry(&mut self, entry: Id<Entry>, reason: LossReason, now: Moment) {
        match self.tables.entries[entry].phase {
            Phase::Contending { .. } => self.retire(entry, now),
            Phase::Granted(_) => self.lose(entry, reason, now),
            // Its release may have been put off.
            Phase::Retired(_) if self.tables.entries[entry].timer != Moment::NEVER => {
                self.set_entry_timer(entry, now);
            }
            Phase::Retired(_) => {}
        }
    }
}

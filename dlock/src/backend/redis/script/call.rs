//! Writes a call of the script.

use std::time::Duration;

use super::{Marker, Script, record};
use crate::Mode;
use crate::backend::redis::Shared;
use crate::backend::redis::config::{Address, Layout};
use crate::backend::redis::names::slot_of;
use crate::backend::redis::resp::Command;
use crate::backend::redis::step::{Action, Detail, Step, Task};
use crate::backend::{ForceTarget, KeepAs};

/// For more, `uncontended.lua` is quicker.
const MOST_LONE_ACQUIRES: usize = 8;

/// What the script is told besides its steps.
#[derive(Clone, Copy)]
pub(in crate::backend::redis) struct Call<'a> {
    pub shared: &'a Shared,
    pub address: &'a Address,
    pub stem: &'a [u8],
    pub access: KeyAccess,
    pub has_msetex: bool,
    pub marker_name: &'a [u8],
    pub marker: MarkerCheck<'a>,
    /// The slot is still on its way to this node, so only the lock's own key may be touched.
    pub importing: bool,
    /// This client would hear a message.
    pub listening: bool,
    /// The fence to grant if it is high enough, or zero.
    pub proposal: u64,
}

/// Which keys a server lets a script reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::backend::redis) enum KeyAccess {
    Any,
    /// Those in any slot of this node of a cluster, but it may declare the keys of only one slot.
    OwnSlots,
    /// Only those that it declares.
    Declared,
}

/// What the script does about the marker.
#[derive(Clone, Copy)]
pub(in crate::backend::redis) enum MarkerCheck<'a> {
    Skip,
    /// It verifies the marker only if it is not this one, whose grace period is over.
    Expect(&'a Marker),
    Verify(&'a ServerHints),
    /// It writes a new one, because the server's clock has jumped.
    Replace(&'a ServerHints),
}

/// What `INFO` told the client, for a server that refuses it in scripts.
#[derive(Clone, Debug, Default)]
pub(in crate::backend::redis) struct ServerHints {
    /// Hex digits, or empty.
    pub run_id: String,
    pub never_evicts: bool,
}

impl Call<'_> {
    /// With `send_source`, the command also loads the script, which the server has been found to lack.
    pub fn encode(&self, steps: &[Step], send_source: bool) -> Command {
        let script = Script::of(self.shared.config.layout);
        let on_cluster = self.access == KeyAccess::OwnSlots;
        let mut command = Command::with_capacity(512 + 96 * steps.len());
        match send_source {
            true => command.arg("EVAL").arg(script.source),
            false => command.arg("EVALSHA").arg(&*script.hash),
        };
        self.declare_keys(steps, &mut command);

        let is_about_a_hold =
            |step: &&Step| matches!(step.task.action, Action::Release | Action::Renew);
        command.arg(match self.marker {
            MarkerCheck::Expect(marker) if self.is_lone(steps) => match marker.has_ledger {
                true => "ledger",
                false => "lone",
            },
            _ => "",
        });
        command.number(steps.len());
        command.number(steps.iter().take_while(is_about_a_hold).count());
        command.arg(match self.marker {
            MarkerCheck::Skip => "-",
            MarkerCheck::Expect(marker) => &marker.text,
            MarkerCheck::Verify(_) | MarkerCheck::Replace(_) => "",
        });
        let mut text = String::with_capacity(96);
        self.write_settings(send_source, &mut text);
        command.arg(&text).arg(self.stem);
        for step in steps {
            command.arg(record::id(step.owner).as_slice());
        }
        if on_cluster {
            let (names, mut name) = (&self.shared.config.names, Vec::new());
            for step in steps {
                names.write_lock(&step.key, &mut name);
                names.write_slot_stem(slot_of(&name), &mut name);
                command.arg(name.as_slice());
            }
            self.add_names(steps, &mut command);
        }
        let mut last = 0;
        for run in steps.chunk_by(|a, b| a.task == b.task) {
            last += run.len();
            let task = &run[0].task;
            write_task(task, &mut text);
            command.number(last).arg(&text);
            command.number(millis(task.duration));
            self.write_stored_text(task, &mut text);
            command.arg(&text);
        }
        command
    }

    /// Whether the call has the shape that `lone.lua` is written for.
    fn is_lone(&self, steps: &[Step]) -> bool {
        let is_release = |step: &&Step| shortcut(&step.task) == 'd';
        let acquires = &steps[steps.iter().take_while(is_release).count()..];
        let is_plain = |step: &Step| shortcut(&step.task) == 'a' && step.task == acquires[0].task;
        self.access == KeyAccess::Any
            && self.proposal == 0
            && !steps.is_empty()
            && acquires.len() <= MOST_LONE_ACQUIRES
            && acquires.iter().all(is_plain)
    }

    /// The marker comes first, so a proxy that routes a script by its first key sends all of them to one server.
    fn declare_keys(&self, steps: &[Step], command: &mut Command) {
        let config = &self.shared.config;
        match (self.access, steps) {
            (KeyAccess::Any, _) => {
                command.number(2 + steps.len());
                self.add_names(steps, command);
            }
            (KeyAccess::OwnSlots, [step]) => {
                config.names.add_lock(&step.key, command.number(1));
            }
            (KeyAccess::OwnSlots, _) => {
                command.number(0);
            }
            (KeyAccess::Declared, _) => {
                let mut others = vec![
                    [self.marker_name, b":holds"].concat(),
                    [self.marker_name, b":clock"].concat(),
                ];
                let mut name = Vec::new();
                for step in steps {
                    config.names.write_lock(&step.key, &mut name);
                    others.push([self.stem, b"queue:", &name].concat());
                    if config.layout == Layout::Redisson {
                        others.push(
                            config
                                .names
                                .redisson("redisson_lock_token", &step.key)
                                .into(),
                        );
                    }
                }
                command.number(2 + steps.len() + others.len());
                self.add_names(steps, command);
                for other in others {
                    command.arg(other);
                }
            }
        }
    }

    /// The script's `names`: the marker, the fence counter and the locks.
    fn add_names(&self, steps: &[Step], command: &mut Command) {
        command.arg(self.marker_name).joined(self.stem, b"fence");
        for step in steps {
            self.shared.config.names.add_lock(&step.key, command);
        }
    }

    fn write_settings(&self, lacked_script: bool, text: &mut String) {
        let hints = match self.marker {
            MarkerCheck::Verify(hints) | MarkerCheck::Replace(hints) => Some(hints),
            MarkerCheck::Skip | MarkerCheck::Expect(_) => None,
        };
        let expects_ledger =
            matches!(self.marker, MarkerCheck::Expect(marker) if marker.has_ledger);
        let flags = [
            ('C', self.access == KeyAccess::OwnSlots),
            ('E', expects_ledger),
            ('I', self.importing),
            ('J', matches!(self.marker, MarkerCheck::Replace(_))),
            ('K', hints.is_some_and(|hints| hints.never_evicts)),
            ('L', self.listening),
            ('M', self.has_msetex),
            ('N', lacked_script),
            ('P', self.proposal > 0),
        ];
        text.extend(
            flags
                .iter()
                .filter_map(|(flag, is_set)| is_set.then_some(flag)),
        );
        let config = &self.shared.config;
        push_numbers(
            &[
                millis(config.grace),
                self.proposal,
                config.login.database.into(),
            ],
            text,
        );
        text.push_str(hints.map_or("", |hints| &hints.run_id));
    }

    /// The end of a new hold's text, or the value to keep.
    fn write_stored_text(&self, task: &Task, text: &mut String) {
        text.clear();
        match (&task.detail, task.action) {
            (Detail::Keep(KeepAs::Value(value)), _) => text.push_str(value),
            (_, Action::Try | Action::Wait | Action::Retry | Action::Stamp | Action::Refill) => {
                let (note, value) = (task.note.as_deref(), task.value.as_deref());
                record::write_holder(&self.shared.process, note, value, text);
            }
            _ => {}
        }
    }
}

fn write_task(task: &Task, text: &mut String) {
    text.clear();
    text.extend([shortcut(task), ' ']);
    text.push_str(task.action.name());
    match task.mode {
        Mode::Exclusive => text.push_str(" x"),
        Mode::Shared => text.push_str(" s"),
        Mode::Counted { permits } => text.extend([" ", itoa::Buffer::new().format(permits)]),
    }
    push_numbers(&[task.fence, task.ticket], text);
    match &task.detail {
        Detail::None => {}
        Detail::Once => text.push_str("once"),
        Detail::Replaces(owner) => text.push_str(&owner.to_string()),
        Detail::Keep(reason) => text.push(record::state_for(reason)),
        Detail::Force(ForceTarget::All) => text.push_str("all"),
        Detail::Force(ForceTarget::Value) => text.push_str("value"),
        // Prefixed, so that no id can be taken for one of the words above.
        Detail::Force(ForceTarget::Holder(id)) => text.extend(["dlock:", id]),
    }
}

/// Adds numbers, with a space on each side of each. `write!` takes several times as long.
fn push_numbers(numbers: &[u64], text: &mut String) {
    for &number in numbers {
        text.push(' ');
        text.push_str(itoa::Buffer::new().format(number));
    }
    text.push(' ');
}

/// Rounded up, so that nothing ends early.
fn millis(span: Duration) -> u64 {
    let part = span.subsec_nanos().div_ceil(1_000_000);
    span.as_secs()
        .saturating_mul(1000)
        .saturating_add(part.into())
}

/// The branch of `uncontended.lua` that may finish the task.
fn shortcut(task: &Task) -> char {
    match (task.action, &task.detail) {
        _ if task.mode != Mode::Exclusive => '-',
        (Action::Try | Action::Wait, Detail::None) => 'a',
        (Action::Try | Action::Wait, Detail::Once) => 'o',
        (Action::Release, Detail::None) => 'd',
        (Action::Renew, _) if !task.duration.is_zero() => 'r',
        _ => '-',
    }
}

//! What dlock 0.1.0 makes of a journal. It is frozen, and shares no code with today's rules.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub mode: String,
    pub fence: i64,
    pub since: i64,
    pub until: i64,
    pub kept: bool,
    /// `OWNER MODE PID HOST`, and perhaps a value.
    who: String,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub time: i64,
    pub fence: i64,
    pub holds: BTreeMap<String, Hold>,
    /// The owner, the mode and the end of each place.
    pub queue: Vec<(String, String, i64)>,
    /// The fences that the last record granted.
    pub granted: Vec<i64>,
}

impl State {
    /// `None` if it cannot read the journal.
    pub fn replay(journal: &str) -> Option<Self> {
        let mut state = Self::default();
        for line in journal.lines() {
            let mut parts = line.split(',').map(|part| Vec::from_iter(part.split(' ')));
            let ["1", time, _, floor] = parts.next()?[..] else {
                return None;
            };
            state.advance(time.parse().ok()?);
            state.fence = state.fence.max(floor.parse().ok()?);
            state.granted.clear();
            let fence = state.fence.max(state.time) + 1;
            parts.try_for_each(|fields| state.apply(&fields, fence))?;
        }
        Some(state)
    }

    pub fn advance(&mut self, time: i64) {
        self.time = time;
        self.holds.retain(|_, hold| hold.until >= time);
        self.queue.retain(|place| place.2 >= time);
    }

    pub fn snapshot(&self) -> String {
        let mut text = format!("1 {} 0 {}", self.time, self.fence);
        for hold in self.holds.values() {
            let verb = if hold.kept { "kept" } else { "held" };
            let (fence, since, until) = (hold.fence, hold.since, hold.until);
            text += &format!(",{verb} {fence} {since} {until} {}", hold.who);
        }
        for (owner, mode, until) in &self.queue {
            text += &format!(",queued {until} {owner} {mode}");
        }
        text + "\n"
    }

    fn apply(&mut self, fields: &[&str], fence: i64) -> Option<()> {
        let number = |text: &str| text.parse::<i64>().ok();
        match *fields {
            [verb @ ("try" | "wait"), span, ref who @ ..] if matches!(who.len(), 4 | 5) => {
                self.take(who, number(span)?, verb == "wait", fence);
            }
            ["renew", span, owner] => {
                if let Some(hold) = self.holds.get_mut(owner).filter(|hold| !hold.kept) {
                    hold.until = hold.until.max(self.time + number(span)?);
                }
            }
            ["free", keep, owner] => {
                self.queue.retain(|place| place.0 != owner);
                if let Some(hold) = self.holds.get_mut(owner).filter(|hold| !hold.kept) {
                    (hold.kept, hold.until) = (true, self.time + number(keep)?);
                    if keep == "0" {
                        self.holds.remove(owner);
                    }
                }
            }
            ["unlock"] => self.holds.clear(),
            [verb @ ("held" | "kept"), fence, since, until, ref who @ ..]
                if matches!(who.len(), 4 | 5) =>
            {
                let times = [number(since)?, number(until)?];
                self.insert(who, number(fence)?, times, verb == "kept");
            }
            ["queued", until, owner, mode] => {
                self.queue.push((owner.into(), mode.into(), number(until)?));
            }
            _ => return None,
        }
        Some(())
    }

    fn take(&mut self, who: &[&str], span: i64, wait: bool, fence: i64) {
        let (owner, mode) = (who[0], who[1]);
        let permits = |mode: &str| mode.parse::<usize>().ok();
        let held = self.holds.values().next().map(|hold| &*hold.mode);
        let mut modes = held.into_iter().chain(self.queue.iter().map(|it| &*it.1));
        if permits(mode).is_some() && modes.any(|other| permits(other).is_some() && other != mode) {
            return;
        }
        let capacity = match mode {
            _ if held.is_some_and(|held| held != mode) => 0,
            "x" => 1,
            _ => permits(mode).unwrap_or(usize::MAX),
        };
        let position = self.queue.iter().position(|place| place.0 == owner);
        let ahead = &self.queue[..position.unwrap_or(self.queue.len())];
        let is_next =
            ahead.len() + self.holds.len() < capacity && ahead.iter().all(|it| it.1 == mode);
        let earlier = self.holds.get(owner);
        if earlier.is_some_and(|hold| hold.kept) {
            return;
        }
        if earlier.is_some() || is_next {
            let until = earlier.map_or(0, |hold| hold.until).max(self.time + span);
            self.queue.retain(|place| place.0 != owner);
            self.fence = self.fence.max(fence + if mode == "x" { 255 } else { 0 });
            self.granted.push(fence);
            self.insert(who, fence, [self.time, until], false);
        } else if wait {
            let place = (owner.into(), mode.into(), self.time + 3_000_000);
            match position {
                Some(position) => self.queue[position] = place,
                None => self.queue.push(place),
            }
        }
    }

    fn insert(&mut self, who: &[&str], fence: i64, [since, until]: [i64; 2], kept: bool) {
        let hold = Hold {
            mode: who[1].into(),
            fence,
            since,
            until,
            kept,
            who: who.join(" "),
        };
        self.holds.insert(who[0].into(), hold);
    }
}

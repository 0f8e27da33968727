//! One node's view of the cluster's members, from `CLUSTER NODES`.

use std::ops::RangeInclusive;

use crate::backend::StoreError;
use crate::backend::redis::node::Session;
use crate::backend::redis::resp::{Value, command, parse};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub id: String,
    pub is_myself: bool,
    /// Whether it is thought to have failed, as it must be before its replica is elected.
    pub is_suspected: bool,
    /// The id of the primary that it replicates, or `-`.
    pub primary: String,
    /// It rises when the node takes over slots.
    pub config_epoch: u64,
    /// In order, with neighbours joined.
    pub slots: Vec<RangeInclusive<usize>>,
    /// Whether a slot is on its way in or out. A node tells that only of itself.
    pub is_migrating: bool,
}

/// `None` if the node refuses the command.
pub(super) async fn read(session: &Session) -> Result<Option<Vec<Member>>, StoreError> {
    let reply = session.connection.ask([command(&["CLUSTER", "NODES"])]);
    Ok(match reply.await.inspect_err(|_| session.retire())? {
        [Value::Error(_)] => None,
        [text] => Some(
            parse::<String>(text)?
                .lines()
                .filter_map(parse_line)
                .collect(),
        ),
    })
}

fn parse_line(line: &str) -> Option<Member> {
    let fields: Vec<_> = line.split(' ').collect();
    let [id, _, flags, primary, _, _, config_epoch, _, slots @ ..] = fields.as_slice() else {
        return None;
    };
    let range = |text: &&str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Some(Member {
        id: (*id).into(),
        is_myself: flags.split(',').any(|flag| flag == "myself"),
        is_suspected: flags
            .split(',')
            .any(|flag| matches!(flag, "fail" | "fail?")),
        primary: (*primary).into(),
        config_epoch: config_epoch.parse().ok()?,
        slots: slots.iter().filter_map(range).collect(),
        is_migrating: slots.iter().any(|text| text.starts_with('[')),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_slots_migrations_and_suspicions() {
        let line = "a1 127.0.0.1:7000@17000,host myself,master,nofailover - 0 0 7 connected 0-5 9 [9->-b2]";
        let expected = Member {
            id: "a1".into(),
            is_myself: true,
            is_suspected: false,
            primary: "-".into(),
            config_epoch: 7,
            slots: vec![0..=5, 9..=9],
            is_migrating: true,
        };
        assert_eq!(parse_line(line), Some(expected));

        let replica = parse_line("c3 :0@0 slave,fail? a1 1 2 7 disconnected").unwrap();
        assert!(replica.is_suspected && !replica.is_migrating && replica.slots.is_empty());
        assert_eq!(replica.primary, "a1");
        assert_eq!(parse_line("c3 :0@0"), None);
    }
}

use super::*;

const GRACE: Duration = Duration::from_secs(2);
const TAKE: &str = "1 10 7 0,try 100 a x 1 host\n";
const RENEW: &str = "1 20 8 0,renew 100 a\n";

fn replay(text: &str) -> Journal {
    Journal::replay(text, GRACE, None).unwrap()
}

#[test]
fn a_journal_with_no_record_or_a_foreign_one_is_not_replayed() {
    for text in ["", &format!("{TAKE}\n"), &format!("{TAKE}1 20 8 0,steal\n")] {
        assert!(Journal::replay(text, GRACE, None).is_none(), "{text:?}");
    }
}

#[test]
fn a_replay_is_continued_only_while_its_last_record_is_in_place() {
    // Reading the first record again would fail.
    let garbled = TAKE.replace("try", "???") + RENEW;
    let continued = Journal::replay(&garbled, GRACE, Some(replay(TAKE))).unwrap();
    assert_eq!(continued.state, replay(&(TAKE.to_owned() + RENEW)).state);

    let other_row = "1 10 9 0,try 100 b x 1 host\n".to_owned() + RENEW;
    let restarted = Journal::replay(&other_row, GRACE, Some(replay(TAKE))).unwrap();
    assert_eq!(restarted.outcomes, [Outcome::Absent]);
}

#[test]
fn a_row_that_0_1_cannot_read_is_compacted_at_once_unless_it_keeps_a_value() {
    for (record, is_overdue) in [
        (RENEW, false),
        ("1 20 8 0,takeover 100 a b x 1 host\n", true),
        ("1 20 8 0,done 100 b 42\n", true),
        ("1 20 8 0,done 100 a 42\n", false),
    ] {
        let compaction = replay(&(TAKE.to_owned() + record)).overdue_compaction();
        assert_eq!(compaction.is_some(), is_overdue, "{record}");
    }
}

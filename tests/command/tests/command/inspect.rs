//! `list`, `show`, `unlock`, `check`, `completions` and `--help`.

use serde_json::json;

use crate::fleet::Fleet;

#[test]
#[ignore = "needs redis-server"]
fn list_and_show_name_the_holder() {
    let fleet = Fleet::on_redis();
    let _other = fleet.hold(&["other"]);
    let holder = fleet.hold(&["job:1", "--lease", "1h"]);
    let (pid, fence) = (holder.process().0, fleet.line("fence"));
    let _waiter = fleet.start(&["job:1"], "true");
    fleet.wait_for_waiters("job:1", 1);

    let listed = fleet.json(&["list", "job:"]);
    assert_eq!(listed.as_array().unwrap().len(), 1);
    for lock in [&listed[0], &fleet.json(&["show", "job:1"])] {
        let shown = &lock["holders"][0];
        assert_eq!(
            (&lock["key"], &shown["mode"]),
            (&json!("job:1"), &json!("exclusive"))
        );
        assert_eq!(
            (&shown["pid"], shown["fence"].to_string()),
            (&json!(pid), fence.clone())
        );
        assert!((3_000_000..=3_600_000).contains(&shown["lease_left_ms"].as_u64().unwrap()));
        assert_eq!(
            (&shown["state"], &shown["note"]),
            (&json!("live"), &json!("sh"))
        );
        assert!(shown["age_ms"].as_u64().unwrap() < 600_000);
    }

    let table = fleet.call(&["list"]).expect(0).stdout;
    let [heading, first, second] = table.lines().collect::<Vec<_>>()[..] else {
        panic!("{table}");
    };
    assert!(
        first.starts_with("job:1 ") && second.starts_with("other "),
        "{table}"
    );
    assert!(first.contains(&format!("(pid {pid})")), "{table}");
    assert_eq!(first.find(&fence), heading.find("FENCE"), "{table}");
    let id = listed[0]["holders"][0]["id"].as_str().unwrap();
    let last_cells: Vec<_> = first.split_whitespace().rev().take(3).collect();
    assert_eq!(last_cells, [id, "sh", "live"]);
}

#[test]
#[ignore = "needs redis-server"]
fn unlock_says_what_it_removed() {
    let fleet = Fleet::on_redis();
    fleet
        .start(&["cron", "--min-hold", "1h"], "true")
        .finish()
        .expect(0);
    let report = fleet.json(&["unlock", "cron"]);
    assert_eq!(report["unlocked"], true);
    assert_eq!(report["holders"].as_array().unwrap().len(), 1);
    assert_eq!(report["holders"][0]["state"], "min-hold");

    assert_eq!(
        fleet.call(&["unlock", "cron"]).expect(0).stdout,
        "cron was not held\n"
    );
    let free = json!({"key": "cron", "holders": [], "waiters": 0});
    assert_eq!(fleet.json(&["show", "cron"]), free);
    assert!(
        fleet
            .call(&["show", "cron"])
            .expect(0)
            .stdout
            .contains(" free ")
    );
}

#[test]
#[ignore = "needs redis-server"]
fn unlock_can_name_one_holder() {
    let fleet = Fleet::on_redis();
    let [stuck, _sound] =
        ["stuck", "sound"].map(|note| fleet.hold(&["pool", "--permits", "2", "--note", note]));
    let holders = || {
        fleet.json(&["show", "pool"])["holders"]
            .as_array()
            .unwrap()
            .clone()
    };
    let chosen = holders().into_iter().find(|it| it["note"] == "stuck");
    let id = chosen.unwrap()["id"].as_str().unwrap().to_owned();

    let absent = fleet.call(&["unlock", "pool", "--holder", "nobody"]);
    assert_eq!(absent.expect(0).stdout, "pool was not held by nobody\n");
    let report = fleet.json(&["unlock", "pool", "--holder", &id]);
    assert_eq!(report["holders"].as_array().unwrap().len(), 1, "{report}");
    stuck.finish().complains(75, "no longer has it");
    let live: Vec<_> = holders()
        .into_iter()
        .filter(|it| it["state"] == "live")
        .collect();
    assert!(live.len() == 1 && live[0]["note"] == "sound", "{live:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn control_characters_never_reach_the_terminal() {
    let key = "é'\"\\\x1b[2J\n\x7f\u{9b}\u{202e}";
    let fleet = Fleet::on_redis();
    let _holder = fleet.hold(&[key, "--note", key]);
    assert_eq!(fleet.json(&["list"])[0]["key"], key);
    let table = fleet.call(&["list"]).stdout;
    assert!(
        table.contains(r#"é'"\\\u{1b}[2J\n\u{7f}\u{9b}\u{202e} "#),
        "{table}"
    );

    for words in [
        &["list"][..],
        &["list", "--json"],
        &["show", key],
        &["run", key, "-n", "--", "true"],
        &["unlock", key],
    ] {
        let outcome = fleet.call(words);
        let text = outcome.stdout + &outcome.stderr;
        assert!(text.contains("[2J\\n"), "{text:?}");
        assert!(
            !text.contains(['\x1b', '\x7f', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
}

#[test]
#[ignore = "needs redis-server"]
fn check_gives_codes_and_fails_if_a_lock_does() {
    let fleet = Fleet::on_redis();
    let report = fleet.json(&["check"]);
    assert!(report["round_trip_ms"].as_f64().unwrap() > 0.0);
    assert!(report["guarantees"][0].is_string(), "{report}");

    let text = fleet.call(&["check"]).expect(0).stdout;
    let findings = report["findings"].as_array().unwrap();
    assert!(!findings.is_empty());
    for finding in findings {
        let [kind, code] = ["kind", "code"].map(|field| finding[field].as_str().unwrap());
        assert!(text.contains(&format!("{kind:12}[{code}] ")), "{text}");
    }

    // It still answers, but refuses every write.
    fleet
        .redis()
        .call::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    fleet.call(&["check"]).complains(69, "replicas");

    fleet.redis().process().kill();
    fleet.call(&["check"]).complains(69, "unavailable");
}

#[test]
fn help_and_completions_need_no_store_and_show_no_password() {
    let fleet = Fleet::at("redis://:hunter2@127.0.0.1:1");
    for (words, expected) in [
        (&["--help"][..], "DLOCK_URL"),
        (&["run", "--help"], "--min-hold"),
        (&["completions", "bash"], "--min-hold"),
        (&["completions", "zsh"], "#compdef dlock"),
    ] {
        let text = fleet.call(words).expect(0).stdout;
        assert!(
            text.contains(expected) && !text.contains("hunter2"),
            "{text}"
        );
    }
}

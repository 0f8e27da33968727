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
fn control_characters_never_reach_the_terminal() {
    let key = "é'\"\\\x1b[2J\n\x7f\u{9b}\u{202e}";
    let fleet = Fleet::on_redis();
    let _holder = fleet.hold(&[key]);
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
fn check_reports_what_weakens_the_store() {
    let mut fleet = Fleet::on_redis();
    let report = fleet.json(&["check"]);
    assert!(report["round_trip_ms"].as_f64().unwrap() > 0.0);
    assert!(report["guarantees"][0].is_string(), "{report}");

    let evicting = [
        "CONFIG",
        "SET",
        "maxmemory",
        "100mb",
        "maxmemory-policy",
        "allkeys-lru",
    ];
    fleet.redis().call::<()>(&evicting);
    fleet.url += "?eviction=allow";
    let text = fleet.call(&["check"]).expect(0).stdout;
    let warns = |line: &str| line.starts_with("weakness") && line.contains("evict");
    assert!(text.lines().any(warns), "{text}");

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

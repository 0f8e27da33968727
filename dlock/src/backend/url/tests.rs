use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::StoreUrl;

fn parse(text: &str) -> StoreUrl {
    StoreUrl::parse(text).unwrap()
}

fn refusal(text: &str) -> String {
    let outcome = StoreUrl::parse(text).and_then(|url| url.finish());
    outcome.unwrap_err().to_string()
}

#[test]
fn every_part_is_read() {
    let mut url = parse("redis+sentinel://me:p%40ss@a:1,[::1]:2,c/main/3?prefix=App%3A");
    assert_eq!(url.scheme, "redis+sentinel");
    assert_eq!(url.user.as_deref(), Some("me"));
    assert_eq!(url.password.as_deref(), Some("p@ss"));
    let hosts: Vec<_> = url.hosts.iter().map(|host| host.address(9)).collect();
    assert_eq!(hosts, ["a:1", "[::1]:2", "c:9"]);
    assert_eq!(url.path, "/main/3");
    assert_eq!(url.take("prefix").as_deref(), Some("App:"));
    url.finish().unwrap();
}

#[test]
fn case_spaces_and_a_trailing_slash_change_nothing() {
    let typed = parse("  REDLOCK://A:1 , b:2/?Prefix = x \n");
    assert_eq!(typed, parse("redlock://a:1,b:2?prefix=x"));
}

#[test]
fn a_sqlite_url_is_all_path() {
    for (text, path) in [
        ("sqlite:Locks.db", "Locks.db"),
        ("sqlite://data/locks.db", "data/locks.db"),
        ("sqlite:///var/a@b:c.db", "/var/a@b:c.db"),
    ] {
        assert_eq!(parse(text).path, path);
    }
}

#[test]
fn durations_are_read_as_people_type_them() {
    for typed in ["90s", "1m 30s", "1m%2030s", "1M30S", " 90 s"] {
        let mut url = parse(&format!("redlock://a?max_lease={typed}"));
        let lease = url.take_duration("max_lease").unwrap();
        assert_eq!(lease, Some(Duration::from_secs(90)), "{typed}");
    }
}

#[test]
fn a_refusal_names_the_cause() {
    for (text, cause) in [
        ("", "must start with a scheme"),
        (
            "mysql://db/shop;user=app;password=hunter2",
            "has a ; between",
        ),
        ("localhost:6379", "must start with a scheme"),
        ("redis://host:99999", "port"),
        ("redis://my host", "holds a space"),
        ("redis://host?prefix", "name=value"),
        ("redis://host?a=1&A=2", "repeats the parameter \"a\""),
        ("redis://host?prefx=a", "unknown parameter \"prefx\""),
        ("redis://:12/34@host", "%2F"),
        ("redis://:%ff@host", "not UTF-8"),
    ] {
        assert!(refusal(text).contains(cause), "{text}: {}", refusal(text));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_read_or_refused(text in "(redis://|sqlite:)?[\\[\\]a1é:/?@,&=%# \0]{0,24}") {
        match StoreUrl::parse(&text) {
            Ok(url) => prop_assert!(url.hosts.iter().all(|host| !host.name.is_empty())),
            Err(error) => prop_assert!(error.to_string().starts_with("the URL ")),
        }
    }

    #[test]
    fn an_escaped_password_arrives_whole(password in "\\PC{1,20}") {
        let escaped = utf8_percent_encode(&password, NON_ALPHANUMERIC);
        prop_assert_eq!(parse(&format!("redis://:{escaped}@host")).password, Some(password));
    }

    #[test]
    fn an_unescaped_password_is_never_shown(password in "(zq|12|[:/?@,&=%# ]){1,8}") {
        let shown = match StoreUrl::parse(&format!("redis://me:{password}@host")) {
            // Errors of a connection name its address.
            Ok(url) => format!("{url:?} {:?} {:?}", url.hosts, url.finish()),
            Err(error) => format!("{error:?}"),
        };
        prop_assert!(!shown.contains("zq") && !shown.contains("12"), "{}", shown);
    }
}

//! URLs as other clients and providers write them. They are only parsed.

use dlock::backend::StoreError;
use dlock::{Client, Error};
use dlock_tests::process::free_port;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::assert_refusal;

/// A port where nothing listens, so that even a client that connected at once would stay on loopback.
fn parse(url: &str) -> Result<Client, Error> {
    Client::builder(url.replace("HOST", "127.0.0.1:1")).connect_lazy()
}

#[test]
fn the_urls_of_other_clients_are_accepted() {
    for url in [
        // Neon, Supabase, Vercel, PlanetScale, Azure, DigitalOcean and Cloud SQL
        "postgresql://u:p@HOST/db?sslmode=require&channel_binding=require",
        "postgres://u:p@HOST/db?options=endpoint%3Dep-cool-123&sslmode=require&connect_timeout=10",
        "postgres://postgres.abc:p@HOST/postgres?pgbouncer=true&connection_limit=1&supa=base-pooler.x",
        "postgres://u:p@HOST/db?workaround=supabase-pooler.vercel&schema=public&pool_timeout=0",
        "postgres://u:p@HOST/db?sslmode=verify-full&sslrootcert=system&sslnegotiation=direct",
        "postgres://HOST/db?user=me@server&password=p@ss&ssl=true",
        "mysql://u:p@HOST/db?sslaccept=strict",
        r#"mysql://u:p@HOST/db?ssl={"rejectUnauthorized":true}"#,
        "mysql://u:p@HOST/db?ssl-mode=REQUIRED",
        "postgres://u:p@/db?host=/nowhere/project:region:instance&sslmode=require",
        // libpq and sqlx
        "postgresql://%2Fnowhere%2FSockets/db",
        "postgresql://u@:5433/db?host=/nowhere",
        "postgresql://HOST,[::1]:1/db?target_session_attrs=read-write&load_balance_hosts=random",
        "postgresql:///db?host=127.0.0.1,127.0.0.2&port=1,2&target_session_attrs=any",
        "postgres://localhost:1?hostaddr=127.0.0.1&keepalives=1&keepalives_idle=30&gssencmode=disable",
        "postgres://HOST?options=-c%20a%3Db&options=-c+c%3Dd&options[search_path]=app",
        "postgres://HOST?statement-cache-capacity=0&application_name=app&client_encoding=UTF8",
        "postgres://HOST?sslmode=disable&sslrootcert=/no/such/file",
        "postgres://HOST?channel_binding=require&require_auth=scram-sha-256",
        "postgresql+psycopg2://HOST/db?sslmode=no-verify",
        "mysql://HOST/db?charset=utf8mb4&time-zone=%2B08:00&statement-cache-capacity=10",
        "mysql://HOST/db?ssl-mode=verify_identity&tls-sni-servername=db.example.com",
        "mysql2://HOST/db?reconnect=true&sslaccept=accept_invalid_certs",
        "mysql://HOST/db?parseTime=true&tls=skip-verify",
        "mysql://root@%2Fnowhere%2Fmysql.sock/db",
        // redis-rs, redis-py and ioredis
        "rediss://:p@HOST/#insecure",
        "rediss://HOST/2?protocol=resp3#insecure",
        "rediss://:p@HOST?ssl_cert_reqs=CERT_NONE&socket_timeout=5",
        "redis://default:p@HOST?family=0",
        "redis+unix:///nowhere/redis.sock?db=1&user=u&pass=p&protocol=3",
        "valkey+cluster://HOST/3",
    ] {
        parse(url).unwrap_or_else(|error| panic!("{url}: {error}"));
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("locks.db");
    parse(&format!(
        "sqlite:{}?mode=rwc&cache=shared&immutable=false",
        file.display()
    ))
    .unwrap();
}

#[test]
fn a_misspelling_or_a_demand_that_cannot_be_met_is_refused() {
    for (url, cause) in [
        ("postgres://HOST?tabel=locks", "unknown parameter \"tabel\""),
        ("postgres://HOST?sslmod=require", "unknown parameter"),
        ("mysql://HOST?pasword_file=a", "password_file"),
        ("rediss://HOST?tls_verfy=none", "tls_verify"),
        ("rediss://HOST?tls_verify=no", "full, ca, none"),
        ("rediss://HOST/#unsafe", "database number"),
        ("rediss://HOST?tls_server_name=a%20b", "must be a host name"),
        ("rediss://HOST?ssl=false", "turns TLS off"),
        ("redis://HOST?ssl=true", "rediss://"),
        ("redis://%2Fnowhere", "a path for a host"),
        (
            "redis://:p@HOST?password_file=a",
            "both a password and a password file",
        ),
        (
            "postgres://HOST?sslmode=disable&sslaccept=strict",
            "turns TLS off",
        ),
        (
            "postgres://HOST?sslmode=prefer&tls_server_name=a",
            "without TLS",
        ),
        (
            "postgres://HOST?sslmode=disable&channel_binding=require",
            "needs TLS",
        ),
        (
            "postgres://%2Fnowhere?channel_binding=require",
            "Unix socket",
        ),
        (
            "postgres://HOST?channel_binding=yes",
            "require, prefer or disable",
        ),
        (
            "postgres://HOST?require_auth=scram-sha-256",
            "channel_binding=require",
        ),
        ("postgres://HOST?gssencmode=require", "GSSAPI"),
        ("postgres://HOST?sslcrl=a", "revocation"),
        (
            "postgres://HOST?ssl_min_protocol_version=TLSv1.3",
            "TLS 1.2",
        ),
        (
            "postgres://HOST?target_session_attrs=standby",
            "only a primary",
        ),
        (
            "postgres://?host=127.0.0.1,127.0.0.2&port=1,2,3",
            "one port or one for each",
        ),
        ("postgres://HOST?port=many", "`port`"),
        ("postgres://HOST?sslcert=a&tls_cert=b", "mean the same"),
        ("mysql://HOST,HOST", "one host"),
        ("zks://HOST?tls_verify=none", "ZooKeeper's driver"),
        ("zks://HOST?tls_server_name=a", "ZooKeeper's driver"),
        ("sqlite:/nowhere/a.db?vfs=unix-none", "file locks"),
    ] {
        assert_refusal(parse(url), cause);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The password is not escaped, so parts of it end up in every part of the URL.
    #[test]
    fn no_store_panics_or_shows_a_password(
        scheme in select(&["redis", "rediss+cluster", "redis+sentinel", "redlock", "postgres", "mysql", "etcds", "zk"][..]),
        password in "(zq|[:/?@,&=%#\\[\\] é]|%2F){1,8}",
        query in "(&(host|port|hostaddr|options|sslmode|ssl|tls_ca|tls_verify|tls_server_name|password|user|db|channel_binding)=(require|none|,|/|1|%00|\\[|#|é){0,2}){0,3}",
    ) {
        // The last parameter is unknown, so no client is ever started.
        let url = format!("{scheme}://me:{password}@HOST/?{query}&unknown=1");
        let error = parse(&url).unwrap_err();
        prop_assert!(!format!("{error} {error:?}").contains("zq"), "{url}: {error:?}");
    }
}

#[tokio::test]
async fn a_report_of_an_error_says_its_cause_once() {
    let mut schemes = vec!["redis", "postgres", "mysql"];
    schemes.extend(cfg!(feature = "etcd").then_some("etcd"));
    for scheme in schemes {
        let url = format!("{scheme}://127.0.0.1:{}", free_port());
        let error = anyhow::Error::from(Client::connect(url).await.unwrap_err());
        let report = format!("{error:#}");
        assert_eq!(report.matches("Connection refused").count(), 1, "{report}");
    }
    let error = anyhow::Error::from(parse("redis://HOST?prefx=a").unwrap_err());
    assert_eq!(
        format!("{error:#}").matches("prefx").count(),
        1,
        "{error:#}"
    );
}

#[test]
fn the_error_of_a_driver_can_still_be_inspected() {
    let cause = std::io::Error::other("refused");
    let error = StoreError::with_source(dlock::backend::StoreErrorKind::Config, "refused", cause);
    assert!(error.driver_error().unwrap().is::<std::io::Error>());
}

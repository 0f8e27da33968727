//! URLs and TLS.

use dlock::{Client, Error};
use dlock_tests::certs::Certs;
use dlock_tests::servers::ensemble::Setup;

use crate::support::{Store, assert_busy, assert_refused, connect};

on_both![tls_checks_both_sides];

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    let not_pem = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let refuse = |url: &str, words| assert_refused(Client::builder(url).connect_lazy(), words);
    let schemes = if cfg!(feature = "etcd") {
        &["zk", "etcd"][..]
    } else {
        &["zk"]
    };
    for scheme in schemes {
        for (rest, words) in [
            ("://", "needs a host"),
            ("+tls://127.0.0.1", "for TLS, use"),
            ("://app@127.0.0.1", "a user and a password"),
            ("://:s3cret@127.0.0.1", "a user and a password"),
            ("://app:s3cret@127.0.0.1?prefx=a", "tls_ca, tls_cert"),
            ("://127.0.0.1?tls_ca=ca.pem", "TLS parameters"),
            (
                "s://127.0.0.1?tls_ca=missing.pem",
                "`tls_ca` that cannot be read",
            ),
            (&format!("s://127.0.0.1?tls_ca={not_pem}"), "not a PEM file"),
            (
                &format!("://127.0.0.1?prefix={}", "a".repeat(1025)),
                "1024 bytes",
            ),
        ] {
            refuse(&format!("{scheme}{rest}"), words);
        }
    }
    refuse("zks://127.0.0.1", "needs `tls_ca`");
    refuse("zk://127.0.0.1/a/../b", "ZooKeeper refuses");
    refuse("zk://127.0.0.1?prefix=a%00", "ZooKeeper refuses");
    #[cfg(feature = "etcd")]
    refuse("etcd://127.0.0.1/app", "?prefix=");
}

async fn tls_checks_both_sides<S: Store>() {
    let (certs, strangers) = (Certs::generate(), Certs::generate());
    let store = S::start(Setup {
        certs: Some(&certs),
        ..Setup::SINGLE
    });
    let url = |server: &Certs, client: &Certs| {
        format!(
            "{}s://127.0.0.1:{}?tls_ca={}&tls_cert={}&tls_key={}",
            S::SCHEME,
            store.members()[0].tls_port,
            server.ca.display(),
            client.client_cert.display(),
            client.client_key.display(),
        )
    };
    let client = connect(&url(&certs, &certs)).await;
    let _guard = client.mutex("a").lock().await.unwrap();
    assert_busy(&connect(&url(&certs, &certs)).await, "a").await;

    let untrusted = Client::connect(url(&strangers, &certs)).await.unwrap_err();
    assert!(untrusted.to_string().contains("certificate"), "{untrusted}");
    let unknown = Client::connect(url(&certs, &strangers)).await;
    assert!(
        matches!(
            unknown,
            Err(Error::Config { .. } | Error::Unavailable { .. })
        ),
        "{unknown:?}"
    );
}

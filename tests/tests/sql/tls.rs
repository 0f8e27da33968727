//! TLS, with certificates on both sides.

use dlock_tests::certs::Certs;
use dlock_tests::servers::sql::{Engine, Setup, SqlServer};

use crate::support::{connect, refusal, shared_server};

pub async fn both_sides_are_verified(engine: Engine) {
    let (certs, strangers) = (Certs::generate(), Certs::generate());
    let setup = Setup {
        tls: Some(&certs),
        ..Setup::default()
    };
    let server = SqlServer::start_with(engine, setup);
    let (administrator, create_role) = match engine {
        Engine::MySql => (
            "root@",
            "CREATE USER dlock REQUIRE X509; GRANT ALL ON dlock.* TO dlock",
        ),
        _ => ("postgres@", "CREATE ROLE dlock LOGIN SUPERUSER"),
    };
    server.execute(create_role).await;
    let url = server.url().replace(administrator, "dlock@");
    let trust = |certs: &Certs| format!("tls_ca={}", certs.ca.display());
    let (cert, key) = (certs.client_cert.display(), certs.client_key.display());
    let identity = format!("tls_cert={cert}&tls_key={key}");

    for mode in ["", "&sslmode=verify-ca", "&ssl-mode=REQUIRED"] {
        let client = connect(&format!("{url}?{}&{identity}{mode}", trust(&certs))).await;
        let guard = client.mutex("key").lock().await.unwrap();
        guard.unlock().await.unwrap();

        let untrusted = refusal(&format!("{url}?{}&{identity}{mode}", trust(&strangers))).await;
        assert!(untrusted.contains("certificate"), "{untrusted}");
    }
    refusal(&format!("{url}?{}", trust(&certs))).await;

    // MySQL makes itself a certificate, where the others offer no TLS.
    let plain = shared_server(engine);
    let downgrade = refusal(&format!("{}?{}", plain.url(), trust(&certs))).await;
    let causes = ["TLS", "certificate"];
    let named = causes.iter().any(|cause| downgrade.contains(cause));
    assert!(named, "{downgrade}");
}

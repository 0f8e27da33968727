//! URLs, credentials and permissions.

use std::time::Duration;

use dlock::Client;
use dlock_tests::certs::Certs;
use dlock_tests::servers::kubernetes::{GUESTS, USER, kubeconfig};
use tempfile::NamedTempFile;

use crate::{CLUSTER, assert_refusal, connect, is_free};

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn url(kubeconfig: &NamedTempFile) -> String {
    format!("kubernetes://?kubeconfig={}", kubeconfig.path().display())
}

fn login(trusted: &Certs, user: &str) -> NamedTempFile {
    let (port, authority) = (CLUSTER.port, trusted.ca.display());
    let cluster =
        format!("server: 'https://127.0.0.1:{port}', certificate-authority: '{authority}'");
    file(&kubeconfig(&cluster, user))
}

fn program(script: &str) -> String {
    format!(
        "exec: {{apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: sh, args: [-c, '{script}']}}"
    )
}

#[tokio::test]
async fn a_wrong_url_or_kubeconfig_is_named() {
    let malformed = file("users: [{name: a, user: {token: hunter2}\n");
    let unused = file(&kubeconfig("server: 'https://127.0.0.1:1'", "token: t"));
    let path = unused.path().display();
    for (url, cause) in [
        (
            format!("kubernetes://127.0.0.1:1?kubeconfig={path}"),
            "only a namespace",
        ),
        (
            format!("kubernetes://a/b?kubeconfig={path}"),
            "only a namespace",
        ),
        (
            format!("kubernetes://a_b?kubeconfig={path}"),
            "only a namespace",
        ),
        (
            format!("kubernetes://me:hunter2@a?kubeconfig={path}"),
            "no user or password",
        ),
        (url(&unused) + "&qps=0", "above 0"),
        (
            url(&unused) + "&namespace=a",
            "kubeconfig, context, prefix, qps",
        ),
        (url(&unused) + "&context=me@elsewhere", "me@elsewhere"),
        (url(&unused) + ".missing", ".missing"),
        (url(&malformed), "malformed"),
    ] {
        assert!(!assert_refusal(Client::connect(url).await, cause).contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn each_kind_of_login_locks_in_its_contexts_namespace() {
    let (certs, token) = (&CLUSTER.certs, file(&format!("token-of-{USER}")));
    let (certificate, key) = (certs.client_cert.display(), certs.client_key.display());
    let credential = file(&format!(r#"{{"status": {{"token": "token-of-{USER}"}}}}"#));
    let _held = connect().await.mutex("logins").lock().await.unwrap();
    for user in [
        format!("client-certificate: '{certificate}', client-key: '{key}'"),
        format!("tokenFile: '{}'", token.path().display()),
        program(&format!("cat {}", credential.path().display())),
    ] {
        let kubeconfig = login(certs, &user);
        let client = Client::connect(url(&kubeconfig)).await.unwrap();
        assert!(!is_free(&client, "logins").await, "{user}");
    }
    let typed = CLUSTER.url().replace("kubernetes://locks", " K8S://Locks/");
    assert!(!is_free(&Client::connect(typed).await.unwrap(), "logins").await);
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_login_that_fails_says_why_and_shows_no_secret() {
    let certs = &CLUSTER.certs;
    for (kubeconfig, cause) in [
        (
            login(certs, "token: hunter2"),
            "did not accept the credentials",
        ),
        (
            login(&Certs::generate(), "token: hunter2"),
            "invalid peer certificate",
        ),
        (
            login(certs, &program("echo hunter2")),
            "did not print an ExecCredential",
        ),
    ] {
        let outcome = Client::connect(url(&kubeconfig)).await;
        assert!(!assert_refusal(outcome, cause).contains("hunter2"));
    }
    let failing = login(certs, &program("echo hunter2; exit 3"));
    let error = format!("{:?}", Client::connect(url(&failing)).await.unwrap_err());
    assert!(
        error.contains("exit status: 3") && !error.contains("hunter2"),
        "{error}"
    );

    let admin = CLUSTER
        .url_at("admin", CLUSTER.port)
        .replace("//locks", "//nowhere");
    let lost = Client::connect(admin).await.unwrap();
    assert_refusal(lost.mutex("key").lock().await, "\"nowhere\" not found");
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_missing_verb_is_named() {
    let needed = ["get", "create", "update"];
    for (guest, missing) in GUESTS.into_iter().zip(needed) {
        CLUSTER.allow(
            guest,
            &Vec::from_iter(needed.into_iter().filter(|verb| *verb != missing)),
        );
        let cycle = async {
            let client = Client::connect(CLUSTER.url_at(guest, CLUSTER.port)).await?;
            client.mutex(guest).lock().await?.unlock().await
        };
        assert_refusal(cycle.await, &format!("forbids `{missing}` on leases"));
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn three_verbs_are_enough_to_lock_and_check_names_the_rest() {
    let weaknesses = async |client: &Client| {
        let findings = client.check().await.unwrap().into_iter();
        Vec::from_iter(findings.filter(|it| it.is_weakness).map(|it| it.text)).concat()
    };
    let (guest, full) = (GUESTS[3], connect().await);
    CLUSTER.allow(guest, &["get", "create", "update"]);
    let client = Client::connect(CLUSTER.url_at(guest, CLUSTER.port))
        .await
        .unwrap();
    let held = full.mutex("three-verbs").lock().await.unwrap();
    let release = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        held.unlock().await
    };
    let _guard = tokio::try_join!(client.mutex("three-verbs").lock(), release).unwrap();

    let text = weaknesses(&client).await;
    assert!(
        ["`list`", "`watch`", "`delete`"]
            .iter()
            .all(|verb| text.contains(verb)),
        "{text}"
    );
    assert_refusal(client.list("").collect().await, "forbids `list`");
    assert_eq!(weaknesses(&full).await, "");

    let cluster = format!(
        "server: 'https://127.0.0.1:{}', insecure-skip-tls-verify: true",
        CLUSTER.port
    );
    let trusting = file(&kubeconfig(&cluster, &format!("token: token-of-{USER}")));
    let client = Client::connect(url(&trusting)).await.unwrap();
    assert!(weaknesses(&client).await.contains("not verified"));
}

//! What is special to MongoDB: failovers, write concerns, logins and URLs.

use std::fs;
use std::time::{Duration, Instant};

use dlock::{Client, Error};
use dlock_tests::certs::Certs;
use dlock_tests::load::Load;
use dlock_tests::process::PATIENCE;
use dlock_tests::servers::ensemble::{Ensemble, Setup};
use dlock_tests::servers::mongodb::{MongoDb, Standalone, keys, run};
use futures_util::future::join_all;
use mongodb::bson::doc;
use tokio::time::sleep;

use crate::{assert_says, complaint, connect, fence, is_free, refusal, weaknesses};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MongoDB"]
async fn holds_survive_a_step_down_and_a_killed_primary() {
    let set = MongoDb::start(Setup::THREE);
    let client = connect(&set.url()).await;
    assert!(weaknesses(&client).await.is_empty());
    let held = client.mutex("long").lease(PATIENCE).lock().await.unwrap();
    let load = Load::start(&set.url(), ["a", "b"], PATIENCE);

    set.step_down();
    load.expect_progress(PATIENCE);
    let killed = set.leader();
    set.members()[killed].server.kill();
    load.expect_progress(PATIENCE);
    assert_eq!(load.finish().losses, 0);

    let rival = connect(&set.url()).await;
    assert!(!is_free(&rival, "long").await);
    let first = held.fence();
    held.unlock().await.unwrap();
    assert!(fence(&rival, "long").await > first);

    // The primary is now alone, and for a while does not know it.
    let follower = 3 - killed - set.leader();
    set.members()[follower].server.freeze();
    let tried = rival.mutex("alone").try_lock().await;
    assert!(matches!(tried, Err(Error::Unavailable { .. })), "{tried:?}");
}

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn a_stale_write_does_not_bring_back_a_deleted_document() {
    let server = Standalone::start(&[]);
    let (stale, other) = (connect(&server.url()).await, connect(&server.url()).await);
    assert_eq!(weaknesses(&other).await, ["no-replica"]);
    fence(&stale, "key").await;
    fence(&other, "key").await;
    let last = fence(&other, "key").await;
    sleep(Duration::from_secs(8)).await;
    other.close().await;
    assert!(keys(server.port).unwrap().is_empty());
    assert!(fence(&stale, "key").await > last);
}

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn keys_share_commands_and_waiters_are_woken() {
    let set = MongoDb::start(Setup::SINGLE);
    let commands = || {
        let status = run(set.own_port(0), "admin", doc! { "serverStatus": 1 }).unwrap();
        let metrics = status.get_document("metrics").unwrap();
        let total =
            |name: &str| metrics["commands"].as_document()?[name].as_document()?["total"].as_i64();
        let totals = ["find", "insert", "update"].map(|name| total(name).unwrap());
        totals.iter().sum::<i64>()
    };
    let (client, waiter) = (connect(&set.url()).await, connect(&set.url()).await);
    let before = commands();
    let names = Vec::from_iter((0..500).map(|index| format!("${index}")));
    join_all(names.iter().map(|key| fence(&client, key))).await;
    let used = commands() - before;
    assert!(used < 250, "500 locks took {used} commands");

    // Each release comes just after the waiter has asked, so by polling it would wait most of a second.
    let mut delays = Vec::new();
    for _ in 0..7 {
        let guard = client.mutex("key").lock().await.unwrap();
        let waiter = waiter.clone();
        let waiting = tokio::spawn(async move { fence(&waiter, "key").await });
        while client.inspect("key").await.unwrap().waiters == 0 {
            sleep(Duration::from_millis(10)).await;
        }
        let start = Instant::now();
        guard.unlock().await.unwrap();
        waiting.await.unwrap();
        delays.push(start.elapsed());
    }
    delays.sort();
    assert!(delays[3] < Duration::from_millis(500), "{delays:?}");
}

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn logins_work_and_their_refusals_name_the_cause() {
    let server = Standalone::start(&[]);
    let roles = [doc! { "role": "readWrite", "db": "app" }];
    let user = doc! { "createUser": "app", "pwd": "p@ss/hunter22", "roles": &roles[..] };
    run(server.port, "admin", user).unwrap();
    server.restart_with(&["--auth"]);
    let url = |login: &str, database: &str| {
        let port = server.port;
        format!(" MongoDB://{login}127.0.0.1:{port}/{database}/?authSource=admin&w=Majority")
    };
    let login = "app:p%40ss%2Fhunter22@";
    let client = connect(&url(login, "app")).await;
    let _held = client.mutex("key").lock().await.unwrap();

    let file = server.server.write("password", "p@ss/hunter22\n");
    let with_file = format!("{}&password_file={}", url("app@", "app"), file.display());
    assert!(!is_free(&connect(&with_file).await, "key").await);
    let apart = format!(
        "{with_file}&collection=other&readPreference=secondary&compressors=zlib&timeoutMS=9"
    );
    assert!(is_free(&connect(&apart).await, "key").await);

    for (url, words) in [
        (url("app:hunter22@", "app"), "Authentication failed"),
        (url(login, "elsewhere"), "not authorized"),
    ] {
        let lazy = Client::builder(&url).connect_lazy().unwrap();
        let error = lazy.mutex("key").lock().await.unwrap_err();
        assert!(matches!(error, Error::Config { .. }), "{error:?}");
        assert_says(&error.to_string(), words);
        assert!(!format!("{error:?}").contains("hunter22"));
    }
}

#[tokio::test]
#[ignore = "needs MongoDB"]
async fn tls_is_verified() {
    let certs = Certs::generate();
    let both = certs.ca.with_file_name("both.pem");
    let pems = [&certs.server_cert, &certs.server_key].map(|it| fs::read_to_string(it).unwrap());
    fs::write(&both, pems.concat()).unwrap();
    let server = Standalone::start(&[
        "--tlsMode=requireTLS",
        "--tlsAllowConnectionsWithoutCertificates",
        &format!("--tlsCertificateKeyFile={}", both.display()),
        &format!("--tlsCAFile={}", certs.ca.display()),
    ]);
    let url = format!("{}&tls=true", server.url());
    assert_says(&refusal(&url).await, "UnknownIssuer");
    let client = connect(&format!("{url}&tlsCAFile={}", certs.ca.display())).await;
    assert!(is_free(&client, "key").await);
}

#[test]
fn mistakes_in_a_url_are_named() {
    for (rest, words) in [
        ("/?w=1", "write concern"),
        ("/?W=0", "write concern"),
        ("/?w=majority&journal=false", "write concern"),
        ("/?authMechanismProperties=hunter22", "key-value"),
        ("/local", "not replicated"),
        ("/?collection=a$b", "`collection`"),
        ("/?replicaSett=r", "similar name exists: replicaset"),
    ] {
        let text = complaint(&format!("mongodb://app:hunter22@127.0.0.1:1{rest}"));
        assert_says(&text, words);
        assert!(!text.contains("hunter22"), "{text}");
    }
    assert_says(&complaint("mongodb+srv://localhost:1"), "port");
    // A lazy client looks nothing up.
    let hosted = "mongodb+srv://app:x@locks.example.invalid/?retryWrites=true&w=majority&appName=a";
    Client::builder(hosted).connect_lazy().unwrap();
}

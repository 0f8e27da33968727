//! Proxies, and servers that limit what a script may do.

use dlock::Client;
use dlock_tests::process::{Server, find_program, free_port, wait_until};
use dlock_tests::servers::redis::{LimitingProxy, Limits, RedisConfig, RedisServer};
use futures_util::future::join_all;

use crate::support::{connect, expect_working_locks, lock, refusal, stored_names};

/// Holds many keys through one client, and checks that another gets none of them.
async fn expect_many_keys_to_exclude(url: &str) {
    let (first, second) = (connect(url).await, connect(url).await);
    let keys: Vec<_> = (0..200).map(|index| format!("order:{index}")).collect();
    let guards = join_all(keys.iter().map(|key| lock(&first, key))).await;
    for key in &keys {
        assert!(
            second.mutex(key).try_lock().await.unwrap().is_none(),
            "{key}"
        );
    }
    for unlocked in join_all(guards.into_iter().map(|guard| guard.unlock())).await {
        unlocked.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_proxy_that_routes_scripts_by_their_first_key_grants_no_key_twice() {
    let servers = [RedisServer::start(), RedisServer::start()];
    let proxy = LimitingProxy::start(
        &servers.each_ref().map(RedisServer::port),
        Limits::default(),
    );
    expect_many_keys_to_exclude(&servers[0].url_at(proxy.port())).await;
}

#[tokio::test]
#[ignore = "needs redis-server and nutcracker"]
async fn twemproxy_is_refused_with_the_remedy() {
    let servers = [RedisServer::start(), RedisServer::start()];
    let (proxy, port) = (Server::new("twemproxy"), free_port());
    let [first, second] = servers.each_ref().map(RedisServer::port);
    let pool = format!(
        "pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n   - 127.0.0.1:{first}:1\n   - 127.0.0.1:{second}:1\n"
    );
    let mut command = proxy.command(find_program("nutcracker"));
    command.arg("-c").arg(proxy.write("pool.yml", pool));
    command.args(["-a", "127.0.0.1", "-s", &free_port().to_string()]);
    proxy.start(command);
    proxy.wait_for_port(port);
    let error = Client::connect(servers[0].url_at(port)).await.unwrap_err();
    assert!(
        error.to_string().contains("address of one Redis server"),
        "{error}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_whose_set_nx_overwrites_is_refused() {
    let server = RedisServer::start();
    let limits = Limits {
        set_nx_overwrites: true,
        ..Limits::default()
    };
    let proxy = LimitingProxy::start(&[server.port()], limits);
    assert!(
        refusal(&server.url_at(proxy.port()))
            .await
            .contains("SET NX")
    );
    assert_eq!(server.keys(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn declaring_every_key_changes_no_name_in_either_layout() {
    let server = RedisServer::start();
    let limits = Limits {
        declared_keys: true,
        ..Limits::default()
    };
    let proxy = LimitingProxy::start(&[server.port()], limits);
    let both = [("string", "lock:order"), ("redisson", "order")].map(async |(layout, name)| {
        let url = format!("{}?layout={layout}", server.url_at(proxy.port()));
        expect_working_locks(&url).await;
        let _guard = lock(&connect(&url).await, "order").await;
        assert!(server.call::<bool>(&["EXISTS", name]));
    });
    join_all(both).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_that_keeps_scripts_to_one_slot_gets_all_keys_in_one() {
    let config = RedisConfig::default()
        .set("cluster-enabled yes")
        .set(format!("cluster-port {}", free_port()));
    let server = RedisServer::start_with(&config);
    let limits = Limits {
        one_slot: true,
        declared_keys: true,
        no_wait: true,
        ..Limits::default()
    };
    let proxy = LimitingProxy::start(&[server.port()], limits);
    server.call::<()>(&[
        "CONFIG",
        "SET",
        "cluster-announce-port",
        &proxy.port().to_string(),
    ]);
    server.call::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    wait_until("the cluster to be up", || {
        server
            .call::<String>(&["CLUSTER", "INFO"])
            .contains("cluster_state:ok")
    });
    let url = server.url_at(proxy.port());
    expect_working_locks(&url).await;
    expect_many_keys_to_exclude(&url).await;

    let client = connect(&url).await;
    let _guard = lock(&client, "order").await;
    assert_eq!(stored_names(&server), ["lock:{dlock}order"]);
    assert_eq!(client.list("").collect().await.unwrap()[0].key, "order");
    assert!(
        refusal(&format!("{url}?layout=redisson"))
            .await
            .contains("hash tag")
    );
}

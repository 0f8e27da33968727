//! The conformance suite, as a user with no more than the documented permissions.

use std::sync::Arc;

use dlock_tests::conformance::Deployment;
use dlock_tests::servers::redis::{LimitingProxy, Limits, RedisConfig, RedisServer};

use crate::support::{smallest_rule, stored_names};

#[test]
#[ignore = "needs redis-server"]
fn one_server() {
    let config = RedisConfig::default().user("locks", "secret", &smallest_rule());
    let server = Arc::new(RedisServer::start_with(&config));
    let proxied = server.clone();
    Deployment::new(server.url())
        .proxied([server.port()], move |ports| proxied.url_at(ports[0]))
        .many_keys(10_000)
        .leftovers(move || stored_names(&server))
        .run();
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_with_every_limit_of_hosted_ones() {
    let config = RedisConfig::default().user("locks", "secret", &smallest_rule());
    let server = Arc::new(RedisServer::start_with(&config));
    let limits = Limits {
        one_slot: true,
        declared_keys: true,
        no_time_in_scripts: true,
        no_wait: true,
        hides_memory: true,
        ..Limits::default()
    };
    let proxy = LimitingProxy::start(&[server.port()], limits);
    Deployment::new(server.url_at(proxy.port()))
        .many_keys(200)
        .leftovers(move || stored_names(&server))
        .run();
}

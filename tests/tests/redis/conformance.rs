//! The conformance suite, as a user with no more than the documented permissions.

use std::sync::Arc;

use dlock_tests::conformance::Deployment;
use dlock_tests::servers::redis::{RedisConfig, RedisServer};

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

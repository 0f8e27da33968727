//! The suite that every backend passes.

use std::sync::Arc;

use dlock_tests::block_on;
use dlock_tests::conformance::Deployment;
use dlock_tests::servers::sql::Engine;

use crate::support::Table;

pub async fn conforms(engine: Engine) {
    let table = Arc::new(Table::new(engine).with_default_grace());
    let mut deployment = Deployment::new(table.url());
    if engine != Engine::Sqlite {
        let table = table.clone();
        let ports = [table.server.port()];
        deployment = deployment.proxied(ports, move |ports| table.url_through(ports[0]));
    }
    let deployment = deployment.leftovers(move || {
        block_on(async {
            table.sweep().await;
            let select = format!("SELECT name FROM {}", table.name);
            let mut names = table.server.query(&select).await.concat();
            names.retain(|name| !["", "sweeper:key"].contains(&name.as_str()));
            names
        })
    });
    let run = tokio::task::spawn_blocking(|| deployment.run());
    run.await.unwrap();
}

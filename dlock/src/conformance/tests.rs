//! The cases on `memory://` under paused time, where they take milliseconds and no load can disturb them.

use std::sync::Arc;

use super::cases::{self, Need};
use super::scene::Scene;
use super::{Store, Suite};
use crate::registry::tests::paused;

/// These use other threads or the system's clock, so they run only in real time.
const IN_REAL_TIME: [&str; 7] = [
    "contract::",
    "dropping::after_its_runtime_is_gone",
    "dropping::on_a_plain_thread",
    "dropping::one_client_serves_several_runtimes_at_once",
    "leases::a_blocked_executor_loses_no_lock",
    "leases::a_bodys_own_error_outranks_a_loss",
    "leases::a_scope_never_succeeds_after_a_lapse",
];

#[test]
fn memory_passes_under_paused_time() {
    let suite = Arc::new(Suite::new(Store::url("memory://paused")));
    for case in cases::all().iter().filter(|case| suite.selects(case.name)) {
        let needs_more = case
            .needs
            .iter()
            .any(|need| !matches!(need, Need::Feature(_)));
        if needs_more || IN_REAL_TIME.iter().any(|name| case.name.starts_with(name)) {
            continue;
        }
        println!("{}", case.name);
        paused(async {
            let clients = std::array::from_fn(|_| suite.store.client());
            let scene = Scene::new(suite.clone(), clients);
            // Spawned, since dlock tells tasks apart by their ids.
            tokio::spawn((case.run)(scene.clone())).await.unwrap();
            scene.finish().await;
        });
    }
}

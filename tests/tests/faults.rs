//! Short fault runs, and proof that the checker catches broken locks. `scripts/faults` does the long ones.

use std::process::Command;
use std::time::Duration;

use dlock_tests::faults::{Backend, Report, Run, Safeguard, Violation};

const PROGRAM: &str = env!("CARGO_BIN_EXE_faults");

fn run(backend: Backend, seed: u64, seconds: u64) -> Report {
    run_without(&[], backend, seed, seconds)
}

fn run_without(without: &[Safeguard], backend: Backend, seed: u64, seconds: u64) -> Report {
    let run = Run {
        program: PROGRAM.into(),
        backend,
        seed,
        duration: Duration::from_secs(seconds),
        without: without.into(),
    };
    let report = run.execute();
    println!("{report}");
    report
}

fn survives(backend: Backend) {
    let report = run(backend, 1, 4);
    assert_eq!(report.violations, []);
    assert!(report.totals.faults > 0 && report.totals.grants > 0);
}

/// A run ends at its first violation, so the long limit costs time only on a slow machine.
fn caught(backend: Backend, seed: u64) -> Vec<Violation> {
    run(backend, seed, 180).violations
}

#[test]
#[ignore = "needs redis-server"]
fn the_recipe_passes_where_it_is_sound() {
    survives(Backend::Recipe);
}

#[test]
#[ignore = "needs redis-server"]
fn the_recipe_is_caught_under_failover() {
    let violations = caught(Backend::RecipeFailover, 1);
    assert!(matches!(
        violations[..],
        [Violation::Overlap(_) | Violation::Fence(_), ..]
    ));
}

#[test]
#[ignore = "needs redis-server"]
fn a_release_with_no_owner_check_is_caught() {
    let violations = caught(Backend::BlindRelease, 1);
    assert!(matches!(
        violations[..],
        [Violation::Overlap(_) | Violation::Fence(_), ..]
    ));
}

#[test]
#[ignore = "needs redis-server"]
fn a_renewal_that_retakes_is_caught() {
    let violations = caught(Backend::RetakingRenewal, 1);
    assert!(matches!(
        violations[..],
        [Violation::Overlap(_) | Violation::Fence(_), ..]
    ));
}

#[test]
#[ignore = "needs redis-server"]
fn a_reused_fence_is_caught_and_the_program_shows_the_seed_and_the_events() {
    let arguments = [
        "--backend",
        "reused-fence",
        "--seed",
        "7",
        "--duration",
        "3m",
    ];
    let output = Command::new(PROGRAM).args(arguments).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{text}");
    let (_, evidence) = text.split_once("a fence did not rise:\n").expect(&text);
    assert!(
        evidence
            .lines()
            .take(2)
            .all(|line| line.contains(" held job")),
        "{text}"
    );
    assert!(
        text.lines()
            .last()
            .unwrap()
            .starts_with("FAILED on reused-fence, seed 7")
    );
}

/// A seed whose first fault of one Redis is a wipe.
const WIPE_FIRST: u64 = 2;

#[test]
#[ignore = "needs redis-server"]
fn a_wipe_is_survived() {
    let report = run(Backend::Redis, WIPE_FIRST, 4);
    assert_eq!(report.violations, []);
    assert!(
        report
            .faults
            .iter()
            .any(|(_, fault)| fault.contains("Wipe"))
    );
}

#[test]
#[ignore = "needs redis-server"]
fn without_the_grace_period_a_wipe_is_caught() {
    let report = run_without(&[Safeguard::Grace], Backend::Redis, WIPE_FIRST, 180);
    assert!(matches!(
        report.violations[..],
        [Violation::Overlap(_) | Violation::Fence(_), ..]
    ));
}

#[test]
#[ignore = "needs redis-server"]
fn without_the_lock_delay_a_late_write_is_caught() {
    let report = run_without(&[Safeguard::Delay], Backend::Redis, 1, 180);
    assert!(matches!(
        report.violations[..],
        [Violation::LostUpdate { fence: 0, .. }, ..]
    ));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_survives_a_short_run() {
    survives(Backend::Postgres);
}

#[test]
#[ignore = "needs redis-server"]
fn a_redis_failover_is_survived_where_the_recipe_is_not() {
    survives(Backend::Replica);
}

#[test]
#[ignore = "needs MinIO"]
fn a_bucket_survives_a_short_run_with_clocks_hours_apart() {
    survives(Backend::Minio);
}

#[test]
#[ignore = "needs etcd"]
#[cfg(feature = "etcd")]
fn etcd_survives_a_short_run() {
    survives(Backend::Etcd);
}

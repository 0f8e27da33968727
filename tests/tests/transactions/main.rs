//! `dlock::sql` on real databases. Every case in `on_each_database!` runs on all three.

mod database;
mod fences;
mod money;
mod optimistic;
mod pessimistic;
mod settings;
mod specific;
mod tables;

macro_rules! on_each_database {
    ($($module:ident::$case:ident,)*) => {
        on_each_database!(postgres, Postgres, ignore = "needs postgres", $($module::$case)*);
        on_each_database!(mysql, MySql, ignore = "needs mysqld", $($module::$case)*);
        on_each_database!(sqlite, Sqlite, cfg(test), $($module::$case)*);
    };
    ($name:ident, $engine:ident, $needs:meta, $($module:ident::$case:ident)*) => {
        mod $name {
            use dlock_tests::servers::sql::Engine;

            $(
                #[tokio::test]
                #[$needs]
                async fn $case() {
                    let test = concat!(stringify!($name), "::", stringify!($case));
                    let db = crate::database::Db::for_test(Engine::$engine, test).await;
                    crate::$module::$case(db).await;
                }
            )*
        }
    };
}

on_each_database! {
    pessimistic::commit_rollback_drop_and_disconnection_release,
    pessimistic::a_loser_keeps_its_transaction_and_settings,
    pessimistic::a_waiter_sees_the_last_holders_writes,
    pessimistic::waiters_survive_the_rollback_of_a_keys_first_holder,
    pessimistic::tries_on_a_fresh_key_have_one_winner,
    pessimistic::an_old_snapshot_never_passes_for_current,
    pessimistic::a_cancelled_wait_leaves_the_connection_as_it_was,
    pessimistic::locking_commits_nothing_and_needs_one_connection,
    pessimistic::bad_keys_are_refused,
    optimistic::a_conflict_reads_again,
    optimistic::endless_conflicts_end_in_their_own_error,
    optimistic::a_failed_read_is_retried_only_if_the_row_changed,
    optimistic::names_are_quoted_and_bad_input_is_refused,
    fences::a_stale_holders_write_is_refused,
    fences::one_stale_key_refuses_a_multi_lock,
    fences::a_lost_guard_is_refused_with_no_row_to_say_so,
    tables::formats_are_pinned,
    tables::old_rows_are_purged_and_recent_ones_kept,
    tables::many_may_open_at_once_under_any_name,
    tables::the_databases_own_driver_works_from_a_spawned_task,
    money::four_processes_conserve_money_pessimistically,
    money::four_processes_conserve_money_optimistically,
    money::four_processes_conserve_money_behind_fences,
    money::a_killed_holder_releases_and_writes_nothing,
}

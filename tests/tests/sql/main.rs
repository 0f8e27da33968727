//! The lease table, on real databases.

mod conformance;
mod faults;
mod forgetting;
mod format;
mod hosting;
mod setup;
mod support;
mod tls;
mod upkeep;

/// Makes a test of each scenario, an `async fn(Engine)`.
macro_rules! scenarios {
    ($engine:ident $(, $needs:literal)?: $module:ident::$name:ident, $($rest:tt)*) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[ignore = $needs])?
        async fn $name() {
            crate::$module::$name(dlock_tests::servers::sql::Engine::$engine).await;
        }
        scenarios!($engine $(, $needs)?: $($rest)*);
    };
    ($engine:ident $(, $needs:literal)?:) => {};
}

/// The scenarios for a database of any kind, and then those given.
macro_rules! common_scenarios_and {
    ($engine:ident $(, $needs:literal)?: $($more:tt)*) => {
        scenarios! { $engine $(, $needs)?:
            format::the_stored_format_is_pinned,
            format::a_foreign_row_is_held_by_someone_else,
            format::a_busy_keys_journal_stays_short,
            format::a_foreign_row_fails_no_neighbour,
            setup::many_clients_start_at_once_on_an_empty_database,
            setup::the_documented_table_is_the_one_that_is_created,
            setup::names_and_values_stay_text,
            setup::another_programs_table_is_refused,
            upkeep::fences_rise_across_a_sweep_with_a_clock_that_went_back,
            upkeep::a_running_client_sweeps_what_it_released,
            upkeep::many_large_values_are_kept_at_once,
            upkeep::a_first_call_sweeps_a_neglected_table,
            upkeep::sweeps_that_race_acquires_fail_nobody,
            forgetting::an_emptied_or_dropped_table_has_no_second_holder,
            forgetting::a_forced_key_has_no_second_holder,
            forgetting::a_restore_has_no_second_holder,
            forgetting::only_a_new_marker_makes_a_client_wait,
            forgetting::a_holder_keeps_fences_rising_across_a_wipe,
            faults::a_locked_row_only_delays_a_waiting_call,
            $($more)*
        }
    };
}

/// Those for a database with a server of its own too, and then those given.
macro_rules! server_scenarios_and {
    ($engine:ident, $needs:literal: $($more:tt)*) => {
        common_scenarios_and! { $engine, $needs:
            conformance::conforms,
            faults::a_restart_under_load_keeps_exclusion_and_fences,
            faults::a_try_survives_a_connection_that_broke_while_idle,
            faults::a_try_survives_connections_that_were_silently_dropped,
            forgetting::a_hold_survives_a_restart_and_a_forced_neighbour,
            faults::a_crowd_of_waiters_needs_few_connections,
            faults::a_locked_floor_stops_no_call,
            faults::odd_server_defaults_change_nothing,
            setup::a_role_that_may_not_create_is_told_what_to_run,
            tls::both_sides_are_verified,
            upkeep::check_tells_how_waiters_wake_and_what_a_crash_loses,
            upkeep::a_write_that_waits_for_a_sweep_sees_its_floor,
            $($more)*
        }
    };
}

mod postgres {
    server_scenarios_and! { Postgres, "needs PostgreSQL":
        hosting::no_grant_skips_the_standby_after_a_reload,
        upkeep::a_forced_unlock_is_pushed_to_the_holder,
    }
}

mod pgbouncer {
    scenarios! { PgBouncer, "needs PostgreSQL and PgBouncer":
        conformance::conforms,
        faults::a_restart_under_load_keeps_exclusion_and_fences,
        hosting::no_grant_skips_the_standby_after_a_reload,
        setup::many_clients_start_at_once_on_an_empty_database,
        upkeep::check_tells_how_waiters_wake_and_what_a_crash_loses,
    }
}

mod mysql {
    server_scenarios_and! { MySql, "needs MariaDB or MySQL":
        faults::a_server_that_prepares_no_more_statements_still_locks,
        faults::a_binary_log_hides_no_undone_grant,
    }
}

mod sqlite {
    common_scenarios_and! { Sqlite:
        conformance::conforms,
        upkeep::check_tells_how_waiters_wake_and_what_a_crash_loses,
        upkeep::an_idle_client_sweeps_a_value_that_has_expired,
    }
}

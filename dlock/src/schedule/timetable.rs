//! When a schedule's ticks are. Every host must work out the same times.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const MIN_PERIOD: Duration = Duration::from_secs(1);
const MAX_PERIOD: Duration = Duration::from_secs(366 * 24 * 60 * 60);

#[derive(Clone, Debug)]
pub(super) enum Timetable {
    Cron(Box<Cron>, TimeZone),
    /// The multiples of this many milliseconds since the Unix epoch.
    Period(i64),
}

/// Why there is no such timetable.
#[derive(Debug, thiserror::Error)]
pub(super) enum Invalid {
    #[error("{0:?} is not a cron expression: {why}", why = .1.to_string().escape_debug())]
    Expression(String, croner::errors::CronError),
    #[error("the cron expression {0:?} matches no time from now on")]
    Never(String),
    #[error("a period is a whole number of milliseconds from 1s to 366 days, not {0:?}")]
    Period(Duration),
    #[error("{0:?} is not a time zone; give its IANA name, such as \"Europe/Berlin\"")]
    TimeZone(String),
    #[error(
        "a period is the same in every time zone; for a local time of day, use `Schedule::cron`"
    )]
    PeriodInTimeZone,
}

impl Timetable {
    pub fn cron(expression: &str) -> Result<Self, Invalid> {
        // As in Vixie cron, `30 2,14 * * *` is neither skipped nor repeated when the clocks change.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(expression);
        let cron = cron.map_err(|why| Invalid::Expression(expression.into(), why))?;
        let timetable = Self::Cron(cron.into(), TimeZone::UTC);
        match timetable.next_after(Timestamp::now()) {
            Some(_) => Ok(timetable),
            None => Err(Invalid::Never(expression.into())),
        }
    }

    pub fn every(period: Duration) -> Result<Self, Invalid> {
        let is_whole = period.subsec_nanos().is_multiple_of(1_000_000);
        match is_whole && (MIN_PERIOD..=MAX_PERIOD).contains(&period) {
            true => Ok(Self::Period(period.as_millis() as i64)),
            false => Err(Invalid::Period(period)),
        }
    }

    pub fn in_time_zone(self, name: &str) -> Result<Self, Invalid> {
        let Self::Cron(cron, _) = self else {
            return Err(Invalid::PeriodInTimeZone);
        };
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        Ok(Self::Cron(
            cron,
            zone.ok_or_else(|| Invalid::TimeZone(name.into()))?,
        ))
    }

    /// The first tick after `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron, zone) => {
                let start = whole_second(time)?.to_zoned_datetime(zone.clone());
                Some(cron.find_next_occurrence(&start, false).ok()?.timestamp())
            }
            Self::Period(period) => {
                let latest = self.latest_at(time)?.as_millisecond();
                Timestamp::from_millisecond(latest + period).ok()
            }
        }
    }

    /// The last tick that is not after `time`.
    pub fn latest_at(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron, zone) => {
                let start = whole_second(time)?.to_zoned_datetime(zone.clone());
                Some(
                    cron.find_previous_occurrence(&start, true)
                        .ok()?
                        .timestamp(),
                )
            }
            Self::Period(period) => {
                Timestamp::from_millisecond(time.as_millisecond() / period * period).ok()
            }
        }
    }
}

/// A tick's time is its key, so no fraction of the time at which a host asked may get into it.
fn whole_second(time: Timestamp) -> Option<Timestamp> {
    Timestamp::from_second(time.as_second()).ok()
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use jiff::SignedDuration;

    use super::*;

    fn ticks(timetable: &Timetable, after: &str) -> impl Iterator<Item = Timestamp> {
        let first = timetable.next_after(after.parse().unwrap());
        successors(first, |tick| timetable.next_after(*tick))
    }

    fn in_berlin(expression: &str, after: &str) -> Vec<String> {
        let timetable = Timetable::cron(expression).unwrap();
        let timetable = timetable.in_time_zone("Europe/Berlin").unwrap();
        ticks(&timetable, after)
            .take(3)
            .map(|tick| tick.to_string())
            .collect()
    }

    #[test]
    fn a_daily_job_in_the_hour_that_is_skipped_runs_as_that_ends() {
        assert_eq!(
            in_berlin("30 2 * * *", "2027-03-27T00:00:00Z"),
            [
                "2027-03-27T01:30:00Z",
                "2027-03-28T01:00:00Z",
                "2027-03-29T00:30:00Z"
            ]
        );
    }

    #[test]
    fn a_job_at_fixed_times_in_the_hour_that_is_repeated_runs_once() {
        assert_eq!(
            in_berlin("30 2,14 * * *", "2027-10-31T00:00:00Z"),
            [
                "2027-10-31T00:30:00Z",
                "2027-10-31T13:30:00Z",
                "2027-11-01T01:30:00Z"
            ]
        );
    }

    /// A host that looks back, or that starts between two ticks, must find the ticks that the others have.
    #[test]
    fn hosts_agree_on_a_years_ticks_whenever_they_ask() {
        let mut timetables = vec![Timetable::every(Duration::from_millis(86_399_999)).unwrap()];
        for zone in ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"] {
            for expression in [
                "30 2 * * *",
                "15 2 * * *",
                "0 0 * * *",
                "30 23 * * *",
                "*/30 1-3 * * 0",
            ] {
                timetables.push(
                    Timetable::cron(expression)
                        .unwrap()
                        .in_time_zone(zone)
                        .unwrap(),
                );
            }
        }
        for timetable in &timetables {
            let ticks: Vec<_> = ticks(timetable, "2027-01-01T00:00:00Z").take(366).collect();
            for pair in ticks.windows(2) {
                let (tick, next) = (pair[0], pair[1]);
                let soon_after = (0..6).map(|n| tick + SignedDuration::from_millis(n * 1_200_001));
                let just_before = next - SignedDuration::from_nanos(1);
                for time in soon_after.chain([just_before]).filter(|time| *time < next) {
                    assert_eq!(
                        timetable.latest_at(time),
                        Some(tick),
                        "{time} in {timetable:?}"
                    );
                    assert_eq!(
                        timetable.next_after(time),
                        Some(next),
                        "{time} in {timetable:?}"
                    );
                }
            }
        }
    }
}

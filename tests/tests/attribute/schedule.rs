//! `Schedule`, with a client for each host. The `cron_once` example kills a real process.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dlock::{Client, Error, Schedule, Tick};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

/// Hosts that share a store, and report each attempt as it starts.
struct Fleet {
    url: String,
    report: UnboundedSender<(SystemTime, u32)>,
    started: UnboundedReceiver<(SystemTime, u32)>,
}

impl Fleet {
    fn new() -> Self {
        let (report, started) = unbounded_channel();
        let url = format!("memory://schedule-{}", fastrand::u64(..));
        Self {
            url,
            report,
            started,
        }
    }

    async fn host<F>(
        &self,
        schedule: Schedule,
        job: impl Fn(Tick) -> F + Send + Sync + 'static,
    ) -> JoinHandle<Result<(), Error>>
    where
        F: Future<Output = Result<(), &'static str>> + Send + 'static,
    {
        let schedule = schedule.client(&Client::connect(&self.url).await.unwrap());
        let report = self.report.clone();
        tokio::spawn(schedule.run(async move |tick: Tick| {
            report.send((tick.time, tick.attempt)).unwrap();
            job(tick).await
        }))
    }

    async fn next_start(&mut self) -> (SystemTime, u32) {
        let started = timeout(SECOND * 60, self.started.recv()).await;
        started.expect("an attempt should start").unwrap()
    }

    /// The attempts at the first tick, once a later tick has had one too.
    async fn attempts_at_one_tick(&mut self) -> Vec<u32> {
        let (first, attempt) = self.next_start().await;
        let mut attempts = vec![attempt];
        loop {
            match self.next_start().await {
                (time, attempt) if time == first => attempts.push(attempt),
                // A host that started after the first tick may slip its own in between.
                (time, _) if time < first + SECOND * 2 => {}
                _ => return attempts,
            }
        }
    }
}

fn every_second() -> Schedule {
    Schedule::every("job", SECOND)
        .unwrap()
        .retry_delay(Duration::ZERO)
}

#[tokio::test]
async fn each_tick_runs_once_and_on_time_though_a_host_is_late() {
    let mut fleet = Fleet::new();
    let job = async |tick: Tick| {
        assert!(tick.time <= SystemTime::now() && tick.guard.is_held());
        Ok(())
    };
    fleet.host(every_second(), job).await;
    fleet
        .host(Schedule::cron("job", "* * * * * *").unwrap(), job)
        .await;

    // This host is polled only now and then, so it comes to each tick long after that is over.
    let late = Client::connect(&fleet.url).await.unwrap();
    let report = fleet.report.clone();
    let late = every_second().client(&late);
    let job = async move |tick: Tick| report.send((tick.time, tick.attempt));
    let mut late = Box::pin(late.run(job));
    tokio::spawn(async move {
        while timeout(Duration::from_millis(50), &mut late).await.is_err() {
            sleep(Duration::from_millis(700)).await;
        }
    });
    let mut ticks = BTreeSet::new();
    while ticks.len() < 4 {
        let (time, attempt) = fleet.next_start().await;
        assert!(ticks.insert(time) && attempt == 1, "a tick ran twice");
        assert_eq!(time.duration_since(UNIX_EPOCH).unwrap().subsec_nanos(), 0);
    }
}

#[tokio::test]
async fn a_failed_tick_is_retried_until_it_succeeds() {
    let mut fleet = Fleet::new();
    let job = async |tick: Tick| {
        if tick.attempt < 2 {
            Err("not yet")
        } else {
            Ok(())
        }
    };
    fleet.host(every_second(), job).await;
    assert_eq!(fleet.attempts_at_one_tick().await, [1, 2]);
}

#[tokio::test]
async fn the_hosts_share_a_ticks_attempts() {
    let mut fleet = Fleet::new();
    for _ in 0..3 {
        fleet
            .host(every_second().attempts(4), async |_| Err("never"))
            .await;
    }
    assert_eq!(fleet.attempts_at_one_tick().await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_panic_and_a_hang_are_failed_attempts() {
    let mut fleet = Fleet::new();
    let job = async |tick: Tick| match tick.attempt {
        1 => panic!("on purpose"),
        2 => pending().await,
        _ => Ok(()),
    };
    let schedule = every_second()
        .attempts(9)
        .lease(SECOND * 2)
        .max_hold(SECOND * 2);
    fleet.host(schedule, job).await;
    assert_eq!(fleet.attempts_at_one_tick().await, [1, 2, 3]);
}

#[tokio::test]
async fn a_host_that_starts_takes_over_a_tick_that_was_begun() {
    // This schedule has one tick, so the second host cannot be waiting for it.
    let time = UNIX_EPOCH.elapsed().unwrap().as_secs() + 5;
    let (hour, minute, second) = (time / 3_600 % 24, time / 60 % 60, time % 60);
    let daily = Schedule::cron("job", &format!("{second} {minute} {hour} * * *")).unwrap();
    let daily = daily.retry_delay(Duration::ZERO);

    let mut fleet = Fleet::new();
    let first = fleet.host(daily.clone(), async |_| pending().await).await;
    let time = UNIX_EPOCH + Duration::from_secs(time);
    assert_eq!(fleet.next_start().await, (time, 1));
    first.abort();
    fleet.host(daily, async |_| Ok(())).await;
    assert_eq!(fleet.next_start().await, (time, 2));
}

#[tokio::test]
async fn ticks_do_not_overlap_and_those_that_were_missed_are_skipped() {
    let mut fleet = Fleet::new();
    let running = Arc::new(tokio::sync::Mutex::new(()));
    let job = move |_| {
        let alone = running.clone().try_lock_owned();
        async move {
            sleep(Duration::from_millis(3_100)).await;
            alone.map(drop).map_err(|_| "overlapped")
        }
    };
    let start = SystemTime::now();
    fleet.host(every_second(), job.clone()).await;
    let (first, _) = fleet.next_start().await;
    assert!(first > start, "a tick from before the start was run");
    let (second, _) = fleet.next_start().await;
    assert!(second >= first + SECOND * 3);

    // This host does not wait for the running tick, which is not the last one by now.
    sleep(Duration::from_millis(1_100)).await;
    fleet.host(every_second(), job).await;
    let (third, attempt) = fleet.next_start().await;
    assert!(
        attempt == 1 && SystemTime::now() >= second + SECOND * 3,
        "two ticks overlapped"
    );
    assert!(third >= second + SECOND * 3, "a stale tick was run");
}

#[tokio::test]
async fn a_tick_is_not_retried_after_a_later_one_has_begun() {
    let mut fleet = Fleet::new();
    let schedule = every_second().retry_delay(SECOND * 5);
    fleet.host(schedule.clone(), async |_| Err("always")).await;
    let (failed, _) = fleet.next_start().await;

    // This host starts too late to learn of that tick.
    sleep(Duration::from_millis(1_100)).await;
    fleet.host(schedule, async |_| Ok(())).await;
    let mut last = failed;
    while last < failed + SECOND * 7 {
        let (time, _) = fleet.next_start().await;
        assert!(time > failed && time >= last, "a tick ran out of order");
        last = time;
    }
}

#[tokio::test]
async fn a_mistake_is_refused_at_once() {
    let says = |result: Result<Schedule, Error>, words: &str| {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains('\n'), "{error}");
    };
    for expression in [
        "",
        "daily",
        "* * * *",
        "61 * * * *",
        "*/0 * * * *",
        "* * * * \u{1b}\n",
    ] {
        says(
            Schedule::cron("job", expression),
            "is not a cron expression",
        );
    }
    says(Schedule::cron("job", "0 0 30 2 *"), "matches no time");
    says(Schedule::cron("", "@daily"), "invalid lock key");
    says(
        Schedule::cron("x".repeat(1_000), "@daily"),
        "invalid lock key",
    );
    for zone in ["Mars/Olympus", "", "Etc/Unknown"] {
        says(
            Schedule::cron("job", "@daily").unwrap().time_zone(zone),
            "is not a time zone",
        );
    }
    says(
        every_second().time_zone("Europe/Berlin"),
        "use `Schedule::cron`",
    );
    for period in [
        Duration::ZERO,
        SECOND + Duration::from_nanos(1),
        Duration::MAX,
    ] {
        says(Schedule::every("job", period), "a period is");
    }

    let locks = Client::connect("memory://").await.unwrap();
    let yearly = Schedule::cron("job", "@yearly").unwrap().client(&locks);
    let run = async |schedule: Schedule| schedule.run(async |_| Err("it ran")).await.unwrap_err();
    for schedule in [
        yearly.clone().attempts(0),
        yearly.clone().lease(Duration::ZERO),
        yearly.clone().max_hold(Duration::ZERO),
    ] {
        assert!(matches!(run(schedule).await, Error::Config { .. }));
    }
    locks.close().await;
    assert!(matches!(run(yearly).await, Error::Closed { .. }));
}

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use dlock::{Client, Error, ForceUnlock, distributed_lock};
use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};

use crate::alone;
use crate::support::{eventually, ms, work_for};

/// Keeps one word for each series: a count, a gauge's bits, or how many samples a histogram has.
#[derive(Default)]
struct Series(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

struct Samples(Arc<AtomicU64>);

impl HistogramFn for Samples {
    fn record(&self, _: f64) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Series {
    fn word(&self, key: &Key) -> Arc<AtomicU64> {
        let labels: Vec<_> = key.labels().map(|label| label.value()).collect();
        let name = format!("{} {}", key.name(), labels.join(" "));
        self.0.lock().unwrap().entry(name).or_default().clone()
    }

    fn read(&self, name: &str) -> u64 {
        self.read_whole(&format!("{name} order:<id>"))
    }

    fn read_whole(&self, name: &str) -> u64 {
        let series = self.0.lock().unwrap();
        series.get(name).map_or(0, |word| word.load(Relaxed))
    }
}

impl Recorder for Series {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.word(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.word(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(Samples(self.word(key))))
    }
}

#[distributed_lock(key = "order:<id>", wait = "0s", client = client)]
async fn pay(client: &Client, id: u32, work: impl Future<Output = ()>) -> Result<(), Error> {
    work.await;
    Ok(())
}

#[test]
fn every_series_is_labelled_by_template() {
    alone(None, async {
        let series = Arc::new(Series::default());
        metrics::set_global_recorder(series.clone()).unwrap();
        let held = || f64::from_bits(series.read("dlock_held"));
        let client = Client::connect("memory://shop").await.unwrap();
        let rival = Client::connect("memory://shop").await.unwrap();

        pay(&client, 1, async { assert_eq!(held(), 1.0) })
            .await
            .unwrap();
        let interrupted = pay(&client, 2, async {
            assert!(pay(&rival, 2, async {}).await.unwrap_err().is_busy());
            rival
                .force_unlock_with("order:2", ForceUnlock::default().immediate())
                .await
                .unwrap();
            std::future::pending().await
        });
        assert!(interrupted.await.unwrap_err().is_lost());
        eventually("the loss is counted", || {
            series.read("dlock_lost_total") == 1
        })
        .await;

        assert_eq!(held(), 0.0);
        assert_eq!(series.read("dlock_wait_seconds"), 2);
        assert_eq!(series.read("dlock_hold_seconds"), 2);
        assert_eq!(series.read("dlock_busy_total"), 1);
        let names = series.0.lock().unwrap();
        assert!(
            names
                .keys()
                .all(|name| !name.contains("order:") || name.ends_with("<id>"))
        );
    });
}

#[test]
fn waiters_cancels_delays_and_outages_are_counted() {
    alone(None, async {
        let series = Arc::new(Series::default());
        metrics::set_global_recorder(series.clone()).unwrap();
        let waiters = || f64::from_bits(series.read("dlock_waiters"));
        let client = Client::connect("memory://").await.unwrap();
        let mutex = client.mutex("order:1").label("order:<id>");

        let holder = tokio::spawn(mutex.run(|_| work_for(60_000)));
        eventually("it holds", || series.read("dlock_wait_seconds") == 1).await;
        let waiter = tokio::spawn(mutex.lock());
        eventually("one waits", || waiters() == 1.0).await;
        waiter.abort();
        eventually("it has left", || {
            series.read("dlock_cancelled_waits_total") == 1
        })
        .await;
        assert_eq!(waiters(), 0.0);
        holder.abort();
        eventually("it is delayed", || series.read("dlock_delays_total") == 1).await;
        assert_eq!(series.read_whole("dlock_store_round_trip_seconds "), 1);

        // A port on which nothing listens.
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", port.local_addr().unwrap());
        let mutex = mutex.client(&Client::builder(url).connect_lazy().unwrap());
        drop(port);
        mutex.wait(ms(200)).lock().await.unwrap_err();
        assert_eq!(
            series.read_whole("dlock_failures_total order:<id> unavailable"),
            1
        );
        let failures = || series.read_whole("dlock_store_failures_total unavailable");
        eventually("the outage is counted", || failures() > 0).await;
    });
}

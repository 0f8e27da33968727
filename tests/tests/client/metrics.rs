use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use dlock::{Client, Error, distributed_lock};
use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};

use crate::alone;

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
        self.0.lock().unwrap()[&format!("{name} order:<id>")].load(Relaxed)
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
            rival.force_unlock("order:2").await.unwrap();
            std::future::pending().await
        });
        assert!(interrupted.await.unwrap_err().is_lost());
        // The loss is counted after the caller is told, on the thread that forced it.
        rival.close().await;

        assert_eq!(held(), 0.0);
        assert_eq!(series.read("dlock_wait_seconds"), 2);
        assert_eq!(series.read("dlock_hold_seconds"), 2);
        assert_eq!(series.read("dlock_busy_total"), 1);
        assert_eq!(series.read("dlock_lost_total"), 1);
        assert_eq!(series.0.lock().unwrap().len(), 5);
    });
}

//! The highest rate at which an axum server still answers in time.

use anyhow::{Result, bail};
use protocol::{Connect, Flavor, Library, Request, Tuning};

use crate::figures::Sample;
use crate::turn::Turn;
use crate::workers::{Language, Workers};

const P99_LIMIT_MICROS: f64 = 10_000.0;
/// Each halves what is not known, which leaves about 3% of the rate at which the server is saturated.
const STEPS: u32 = 5;

/// One worker serves, and another sends the requests.
pub fn find(turn: Turn<'_>, workers: &mut Workers) -> Result<Sample> {
    workers.employ(Language::Rust, 0..2, |team| {
        let (server, client) = team.split_at_mut(1);
        let (server, mut load) = (&mut server[0], turn.connect());
        server.ask(&Request::Connect(turn.connect()))?;
        let port = server.ask(&Request::Serve)?.port;
        load.endpoint.addresses = vec![format!("127.0.0.1:{port}")];
        client[0].ask(&Request::Connect(Connect {
            library: Library::HttpClient,
            tuning: Tuning {
                runtime: Some(Flavor::CurrentThread),
                ..Tuning::default()
            },
            ..load
        }))?;

        turn.lead_in(client)?;
        let pids = [server.pid()?];
        let saturated = turn.measure(client, &pids, None)?;
        let mut best = None;
        // That is enough to rank a heat.
        if turn.round == 0 {
            best = Some(saturated);
        } else {
            let (mut low, mut high) = (0.0, saturated.rate * 1.1);
            for _ in 0..STEPS {
                let rate = f64::midpoint(low, high);
                let sample = turn.measure(client, &pids, Some(rate))?;
                if sample.p99 < P99_LIMIT_MICROS {
                    (low, best) = (rate, Some(Sample { rate, ..sample }));
                } else {
                    high = rate;
                }
            }
        }
        client[0].ask(&Request::Finish)?;
        server.ask(&Request::Finish)?;
        let Some(best) = best else {
            bail!("its p99 was over 10 ms at every rate");
        };
        Ok(best)
    })
}

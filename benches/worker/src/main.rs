//! The Rust worker: dlock and the Rust peers, driven over standard input and output.

mod body;
mod contenders;
mod kept;
mod probe;
mod tasks;

use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use protocol::{Reply, Request};

fn main() -> Result<()> {
    // TLS peers take the process's provider. This is the one that dlock uses.
    #[allow(deprecated, reason = "the other provider needs a large C build")]
    rustls::crypto::ring::default_provider()
        .install_default()
        .map_err(|_| anyhow!("a TLS provider is installed already"))?;

    let mut session = None;
    let mut prober = probe::Prober::new()?;
    for line in io::stdin().lines() {
        let reply = match serde_json::from_str(&line?)? {
            Request::Connect(connect) => {
                session = Some(contenders::connect(&connect)?);
                Reply::default()
            }
            Request::Run(run) => session.as_mut().context("not connected")?.run(run)?,
            Request::Finish { waits } => {
                let session = session.take().context("not connected")?;
                let bytes: Vec<u8> = session.waits().flat_map(f32::to_le_bytes).collect();
                fs::write(waits, bytes)?;
                Reply::default()
            }
            Request::Probe(probe) => Reply {
                cycles: prober.step(probe)?,
                ..Reply::default()
            },
        };
        println!("{}", serde_json::to_string(&reply)?);
    }
    Ok(())
}

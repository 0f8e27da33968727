//! The Rust worker: dlock and the Rust peers, driven over standard input and output.

mod body;
mod contenders;
mod http;
mod kept;
mod probe;
mod session;
mod shared;
mod tasks;
mod timer;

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
                session = Some(session::connect(&connect)?);
                Reply::default()
            }
            Request::Run(run) => session.as_mut().context("not connected")?.run(run)?,
            Request::Serve => Reply {
                port: session.as_mut().context("not connected")?.serve()?,
                ..Reply::default()
            },
            Request::Waits { path } => {
                let waits = session.as_ref().context("not connected")?.waits();
                let bytes: Vec<u8> = waits.into_iter().flat_map(f32::to_le_bytes).collect();
                fs::write(path, bytes)?;
                Reply::default()
            }
            Request::Finish => {
                session.take().context("not connected")?.finish()?;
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

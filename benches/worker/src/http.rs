//! Both ends of the row over HTTP. They run in different processes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::routing::MethodRouter;
use axum::serve::ListenerExt;
use httparse::{EMPTY_HEADER, Response};
use protocol::Connect;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::contenders::{Claim, Contender, Timed};

pub async fn serve(listener: TcpListener, route: MethodRouter) -> Result<()> {
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    // With its state applied, the router builds its routes once, and not for each connection.
    let router = Router::new().route("/orders/{id}", route).with_state(());
    Ok(axum::serve(listener, router).await?)
}

/// HTTP/1.1 on connections that are kept open. It does little, to leave the cores to the server.
pub struct Client {
    idle: std::sync::Mutex<Vec<TcpStream>>,
    idle_count: Semaphore,
}

impl Client {
    fn with_idle<T>(&self, change: impl FnOnce(&mut Vec<TcpStream>) -> T) -> T {
        change(&mut self.idle.lock().expect("no panic under this lock"))
    }
}

impl Contender for Client {
    async fn connect(connect: &Connect) -> Result<Self> {
        let mut idle = Vec::new();
        for _ in 0..connect.load.tasks {
            let mut stream = TcpStream::connect(&connect.endpoint.addresses[0]).await?;
            stream.set_nodelay(true)?;
            // The listener's backlog is short, so wait until it has accepted those so far.
            if idle.len() % 64 == 0 {
                post_order(&mut stream).await?;
            }
            idle.push(stream);
        }
        Ok(Self {
            idle_count: Semaphore::new(idle.len()),
            idle: idle.into(),
        })
    }

    /// The body runs on the server instead.
    fn cycle(&self, _: Claim<'_>, _: impl Timed) -> impl Timed {
        async move {
            let _turn = self.idle_count.acquire().await?;
            let mut stream = self
                .with_idle(Vec::pop)
                .context("a connection has failed")?;
            post_order(&mut stream).await?;
            self.with_idle(|idle| idle.push(stream));
            Ok(Duration::ZERO)
        }
    }
}

async fn post_order(stream: &mut TcpStream) -> Result<()> {
    let id = fastrand::u64(..);
    let request = format!("POST /orders/{id} HTTP/1.1\r\nhost: shop\r\ncontent-length: 0\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut bytes = Vec::with_capacity(256);
    loop {
        ensure!(stream.read_buf(&mut bytes).await? > 0, "the server hung up");
        let mut headers = [EMPTY_HEADER; 8];
        let mut response = Response::new(&mut headers);
        if response.parse(&bytes)?.is_complete() {
            ensure!(
                response.code == Some(204),
                "the server said {:?}",
                response.code
            );
            return Ok(());
        }
    }
}

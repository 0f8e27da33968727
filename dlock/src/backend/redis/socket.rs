//! A socket that is watched by whichever runtime polls the driver, so that a reply wakes only that one.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::host::Host;

/// It must always be polled with the same waker, as the driver does.
pub(super) struct MovableSocket<S> {
    /// `None` after a move that failed.
    socket: Option<S>,
    host: Option<Arc<Host>>,
    /// The waker that `host` has been given.
    task: Option<Arc<Waker>>,
}

pub(super) trait Movable: AsyncRead + AsyncWrite + Unpin + Sized {
    /// Leaves the socket's runtime for the current one.
    fn move_here(self) -> io::Result<Self>;
}

impl Movable for tokio::net::TcpStream {
    fn move_here(self) -> io::Result<Self> {
        Self::from_std(self.into_std()?)
    }
}

#[cfg(unix)]
impl Movable for tokio::net::UnixStream {
    fn move_here(self) -> io::Result<Self> {
        Self::from_std(self.into_std()?)
    }
}

impl<S: Movable> MovableSocket<S> {
    /// `socket` was made on the client's own runtime.
    pub fn new(socket: S) -> Self {
        Self {
            socket: Some(socket),
            host: None,
            task: None,
        }
    }

    fn here(&mut self, context: &Context<'_>) -> io::Result<Pin<&mut S>> {
        if Host::follow(&mut self.host) {
            let _on_host = self.host.as_ref().map(|host| {
                host.add_socket(self.task.insert(Arc::new(context.waker().clone())));
                host.runtime.enter()
            });
            self.socket = self.socket.take().map(S::move_here).transpose()?;
        }
        let socket = self.socket.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        Ok(Pin::new(socket))
    }
}

impl<S: Movable> AsyncRead for MovableSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.here(context)?.poll_read(context, buffer)
    }
}

impl<S: Movable> AsyncWrite for MovableSocket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.here(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.here(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.here(context)?.poll_shutdown(context)
    }
}

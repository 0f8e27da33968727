//! A socket that is watched by whichever runtime polls the driver, so that a reply wakes only that one.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::host::Host;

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
        let (has_moved, waker) = (Host::follow(&mut self.host), context.waker());
        // A TLS handshake is done by another task than the one that uses the socket afterwards.
        let is_known = !has_moved && self.task.as_ref().is_some_and(|it| it.will_wake(waker));
        if let Some(host) = self.host.as_ref().filter(|_| !is_known) {
            host.add_socket(self.task.insert(Arc::new(waker.clone())));
        }
        if has_moved {
            let _on_host = self.host.as_ref().map(|host| host.runtime.enter());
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

#[cfg(all(test, unix))]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Task(AtomicBool);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    #[tokio::test]
    async fn the_task_that_polled_last_is_woken_when_the_driver_leaves() {
        let (socket, _server) = tokio::net::UnixStream::pair().unwrap();
        let mut socket = MovableSocket::new(socket);
        let host = Host::new(tokio::runtime::Handle::current());
        let tasks = [Arc::<Task>::default(), Arc::default()];
        for waker in tasks.clone().map(Waker::from) {
            let (context, mut byte) = (&mut Context::from_waker(&waker), [0]);
            let read = || Pin::new(&mut socket).poll_read(context, &mut ReadBuf::new(&mut byte));
            assert!(host.enter(read).is_pending());
        }
        host.wake_sockets();
        assert_eq!(tasks.map(|task| task.0.load(Relaxed)), [false, true]);
    }
}

//! Lets many requests share one socket. They go out in order, and their replies come back in that order.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::codec::FramedRead;

use super::address::Address;
use super::resp::{Command, ReplyDecoder, Value};
use super::{errors, locked};
use crate::backend::{REQUEST_TIMEOUT, StoreError};

type Outcome = Result<Vec<Value>, StoreError>;

/// The end of a multiplexer at which requests are made, from any task.
pub(super) struct Requests {
    pub address: Address,
    outbox: Mutex<Outbox>,
}

#[derive(Default)]
struct Outbox {
    bytes: Vec<u8>,
    requests: VecDeque<Request>,
    multiplexer: Option<Waker>,
    /// Why no more requests are taken.
    ended: Option<StoreError>,
}

struct Request {
    commands: usize,
    replies: Vec<Value>,
    deadline: Instant,
    /// `None` once it has timed out. It still takes its replies, so that no later request does.
    caller: Option<oneshot::Sender<Outcome>>,
}

/// Does the socket's I/O. It fails if the server or the network ends the connection.
pub(super) struct Multiplexer<S> {
    requests: Arc<Requests>,
    socket: FramedRead<S, ReplyDecoder>,
    unsent: Vec<u8>,
    /// How much of `unsent` the socket has taken.
    written: usize,
    awaited: VecDeque<Request>,
    /// One timer serves all requests. While `is_timing`, it ends no later than their first deadline.
    timer: Pin<Box<Sleep>>,
    is_timing: bool,
    has_heard: bool,
}

impl Requests {
    /// One reply for each command, the server's errors among them. There must be at least one.
    pub async fn send(&self, commands: &[Command]) -> Outcome {
        let outcome = self.post(commands)?.await;
        outcome.unwrap_or_else(|_| Err(self.closed()))
    }

    /// Has the multiplexer finish, whatever it still waits for.
    pub fn close(&self) {
        self.end(self.closed());
    }

    fn post(&self, commands: &[Command]) -> Result<oneshot::Receiver<Outcome>, StoreError> {
        let (caller, outcome) = oneshot::channel();
        let mut outbox = locked(&self.outbox);
        if let Some(cause) = &outbox.ended {
            return Err(cause.clone());
        }
        for command in commands {
            command.write_to(&mut outbox.bytes);
        }
        outbox.requests.push_back(Request {
            commands: commands.len(),
            replies: Vec::with_capacity(commands.len()),
            deadline: Instant::now() + REQUEST_TIMEOUT,
            caller: Some(caller),
        });
        if let Some(multiplexer) = &outbox.multiplexer {
            multiplexer.wake_by_ref();
        }
        Ok(outcome)
    }

    fn end(&self, cause: StoreError) {
        let mut outbox = locked(&self.outbox);
        outbox.ended.get_or_insert(cause.clone());
        let (requests, multiplexer) = (outbox.requests.split_off(0), outbox.multiplexer.take());
        drop(outbox);
        for mut request in requests {
            request.answer(Err(cause.clone()));
        }
        multiplexer.into_iter().for_each(Waker::wake);
    }

    fn closed(&self) -> StoreError {
        errors::unreachable(&self.address, io::Error::other("the connection was closed"))
    }
}

impl Request {
    fn answer(&mut self, outcome: Outcome) {
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(outcome);
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Multiplexer<S> {
    pub fn new(address: Address, socket: S) -> (Arc<Requests>, Self) {
        let outbox = Mutex::default();
        let requests = Arc::new(Requests { address, outbox });
        let multiplexer = Self {
            requests: requests.clone(),
            socket: FramedRead::new(socket, ReplyDecoder::default()),
            unsent: Vec::new(),
            written: 0,
            awaited: VecDeque::new(),
            timer: Box::pin(sleep(REQUEST_TIMEOUT)),
            is_timing: false,
            has_heard: false,
        };
        (requests, multiplexer)
    }

    /// Takes the new requests, unless the connection has been closed.
    fn empty_outbox(&mut self, waker: &Waker) -> bool {
        let mut outbox = locked(&self.requests.outbox);
        let known = outbox.multiplexer.get_or_insert_with(|| waker.clone());
        known.clone_from(waker);
        self.awaited.append(&mut outbox.requests);
        if self.unsent.is_empty() {
            std::mem::swap(&mut self.unsent, &mut outbox.bytes);
        } else if !outbox.bytes.is_empty() {
            self.unsent.drain(..std::mem::take(&mut self.written));
            self.unsent.append(&mut outbox.bytes);
        }
        outbox.ended.is_none()
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut socket = Pin::new(self.socket.get_mut());
        while self.written < self.unsent.len() {
            let rest = &self.unsent[self.written..];
            match ready!(socket.as_mut().poll_write(context, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        ready!(socket.poll_flush(context))?;
        self.unsent.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }

    /// Ready once the connection has failed.
    fn poll_replies(&mut self, context: &mut Context<'_>) -> Poll<StoreError> {
        let address = &self.requests.address;
        loop {
            let reply = match ready!(self.socket.poll_next_unpin(context)) {
                Some(Ok(reply)) => reply,
                Some(Err(error))
                    if !self.has_heard && error.kind() == io::ErrorKind::ConnectionReset =>
                {
                    return Poll::Ready(errors::hung_up(address, error));
                }
                Some(Err(error)) => return Poll::Ready(errors::unreachable(address, error)),
                None => return Poll::Ready(self.requests.closed()),
            };
            self.has_heard = true;
            if let Value::Error(text) = &reply
                && errors::turns_away(text)
            {
                return Poll::Ready(errors::from_server(address, text));
            }
            let Some(request) = self.awaited.front_mut() else {
                return Poll::Ready(errors::unexpected_reply());
            };
            request.replies.push(reply);
            if request.replies.len() == request.commands {
                let replies = std::mem::take(&mut request.replies);
                request.answer(Ok(replies));
                self.awaited.pop_front();
            }
        }
    }

    fn time_out_requests(&mut self, context: &mut Context<'_>) {
        while !self.is_timing || self.timer.as_mut().poll(context).is_ready() {
            self.is_timing = false;
            let Some(oldest) = self.awaited.iter_mut().find(|it| it.caller.is_some()) else {
                return;
            };
            if oldest.deadline <= Instant::now() {
                oldest.answer(Err(errors::silent(&self.requests.address)));
            } else {
                self.timer.as_mut().reset(oldest.deadline);
                self.is_timing = true;
            }
        }
    }

    fn fail(&mut self, cause: StoreError) -> Poll<Result<(), StoreError>> {
        self.requests.end(cause.clone());
        for request in &mut self.awaited {
            request.answer(Err(cause.clone()));
        }
        Poll::Ready(Err(cause))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Future for Multiplexer<S> {
    type Output = Result<(), StoreError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if !this.empty_outbox(context.waker()) {
            return Poll::Ready(Ok(()));
        }
        let written = (!this.unsent.is_empty()).then(|| this.poll_write(context));
        // Even after a failed write, since a server that hangs up may have said why.
        if let Poll::Ready(cause) = this.poll_replies(context) {
            return this.fail(cause);
        }
        if let Some(Poll::Ready(Err(error))) = written {
            return this.fail(errors::unreachable(&this.requests.address, error));
        }
        if !this.awaited.is_empty() {
            this.time_out_requests(context);
        }
        Poll::Pending
    }
}

impl<S> Drop for Multiplexer<S> {
    fn drop(&mut self) {
        self.requests.close();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::task::JoinHandle;

    use super::*;
    use crate::backend::StoreErrorKind;
    use crate::backend::redis::resp::command;

    const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";

    /// The socket takes only a few bytes at a time.
    fn connect() -> (
        Arc<Requests>,
        DuplexStream,
        JoinHandle<Result<(), StoreError>>,
    ) {
        let (client, server) = duplex(5);
        let (requests, multiplexer) = Multiplexer::new(Address::tcp("localhost", 1), client);
        (requests, server, tokio::spawn(multiplexer))
    }

    fn ping(requests: &Requests, count: usize) -> impl Future<Output = Outcome> + use<> {
        let commands: Vec<_> = (0..count).map(|_| command(&["PING"])).collect();
        let posted = requests.post(&commands);
        async { posted?.await.expect("it is answered") }
    }

    #[tokio::test(start_paused = true)]
    async fn each_request_gets_its_own_replies_even_behind_one_that_was_dropped() {
        let (requests, mut server, _) = connect();
        let first = ping(&requests, 2);
        drop(ping(&requests, 1));
        let last = ping(&requests, 1);
        let mut received = vec![0; 4 * PING.len()];
        server.read_exact(&mut received).await.unwrap();
        assert_eq!(received, PING.repeat(4));
        server.write_all(b":1\r\n:2\r\n:3\r\n:4\r\n").await.unwrap();
        assert_eq!(first.await.unwrap(), [Value::Int(1), Value::Int(2)]);
        assert_eq!(last.await.unwrap(), [Value::Int(4)]);
    }

    #[tokio::test(start_paused = true)]
    async fn each_request_times_out_by_itself_and_its_late_reply_goes_to_nobody() {
        let (requests, mut server, _) = connect();
        let answered = ping(&requests, 1);
        server.write_all(b":1\r\n").await.unwrap();
        answered.await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let (asked, late) = (Instant::now(), ping(&requests, 1));
        sleep(Duration::from_secs(1)).await;
        let next = ping(&requests, 1);
        assert!(late.await.is_err());
        assert_eq!(asked.elapsed(), REQUEST_TIMEOUT);
        server.write_all(b":2\r\n:3\r\n").await.unwrap();
        assert_eq!(next.await.unwrap(), [Value::Int(3)]);

        sleep(3 * REQUEST_TIMEOUT).await;
        let asked = Instant::now();
        assert!(ping(&requests, 1).await.is_err());
        assert_eq!(asked.elapsed(), REQUEST_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_turns_a_client_away_fails_every_request_with_its_reason() {
        let (requests, mut server, multiplexer) = connect();
        let waiting = ping(&requests, 3);
        let refusal = b"-DENIED Redis is running in protected mode\r\n";
        server.write_all(refusal).await.unwrap();
        assert!(multiplexer.await.unwrap().is_err());
        for outcome in [waiting.await, ping(&requests, 1).await] {
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), StoreErrorKind::Config);
            assert!(error.to_string().contains("protected mode"));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_that_nobody_asked_for_ends_the_connection() {
        let (_requests, mut server, multiplexer) = connect();
        server.write_all(b":1\r\n").await.unwrap();
        assert!(multiplexer.await.unwrap().is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn closing_hangs_up_and_is_no_failure() {
        let (requests, mut server, multiplexer) = connect();
        tokio::task::yield_now().await;
        requests.close();
        assert!(multiplexer.await.unwrap().is_ok());
        assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
    }
}

//! A loopback TCP proxy that makes a link slow or faulty.
//!
//! It runs on plain threads, because Tokio's timer is too coarse for a round trip of a millisecond.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::process::free_port;

/// Which way bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the server.
    Requests,
    /// From the server to the client.
    Replies,
    /// Either way.
    Both,
}

/// A link to one loopback port. Dropping it closes every connection.
#[derive(Debug)]
pub struct Proxy {
    host: Ipv4Addr,
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    target: u16,
    patience: Duration,
    requests: Lane,
    replies: Lane,
    refusing: bool,
    dropped: bool,
    accepted: usize,
    /// Connections with a lower number than this carry nothing any more.
    stranded_below: usize,
    connections: HashMap<usize, [Arc<TcpStream>; 2]>,
}

#[derive(Debug, Default)]
struct Lane {
    delay: Duration,
    silent: bool,
    bytes: u64,
}

/// Bytes and when they were read. No bytes mean the end of the stream.
type Chunk = (Instant, Vec<u8>);

impl Proxy {
    /// Starts a healthy link to the loopback port `target`.
    pub fn start(target: u16) -> Self {
        Self::listen(Ipv4Addr::LOCALHOST, free_port(), target)
    }

    /// Starts a link that has its target's port on another loopback address, as Linux allows, for servers
    /// that tell clients their ports.
    pub fn start_beside(host: Ipv4Addr, target: u16) -> Self {
        assert!(host.is_loopback());
        Self::listen(host, target, target)
    }

    fn listen(host: Ipv4Addr, port: u16, target: u16) -> Self {
        let listener = TcpListener::bind((host, port)).expect("bind the proxy");
        let proxy = Self {
            host,
            port,
            shared: Arc::default(),
        };
        proxy.retarget(target);
        let shared = Arc::clone(&proxy.shared);
        thread::spawn(move || {
            for client in listener.incoming() {
                if shared.state().dropped {
                    break;
                }
                // If the server is down, the client sees its connection close.
                let _ = client.and_then(|client| shared.connect(client));
            }
        });
        proxy
    }

    /// Waits this long for a target that is not listening yet. The proxy has accepted by then, so its
    /// client sees no refusal, and may not try again.
    pub fn patient(self, patience: Duration) -> Self {
        self.change(|state| state.patience = patience);
        self
    }

    /// The loopback port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Delivers bytes this long after they arrive, however many are on their way. With
    /// [`Both`](Direction::Both), a round trip takes twice `delay`.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.change(|state| state.lanes(direction).for_each(|lane| lane.delay = delay));
    }

    /// Holds back bytes and closes, with no reset, as lost packets would. [`heal`](Self::heal) delivers
    /// them late, and [`cut`](Self::cut) discards them.
    pub fn silence(&self, direction: Direction) {
        self.change(|state| state.lanes(direction).for_each(|lane| lane.silent = true));
    }

    /// Silences today's connections for good, as a firewall that forgot them would. New ones work.
    pub fn strand(&self) {
        self.change(|state| state.stranded_below = state.accepted);
    }

    /// Closes today's connections, and discards what is on its way. New ones work.
    pub fn cut(&self) {
        self.change(State::cut);
    }

    /// Cuts, and closes each new connection as soon as it is made.
    pub fn refuse(&self) {
        self.change(|state| {
            state.refusing = true;
            state.cut();
        });
    }

    /// Ends a [`silence`](Self::silence) and a [`refuse`](Self::refuse). Delays stay.
    pub fn heal(&self) {
        self.change(|state| {
            state.refusing = false;
            state
                .lanes(Direction::Both)
                .for_each(|lane| lane.silent = false);
        });
    }

    /// Sends new connections to another loopback port.
    pub fn retarget(&self, target: u16) {
        self.change(|state| state.target = target);
    }

    /// The connections that are open now.
    pub fn open_connections(&self) -> usize {
        self.shared.state().connections.len()
    }

    /// The connections ever made to the proxy, refused ones too.
    pub fn accepted_connections(&self) -> usize {
        self.shared.state().accepted
    }

    /// The bytes delivered so far.
    pub fn bytes(&self, direction: Direction) -> u64 {
        self.shared
            .state()
            .lanes(direction)
            .map(|lane| lane.bytes)
            .sum()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state());
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
        self.change(|state| state.dropped = true);
        // Wakes the accepting thread.
        let _ = TcpStream::connect((self.host, self.port));
    }
}

impl State {
    fn lanes(&mut self, direction: Direction) -> impl Iterator<Item = &mut Lane> {
        let requests = (direction != Direction::Replies).then_some(&mut self.requests);
        let replies = (direction != Direction::Requests).then_some(&mut self.replies);
        requests.into_iter().chain(replies)
    }

    fn cut(&mut self) {
        self.connections
            .drain()
            .for_each(|(_, sockets)| close(&sockets));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn connect(self: &Arc<Self>, client: TcpStream) -> io::Result<()> {
        let mut state = self.state();
        let id = state.accepted;
        state.accepted += 1;
        if state.refusing {
            return Ok(());
        }
        let target = (Ipv4Addr::LOCALHOST, state.target).into();
        let give_up = Instant::now() + state.patience;
        let server = loop {
            match TcpStream::connect_timeout(&target, Duration::from_secs(1)) {
                Err(_) if Instant::now() < give_up => thread::sleep(Duration::from_millis(20)),
                result => break result?,
            }
        };
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (client, server) = (Arc::new(client), Arc::new(server));
        state
            .connections
            .insert(id, [client.clone(), server.clone()]);
        drop(state);

        for (direction, from, to) in [
            (Direction::Requests, client.clone(), server.clone()),
            (Direction::Replies, server, client),
        ] {
            // Reading goes on while earlier chunks wait out their delay, so delays do not add up.
            let (sender, receiver) = mpsc::sync_channel(1024);
            let shared = Arc::clone(self);
            thread::spawn(move || read_chunks(&from, &sender));
            thread::spawn(move || {
                shared.deliver(id, direction, &receiver, &to);
                if let Some(sockets) = shared.state().connections.remove(&id) {
                    close(&sockets);
                }
                shared.changed.notify_all();
            });
        }
        Ok(())
    }

    fn deliver(
        &self,
        id: usize,
        direction: Direction,
        chunks: &Receiver<Chunk>,
        mut to: &TcpStream,
    ) {
        for (read_at, bytes) in chunks {
            let delay: Duration = self.state().lanes(direction).map(|lane| lane.delay).sum();
            thread::sleep(delay.saturating_sub(read_at.elapsed()));

            let held_back = |state: &mut State| {
                state.connections.contains_key(&id)
                    && (id < state.stranded_below || state.lanes(direction).any(|lane| lane.silent))
            };
            let waited = self.changed.wait_while(self.state(), held_back);
            let mut state = waited.unwrap_or_else(PoisonError::into_inner);
            if bytes.is_empty() || !state.connections.contains_key(&id) {
                return;
            }
            state
                .lanes(direction)
                .for_each(|lane| lane.bytes += bytes.len() as u64);
            drop(state);
            if to.write_all(&bytes).is_err() {
                return;
            }
        }
    }
}

fn read_chunks(mut from: &TcpStream, chunks: &SyncSender<Chunk>) {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = match from.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.unwrap_or(0),
        };
        if chunks
            .send((Instant::now(), buffer[..length].to_vec()))
            .is_err()
            || length == 0
        {
            return;
        }
    }
}

fn close(sockets: &[Arc<TcpStream>]) {
    for socket in sockets {
        let _ = socket.shutdown(Shutdown::Both);
    }
}

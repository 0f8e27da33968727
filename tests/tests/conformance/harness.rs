//! The faults that other tests rely on really happen.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use dlock_tests::process::{PATIENCE, Server, free_port, wait_until};
use dlock_tests::proxy::{Direction, Proxy};

struct Wire {
    proxy: Proxy,
    listener: TcpListener,
}

impl Wire {
    fn new() -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        Self {
            proxy: Proxy::start(port),
            listener,
        }
    }

    fn dial(&self) -> TcpStream {
        TcpStream::connect(("127.0.0.1", self.proxy.port())).unwrap()
    }

    /// The client's end and the server's, after a byte has crossed.
    fn connect(&self) -> (TcpStream, TcpStream) {
        let (client, server) = (self.dial(), self.listener.accept().unwrap().0);
        assert_carries(&client, &server);
        (client, server)
    }
}

fn read(mut end: &TcpStream, timeout: Duration) -> Result<usize, ErrorKind> {
    end.set_read_timeout(Some(timeout)).unwrap();
    end.read(&mut [0]).map_err(|error| error.kind())
}

#[track_caller]
fn assert_carries(mut from: &TcpStream, to: &TcpStream) {
    from.write_all(b"x").unwrap();
    assert_eq!(read(to, PATIENCE), Ok(1));
}

#[track_caller]
fn assert_silent(mut from: &TcpStream, to: &TcpStream) {
    from.write_all(b"x").unwrap();
    assert_eq!(
        read(to, Duration::from_millis(100)),
        Err(ErrorKind::WouldBlock)
    );
}

#[test]
fn a_silence_is_one_way_and_a_heal_delivers_late() {
    let wire = Wire::new();
    let (client, server) = wire.connect();
    wire.proxy.silence(Direction::Replies);
    assert_carries(&client, &server);
    assert_silent(&server, &client);
    wire.proxy.heal();
    assert_eq!(read(&client, PATIENCE), Ok(1));
}

#[test]
fn a_refusal_discards_what_was_held_back() {
    let wire = Wire::new();
    let (client, server) = wire.connect();
    wire.proxy.silence(Direction::Both);
    assert_silent(&client, &server);
    wire.proxy.refuse();
    assert_eq!(read(&wire.dial(), PATIENCE), Ok(0));
    wire.proxy.heal();
    assert_eq!(read(&server, PATIENCE), Ok(0));
    wire.connect();
}

#[test]
fn stranding_spares_new_connections() {
    let wire = Wire::new();
    let (client, server) = wire.connect();
    wire.proxy.strand();
    wire.proxy.heal();
    wire.connect();
    assert_silent(&client, &server);
}

#[test]
fn delays_do_not_add_up_under_pipelining() {
    let wire = Wire::new();
    let (mut client, mut server) = wire.connect();
    client.set_nodelay(true).unwrap();
    let (start, delay) = (Instant::now(), Duration::from_secs(1));
    wire.proxy.delay(Direction::Requests, delay);
    for _ in 0..40 {
        client.write_all(b"x").unwrap();
        std::thread::sleep(Duration::from_millis(2));
    }
    server.read_exact(&mut [0; 40]).unwrap();
    assert!(
        (delay..delay * 10).contains(&start.elapsed()),
        "{:?}",
        start.elapsed()
    );
}

#[test]
fn a_server_freezes_restarts_and_ends_with_its_handle() {
    let server = Server::new("ticker");
    let mut command = server.command("sh");
    command.args(["-c", "while :; do echo tick; sleep 0.01; done"]);
    server.start(command);
    server.wait_until(|| !server.log().is_empty());

    server.freeze();
    wait_until("the ticks to stop", || {
        let before = server.log();
        std::thread::sleep(Duration::from_millis(200));
        server.log() == before
    });
    let frozen = server.log();
    server.thaw();
    server.wait_until(|| server.log() != frozen);

    let first = server.pid().unwrap();
    server.restart();
    let (second, dir) = (server.pid().unwrap(), server.dir().to_owned());
    drop(server);
    assert!(!dir.exists());
    for pid in [first, second] {
        let pid = rustix::process::Pid::from_raw(pid.try_into().unwrap()).unwrap();
        assert!(
            rustix::process::test_kill_process(pid).is_err(),
            "{pid:?} still runs"
        );
    }
}

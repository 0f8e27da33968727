//! A proxy that gives a real Redis the documented limits of hosted services and of other servers.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

/// What a [`LimitingProxy`] refuses or changes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// A script must have keys, all with one hash tag, as on ElastiCache Serverless and clustered Redis Cloud.
    pub one_slot: bool,
    /// A script may reach only the keys that it declares, as on Dragonfly and clustered Redis Cloud.
    pub declared_keys: bool,
    /// A script may not call `TIME` or `INFO`.
    pub no_time_in_scripts: bool,
    /// There is no `WAIT`.
    pub no_wait: bool,
    /// `INFO` has no `maxmemory` fields, as on Redis Cloud.
    pub hides_memory: bool,
    /// `SET NX` overwrites a key of another type, as on Kvrocks.
    pub set_nx_overwrites: bool,
}

/// With several servers behind it, it sends each script to the one that its first key hashes to.
#[derive(Debug)]
pub struct LimitingProxy {
    port: u16,
    is_stopped: Arc<AtomicBool>,
}

struct Forwarder {
    targets: Vec<u16>,
    limits: Limits,
    /// The hash of each script that a client has sent, and that of its limited form.
    hashes: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
}

type Words = Vec<Vec<u8>>;

impl LimitingProxy {
    /// Listens on loopback, in front of the servers on these ports.
    pub fn start(targets: &[u16], limits: Limits) -> Self {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, crate::process::free_port())).expect("listen");
        let port = listener.local_addr().expect("read the port").port();
        let forwarder = Arc::new(Forwarder {
            targets: targets.to_vec(),
            limits,
            hashes: Mutex::default(),
        });
        let is_stopped = Arc::new(AtomicBool::new(false));
        let stop = is_stopped.clone();
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !stop.load(Relaxed))
            {
                let forwarder = forwarder.clone();
                thread::spawn(move || forwarder.serve(client));
            }
        });
        Self { port, is_stopped }
    }

    /// The port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for LimitingProxy {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Forwarder {
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut requests = BufReader::new(client.try_clone()?);
        let dial = |&port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map(BufReader::new);
        let mut servers = self
            .targets
            .iter()
            .map(dial)
            .collect::<io::Result<Vec<_>>>()?;
        loop {
            let mut words = Words::new();
            read_value(&mut requests, &mut Vec::new(), &mut words)?;
            let name = String::from_utf8_lossy(&words[0]).to_uppercase();
            let keys = declared_keys(&name, &words).to_vec();
            if let Some(error) = self.refusal(&name, &keys) {
                client.write_all(format!("-{error}\r\n").as_bytes())?;
                continue;
            }
            self.limit_script(&name, &mut words);
            let hash = |key: &Vec<u8>| {
                BuildHasherDefault::<DefaultHasher>::default().hash_one(tag_of(key))
            };
            let server = &mut servers[keys.first().map_or(0, hash) as usize % self.targets.len()];
            let request = redis::Cmd::new().arg(&words).get_packed_command();
            server.get_mut().write_all(&request)?;
            if name == "SUBSCRIBE" {
                return relay(requests, server.get_ref().try_clone()?);
            }
            let mut reply = Vec::new();
            read_value(server, &mut reply, &mut Words::new())?;
            if name == "INFO" && self.limits.hides_memory {
                reply = String::from_utf8_lossy(&reply)
                    .replace("maxmemory", "xxxxxxxxx")
                    .into();
            }
            client.write_all(&reply)?;
        }
    }

    fn refusal(&self, name: &str, keys: &[Vec<u8>]) -> Option<&'static str> {
        let limits = self.limits;
        let is_limited_script = limits.one_slot && name.starts_with("EVAL");
        if is_limited_script && keys.is_empty() {
            Some("ERR Lua scripts without any input keys are not supported.")
        } else if is_limited_script && keys.iter().any(|key| tag_of(key) != tag_of(&keys[0])) {
            Some("CROSSSLOT Keys in request don't hash to the same slot")
        } else {
            let is_missing = (limits.no_wait && name == "WAIT")
                || (self.targets.len() > 1 && name == "SUBSCRIBE");
            is_missing.then_some("ERR unknown command")
        }
    }

    /// Puts `limits.lua` in front of a script.
    fn limit_script(&self, name: &str, words: &mut Words) {
        let mut hashes = self.hashes.lock().expect("no thread has panicked");
        if name == "EVALSHA" {
            words[1] = hashes.get(&words[1]).cloned().unwrap_or(vec![b'0'; 40]);
        } else if name == "EVAL" {
            let limits = self.limits;
            let source = String::from_utf8_lossy(&words[1]).into_owned();
            let limited = format!(
                "local declared_keys, no_time, hides_memory, set_nx_overwrites = {}, {}, {}, {}\n{}{source}",
                limits.declared_keys,
                limits.no_time_in_scripts,
                limits.hides_memory,
                limits.set_nx_overwrites,
                include_str!("limits.lua"),
            );
            let hash = |source: &str| redis::Script::new(source).get_hash().as_bytes().to_vec();
            hashes.insert(hash(&source), hash(&limited));
            words[1] = limited.into();
        }
    }
}

fn declared_keys<'a>(name: &str, words: &'a Words) -> &'a [Vec<u8>] {
    if !name.starts_with("EVAL") {
        return &[];
    }
    let count: usize = String::from_utf8_lossy(&words[2])
        .parse()
        .expect("a number of keys");
    &words[3..3 + count]
}

fn tag_of(key: &[u8]) -> &[u8] {
    let tag = key.splitn(2, |&byte| byte == b'{').nth(1).and_then(|rest| {
        let end = rest.iter().position(|&byte| byte == b'}')?;
        Some(&rest[..end])
    });
    tag.filter(|tag| !tag.is_empty()).unwrap_or(key)
}

/// Reads one RESP2 value, adding its bytes to `raw` and its bulk strings to `words`.
fn read_value(reader: &mut impl BufRead, raw: &mut Vec<u8>, words: &mut Words) -> io::Result<()> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    let (kind, rest) = line.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
    raw.extend(&line);
    match (
        kind,
        String::from_utf8_lossy(rest).trim_end().parse::<usize>(),
    ) {
        (b'*', Ok(count)) => (0..count).try_for_each(|_| read_value(reader, raw, words)),
        (b'$', Ok(length)) => {
            let mut word = vec![0; length + 2];
            reader.read_exact(&mut word)?;
            raw.extend(&word);
            word.truncate(length);
            words.push(word);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Copies both ways, until either side closes.
fn relay(client: BufReader<TcpStream>, server: TcpStream) -> io::Result<()> {
    fn copy(mut from: impl Read, mut to: TcpStream) {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    }
    let (from_server, to_client) = (server.try_clone()?, client.get_ref().try_clone()?);
    thread::spawn(move || copy(from_server, to_client));
    copy(client, server);
    Ok(())
}

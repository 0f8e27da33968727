//! ZooKeeper, alone or as an ensemble. `ZOOKEEPER_CLASSPATH` picks a build other than Debian's.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use super::ensemble::{Ensemble, Member, Setup, exchange, field};
use crate::process::{Server, find_program, free_port};
use crate::proxy::{Direction, Proxy};

const DEBIAN_JAR: &str = "/usr/share/java/zookeeper.jar";

/// Sessions of one second to ten minutes, on members that forgive each other a few slow seconds.
const TEST_SETTINGS: &str = "tickTime=200\ninitLimit=50\nsyncLimit=25\nminSessionTimeout=1000\n\
    maxSessionTimeout=600000\nforceSync=no\npreAllocSize=1024\n";
const STOCK_SETTINGS: &str = "tickTime=2000\ninitLimit=10\nsyncLimit=5\n";

/// A running ZooKeeper ensemble.
#[derive(Debug)]
pub struct ZooKeeper {
    members: Vec<Member>,
    /// Each member's links to the others. A stock ensemble has none.
    links: Vec<Link>,
}

#[derive(Debug)]
struct Link {
    ends: [usize; 2],
    proxy: Proxy,
}

impl ZooKeeper {
    /// A member's answer to a four-letter word, such as `wchs`.
    pub fn ask(&self, member: usize, word: &str) -> Option<String> {
        exchange(self.members[member].port, word)
    }

    /// One of the figures of a member's `mntr`, such as `zk_watch_count`.
    pub fn metric(&self, member: usize, name: &str) -> Option<f64> {
        field(&self.ask(member, "mntr")?, name)?.parse().ok()
    }

    /// The `server.N` lines as the member `from` sees them.
    fn peers(&mut self, from: usize, ports: &[(u16, u16)], direct: bool) -> String {
        let line = |(to, &(mut quorum, election)): (usize, &(u16, u16))| {
            if to != from && !direct {
                // A follower often dials before its new leader listens.
                let proxy = Proxy::start(quorum).patient(Duration::from_secs(3));
                let ends = [from, to];
                quorum = proxy.port();
                self.links.push(Link { ends, proxy });
            }
            format!("server.{}=127.0.0.1:{quorum}:{election}\n", to + 1)
        };
        ports.iter().enumerate().map(line).collect()
    }
}

impl Ensemble for ZooKeeper {
    const SCHEME: &str = "zk";

    fn start(setup: Setup<'_>) -> Self {
        let mut ensemble = Self {
            members: Vec::new(),
            links: Vec::new(),
        };
        let ports: Vec<_> = (0..setup.size)
            .map(|_| (free_port(), free_port()))
            .collect();
        for index in 0..setup.size {
            let peers = match setup.size {
                1 => String::new(),
                _ => ensemble.peers(index, &ports, setup.stock),
            };
            ensemble.members.push(launch(index, &peers, setup));
        }
        (0..setup.size).for_each(|member| ensemble.wait_for(member));
        ensemble
    }

    fn members(&self) -> &[Member] {
        &self.members
    }

    /// It still votes, so a leader may be elected again and again until the links are healed.
    fn isolate(&self, member: usize) {
        let links = self.links.iter().filter(|link| link.ends.contains(&member));
        links.for_each(|link| link.proxy.silence(Direction::Both));
    }

    fn heal(&self) {
        self.links.iter().for_each(|link| link.proxy.heal());
    }

    fn leads(&self, member: usize) -> Option<bool> {
        Some(field(&self.ask(member, "srvr")?, "Mode:")? != "follower")
    }
}

fn launch(index: usize, peers: &str, setup: Setup<'_>) -> Member {
    let server = Server::new(&format!("ZooKeeper {index}"));
    let (port, tls_port) = (free_port(), free_port());
    let mut config = format!(
        "dataDir={}\nclientPort={port}\nclientPortAddress=127.0.0.1\nmaxClientCnxns=0\n\
         admin.enableServer=false\n4lw.commands.whitelist=*\n{peers}",
        server.dir().display()
    );
    let mut command = server.command(find_program("java"));
    if setup.stock {
        config += STOCK_SETTINGS;
        command.arg("-Xmx512m");
    } else {
        config += TEST_SETTINGS;
        command.args(["-Xmx192m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
        command.arg("-Dznode.container.checkIntervalMs=1000");
    }
    if let Some(certs) = setup.certs {
        let read = |path| fs::read_to_string(path).expect("read a PEM file");
        let identity = read(&certs.server_key) + &read(&certs.server_cert);
        config += &format!(
            "secureClientPort={tls_port}\nsecureClientPortAddress=127.0.0.1\n\
             serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
             ssl.keyStore.location={}\nssl.trustStore.location={}\n\
             ssl.hostnameVerification=false\n",
            server.write("identity.pem", identity).display(),
            certs.ca.display(),
        );
    }
    server.write("myid", (index + 1).to_string());
    command
        .args(["-XX:-UsePerfData", "-Dzookeeper.jmx.log4j.disable=true"])
        .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        .args(["-cp", &class_path()])
        .arg("org.apache.zookeeper.server.quorum.QuorumPeerMain")
        .arg(server.write("zoo.cfg", config));
    server.start(command);
    Member {
        server,
        port,
        tls_port,
    }
}

/// The class path of the server.
pub fn class_path() -> String {
    env::var("ZOOKEEPER_CLASSPATH").unwrap_or_else(|_| {
        let found = Path::new(DEBIAN_JAR).exists();
        assert!(
            found,
            "this test needs {DEBIAN_JAR}, or ZOOKEEPER_CLASSPATH"
        );
        // The jar's manifest names all that it needs but a logger and the codecs of TLS.
        format!("{DEBIAN_JAR}:/usr/share/java/slf4j-simple.jar:/usr/share/java/netty-codec.jar")
    })
}

//! MongoDB, as a replica set or alone.

use std::time::Duration;

use futures_util::TryStreamExt;
use mongodb::Client;
use mongodb::bson::{Document, doc};
use mongodb::error::Error;
use mongodb::options::ClientOptions;

use super::ensemble::{Ensemble, Member, Setup};
use crate::block_on;
use crate::process::{Server, find_program, free_port, wait_until};
use crate::proxy::{Direction, Proxy};

/// A running replica set.
#[derive(Debug)]
pub struct MongoDb {
    members: Vec<Member>,
    /// Where each member listens. Its [`Member::port`] is the one that the set announces.
    own_ports: Vec<u16>,
    /// All that reaches a member, from clients or peers, passes through its link. A stock set has none.
    links: Vec<Proxy>,
}

/// A server that is in no replica set.
#[derive(Debug)]
pub struct Standalone {
    /// The process, to kill, restart, freeze or thaw.
    pub server: Server,
    /// The loopback port for clients.
    pub port: u16,
}

impl Standalone {
    /// Starts it with more `arguments`, and waits until it listens.
    pub fn start(arguments: &[&str]) -> Self {
        let (server, port) = (Server::new("mongod"), free_port());
        let started = Self { server, port };
        started.restart_with(arguments);
        started
    }

    /// Starts it again on its files, with other `arguments`.
    pub fn restart_with(&self, arguments: &[&str]) {
        self.server.stop();
        launch(&self.server, self.port, arguments);
        self.server.wait_for_port(self.port);
    }

    /// dlock's URL for it.
    pub fn url(&self) -> String {
        MongoDb::url_at(self.port)
    }
}

impl MongoDb {
    /// A member's link.
    pub fn link(&self, member: usize) -> &Proxy {
        &self.links[member]
    }

    /// The port at which a member is reached without its link.
    pub fn own_port(&self, member: usize) -> u16 {
        self.own_ports[member]
    }

    /// Has the primary hand over to another member.
    pub fn step_down(&self) {
        wait_until("the primary to step down", || {
            let command = doc! { "replSetStepDown": 3, "secondaryCatchUpPeriodSecs": 1 };
            run(self.own_port(self.leader()), "admin", command).is_ok()
        });
    }
}

impl Ensemble for MongoDb {
    const SCHEME: &str = "mongodb";

    fn start(setup: Setup<'_>) -> Self {
        assert!(setup.certs.is_none(), "for TLS, start a `Standalone`");
        let own_ports: Vec<_> = (0..setup.size).map(|_| free_port()).collect();
        let linked = own_ports.iter().filter(|_| !setup.stock && setup.size > 1);
        let links: Vec<_> = linked.copied().map(Proxy::start).collect();
        let member = |(index, &port): (usize, &u16)| {
            let server = Server::new(&format!("mongod {index}"));
            launch(&server, port, &["--replSet", "locks", "--oplogSize", "256"]);
            Member {
                server,
                port: links.get(index).map_or(port, Proxy::port),
                tls_port: 0,
            }
        };
        let members: Vec<_> = own_ports.iter().enumerate().map(member).collect();
        for (member, &port) in members.iter().zip(&own_ports) {
            member.server.wait_for_port(port);
        }

        let entry = |(id, member): (i32, &Member)| {
            doc! { "_id": id, "host": format!("127.0.0.1:{}", member.port) }
        };
        let entries = Vec::from_iter((0..).zip(&members).map(entry));
        let mut config = doc! { "_id": "locks", "members": entries };
        if !setup.stock {
            let timing = doc! { "electionTimeoutMillis": 2000, "heartbeatIntervalMillis": 500 };
            config.insert("settings", timing);
        }
        run(own_ports[0], "admin", doc! { "replSetInitiate": config }).expect("form the set");
        let set = Self {
            members,
            own_ports,
            links,
        };
        (0..setup.size).for_each(|member| set.wait_for(member));
        // It waits for every member, so that the first lock does not.
        wait_until("a write to every member", || {
            let concern = doc! { "w": setup.size as i32, "wtimeout": 5000 };
            let command = doc! { "insert": "ready", "documents": [{}], "writeConcern": concern };
            let reply = run(set.own_port(set.leader()), "harness", command);
            reply.is_ok_and(|reply| !reply.contains_key("writeConcernError"))
        });
        set
    }

    fn members(&self) -> &[Member] {
        &self.members
    }

    /// Its clients share the link, so they are cut off too.
    fn isolate(&self, member: usize) {
        self.links[member].silence(Direction::Both);
    }

    fn heal(&self) {
        self.links.iter().for_each(Proxy::heal);
    }

    fn leads(&self, member: usize) -> Option<bool> {
        let hello = run(self.own_port(member), "admin", doc! { "hello": 1 }).ok()?;
        let is = |state| hello.get_bool(state).unwrap_or(false);
        let (leads, follows) = (is("isWritablePrimary"), is("secondary"));
        (leads || follows && hello.contains_key("primary")).then_some(leads)
    }

    fn url_at(port: u16) -> String {
        format!("mongodb://127.0.0.1:{port}/?directConnection=true")
    }
}

/// Runs a command on one server.
pub fn run(port: u16, database: &str, command: Document) -> Result<Document, Error> {
    block_on(async {
        let client = connect(port).await?;
        client.database(database).run_command(command).await
    })
}

/// The keys that have a document in dlock's collection, apart from the floor record.
pub fn keys(port: u16) -> Result<Vec<String>, Error> {
    block_on(async {
        let locks = connect(port).await?.database("dlock");
        let locks = locks.collection::<Document>("dlock");
        let found = locks.find(doc! { "_id": { "$ne": "" } }).await?;
        let keys = found.map_ok(|document| document.get_str("_id").expect("a key").to_owned());
        keys.try_collect().await
    })
}

async fn connect(port: u16) -> Result<Client, Error> {
    let mut options = ClientOptions::parse(MongoDb::url_at(port)).await?;
    options.server_selection_timeout = Some(Duration::from_secs(2));
    Client::with_options(options)
}

fn launch(server: &Server, port: u16, arguments: &[&str]) {
    let mut command = server.command(find_program("mongod"));
    command
        .args(["--dbpath", ".", "--nounixsocket", "--quiet"])
        .args(["--bind_ip", "127.0.0.1", "--port", &port.to_string()])
        .args(["--wiredTigerCacheSizeGB", "0.25"])
        .args(["--setParameter", "diagnosticDataCollectionEnabled=false"])
        .args(arguments);
    server.start(command);
}

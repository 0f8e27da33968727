//! Ensembles of etcd and ZooKeeper.

use std::thread::sleep;

use super::StoreFault::{Blackout, Crash, CrashLeader, Freeze, FreezeLeader, Isolate};
use super::{Blow, Links, Store, StoreFault, crash, freeze};
use crate::block_on;
use crate::process::wait_until;
use crate::servers::ensemble::Ensemble;
use crate::servers::etcd::Etcd;
use crate::servers::zookeeper::ZooKeeper;

pub const FAULTS: [StoreFault; 5] = [Crash, CrashLeader, Freeze, FreezeLeader, Blackout];

impl Store for Etcd {
    fn ports(&self) -> Vec<u16> {
        ports(self)
    }

    fn url(&self, ports: &[u16]) -> String {
        url::<Self>(ports)
    }

    fn faults(&self) -> Vec<StoreFault> {
        FAULTS.to_vec()
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        strike(self, blow);
    }

    fn names(&self) -> Vec<String> {
        let names = self.run_ctl(&["get", "", "--from-key", "--keys-only"]);
        names.lines().map(Into::into).collect()
    }
}

impl Store for ZooKeeper {
    fn ports(&self) -> Vec<u16> {
        ports(self)
    }

    fn url(&self, ports: &[u16]) -> String {
        url::<Self>(ports)
    }

    fn faults(&self) -> Vec<StoreFault> {
        [&FAULTS[..], &[Isolate]].concat()
    }

    fn strike(&self, blow: Blow<StoreFault>, _: &Links) {
        if blow.fault != Isolate {
            return strike(self, blow);
        }
        self.isolate(self.leader());
        sleep(blow.length * 2);
        self.heal();
        settle(self);
    }

    fn names(&self) -> Vec<String> {
        let mut names = None;
        wait_until("ZooKeeper to list its nodes", || {
            names = block_on(nodes(self.hosts())).ok();
            names.is_some()
        });
        names.expect("just listed")
    }
}

async fn nodes(hosts: String) -> Result<Vec<String>, zookeeper_client::Error> {
    let client = zookeeper_client::Client::connect(&hosts).await?;
    let (mut paths, mut next) = (vec!["/".to_owned()], 0);
    while let Some(path) = paths.get(next).cloned() {
        let children = match client.list_children(&path).await {
            Err(zookeeper_client::Error::NoNode) => Vec::new(),
            children => children?,
        };
        let parent = path.trim_end_matches('/');
        paths.extend(children.iter().map(|child| format!("{parent}/{child}")));
        next += 1;
    }
    Ok(paths)
}

fn ports(ensemble: &impl Ensemble) -> Vec<u16> {
    ensemble
        .members()
        .iter()
        .map(|member| member.port)
        .collect()
}

fn url<E: Ensemble>(ports: &[u16]) -> String {
    let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
    format!("{}://{}", E::SCHEME, hosts.join(","))
}

pub fn strike(ensemble: &impl Ensemble, blow: Blow<StoreFault>) {
    let members = ensemble.members();
    let victim = match blow.fault {
        CrashLeader | FreezeLeader => &members[ensemble.leader()].server,
        _ => &members[blow.target % members.len()].server,
    };
    match blow.fault {
        Freeze => freeze(victim, blow.length),
        // Long enough that a long freeze ends in an election.
        FreezeLeader => freeze(victim, blow.length * 2),
        Blackout => {
            members.iter().for_each(|member| member.server.kill());
            members.iter().for_each(|member| member.server.restart());
        }
        _ => {
            crash(victim, blow.length);
            victim.restart();
        }
    }
    settle(ensemble);
}

pub fn settle(ensemble: &impl Ensemble) {
    (0..ensemble.members().len()).for_each(|member| ensemble.wait_for(member));
}

//! Sentinel: finding the primary, and not trusting one that may have been replaced.
//!
//! A primary whose replicas all confirm a write has not been replaced, since its successor is one of
//! them. Once one is missing, a majority of the Sentinels must vouch for the primary: the replicas that
//! remain may be cut off with it. A confirmation then dates from when the Sentinels were asked.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{timeout, timeout_at};

use super::{most_telling, verdict_lifetime};
use crate::backend::redis::config::{Address, Login};
use crate::backend::redis::node::{Acks, Session, Supervisor};
use crate::backend::redis::resp::{Value, command};
use crate::backend::redis::transport::Connection;
use crate::backend::redis::{Shared, errors, locked};
use crate::backend::{CONNECT_TIMEOUT, StoreError, async_trait};

/// How long the other Sentinels are waited for once enough have answered.
const LINGER: Duration = Duration::from_millis(250);
/// How long a connection that was kept has to answer, before a new one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);
/// A Sentinel pings every second, and cannot vouch for a primary that has not answered for this long.
const SILENCE_MILLIS: u64 = 2500;

type Fields = HashMap<String, String>;

pub(super) struct Sentinels {
    shared: Arc<Shared>,
    name: String,
    login: Login,
    listed: Vec<Address>,
    roster: Mutex<Roster>,
    /// Held while asking.
    last_survey: tokio::sync::Mutex<Option<Survey>>,
}

#[derive(Default)]
struct Roster {
    /// The whole group, if the URL lists only part of it.
    discovered: Option<Vec<Address>>,
    connections: HashMap<Address, Connection>,
    /// How many replicas the primary should have.
    replicas: usize,
}

/// What one Sentinel says.
struct View {
    sentinel: Address,
    peers: Vec<Address>,
    primary: Address,
    epoch: u64,
    replicas: usize,
    is_out_of_touch: bool,
    is_being_replaced: bool,
}

struct Survey {
    asked: Instant,
    answered: Instant,
    views: Vec<View>,
    failures: Vec<StoreError>,
    majority: usize,
}

impl Sentinels {
    pub fn new(shared: &Arc<Shared>, listed: Vec<Address>, name: String, login: Login) -> Self {
        Self {
            shared: shared.clone(),
            name,
            login,
            listed,
            roster: Mutex::default(),
            last_survey: tokio::sync::Mutex::default(),
        }
    }
}

#[async_trait]
impl Supervisor for Sentinels {
    async fn find_primary(&self) -> Result<Address, StoreError> {
        let survey = self.survey(|_| 1).await;
        match survey.newest() {
            Some(view) => Ok(view.primary.clone()),
            None => Err(most_telling(survey.failures)),
        }
    }

    fn can_vouch(&self) -> bool {
        true
    }

    async fn vouch_for(
        &self,
        session: &Session,
        acks: Acks,
    ) -> Result<Option<Instant>, StoreError> {
        if acks.replicas >= locked(&self.roster).expect_replicas(acks.connected) {
            return Ok(None);
        }
        let mut last = self.last_survey.lock().await;
        if let Some(survey) = last.as_ref().filter(|survey| survey.asked >= acks.since) {
            let verdict = survey.judge(session);
            let lifetime = verdict_lifetime(verdict.is_ok(), self.shared.config.grace);
            if survey.answered.elapsed() < lifetime {
                return verdict.map(Some);
            }
        }
        let survey = last.insert(self.survey(|majority| majority).await);
        survey.judge(session).map(Some)
    }
}

impl Roster {
    /// How many replicas must acknowledge a write to show that none has been promoted.
    fn expect_replicas(&mut self, connected: usize) -> usize {
        self.replicas = self.replicas.max(connected);
        self.replicas.max(1)
    }
}

impl Sentinels {
    /// `enough` says how many answers are needed, given how many make a majority.
    async fn survey(&self, enough: impl Fn(usize) -> usize) -> Survey {
        let asked = Instant::now();
        let discovered = locked(&self.roster).discovered.clone();
        let group = discovered.as_ref().unwrap_or(&self.listed);
        let mut majority = group.len() / 2 + 1;
        let mut answers: FuturesUnordered<_> = group.iter().map(|at| self.ask(at)).collect();
        let (mut views, mut failures) = (Vec::new(), Vec::new());
        let mut deadline = asked + CONNECT_TIMEOUT;
        loop {
            if views.len() >= enough(majority) {
                deadline = deadline.min(Instant::now() + LINGER);
            }
            match timeout_at(deadline.into(), answers.next()).await {
                Ok(Some(Ok(view))) => views.push(view),
                Ok(Some(Err(error))) => failures.push(error),
                Ok(None) | Err(_) => break,
            }
        }

        let mut roster = locked(&self.roster);
        if let Some(view) = views.iter().max_by_key(|view| view.peers.len()) {
            let size = view.peers.len() + 1;
            majority = size.max(self.listed.len()) / 2 + 1;
            let members = view.peers.iter().chain([&view.sentinel]).cloned();
            roster.discovered = (size > self.listed.len()).then(|| members.collect());
            roster.replicas = views.iter().map(|view| view.replicas).max().unwrap_or(0);
        } else {
            roster.discovered = None;
        }
        Survey {
            asked,
            answered: Instant::now(),
            views,
            failures,
            majority,
        }
    }

    /// Gives the replies, and the connection that brought them. A kept one may have been dropped on the way
    /// while it was idle, so it is not the only one that is tried.
    async fn question(&self, sentinel: &Address) -> Result<([Value; 3], Connection), StoreError> {
        let over = async |connection: Connection| {
            let questions = ["GET-MASTER-ADDR-BY-NAME", "MASTER", "SENTINELS"]
                .map(|question| command(&["SENTINEL", question, &self.name]));
            Ok((connection.ask(questions).await?, connection))
        };
        let mut over_new = pin!(async {
            over(Connection::open(&self.shared, sentinel, &self.login, || ()).await?).await
        });
        let Some(kept) = locked(&self.roster).connections.remove(sentinel) else {
            return over_new.await;
        };
        let mut over_kept = pin!(over(kept));
        match timeout(HEAD_START, &mut over_kept).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) => over_new.await,
            Err(_) => tokio::select! {
                Ok(answer) = over_kept => Ok(answer),
                answer = &mut over_new => answer,
            },
        }
    }

    async fn ask(&self, sentinel: &Address) -> Result<View, StoreError> {
        let ([primary, state, peers], connection) = self.question(sentinel).await?;
        match &primary {
            Value::Nil => {
                return Err(StoreError::config(format!(
                    "the Sentinel at {sentinel} knows no primary by the name in the URL"
                )));
            }
            Value::Error(text) if text.starts_with("NOAUTH") => {
                return Err(self.login.refused(sentinel));
            }
            _ => {}
        }
        let (host, port): (String, u16) = connection.expect(primary)?;
        let state: Fields = connection.expect(state)?;
        let peers: Vec<Fields> = connection.expect(peers).unwrap_or_default();
        locked(&self.roster)
            .connections
            .insert(sentinel.clone(), connection);

        let primary = Address::tcp(&host, port);
        // Until a failover ends, the state is still that of the old primary.
        let is_about_primary = address_in(&state).as_ref() == Some(&primary);
        let flags = state.get("flags").ok_or_else(errors::unexpected_reply)?;
        let number = |name: &str| {
            state
                .get(name)
                .and_then(|text| text.parse().ok())
                .unwrap_or(0)
        };
        // A partition shows in these ways long before the primary is called down.
        let is_out_of_touch = flags.contains("_down")
            || flags.contains("disconnected")
            || number("last-ok-ping-reply") > SILENCE_MILLIS;
        Ok(View {
            sentinel: sentinel.clone(),
            peers: peers.iter().filter_map(address_in).collect(),
            primary,
            epoch: number("config-epoch"),
            replicas: number("num-slaves") as usize,
            is_out_of_touch: is_about_primary && is_out_of_touch,
            is_being_replaced: is_about_primary && flags.contains("failover_in_progress"),
        })
    }
}

impl Survey {
    fn newest(&self) -> Option<&View> {
        self.views.iter().max_by_key(|view| view.epoch)
    }

    /// Says when the server was known to be the primary.
    fn judge(&self, session: &Session) -> Result<Instant, StoreError> {
        let address = session.connection.address();
        let naming_it = self.views.iter().filter(|view| view.primary == *address);
        let problem = if self.newest().is_some_and(|view| view.primary != *address) {
            if self.asked >= session.opened {
                session.retire();
            }
            "has been replaced"
        } else if naming_it.clone().any(|view| view.is_being_replaced) {
            "is being replaced"
        } else if naming_it.filter(|view| !view.is_out_of_touch).count() < self.majority {
            "is missing a replica, and no majority of Sentinels vouches for it"
        } else {
            return Ok(self.asked);
        };
        Err(StoreError::unavailable(format!(
            "the primary at {address} {problem}"
        )))
    }
}

fn address_in(fields: &Fields) -> Option<Address> {
    Some(Address::tcp(
        fields.get("ip")?,
        fields.get("port")?.parse().ok()?,
    ))
}

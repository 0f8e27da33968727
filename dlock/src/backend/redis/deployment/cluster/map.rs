//! Which node serves which slots.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use crate::backend::redis::config::Address;
use crate::backend::redis::deployment::most_telling;
use crate::backend::redis::resp::{Value, command, parse};
use crate::backend::redis::transport::Connection;
use crate::backend::redis::{Shared, errors};
use crate::backend::{CONNECT_TIMEOUT, StoreError};

/// How long a node has to answer before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct SlotMap {
    /// In the order of their slots.
    pub ranges: Vec<Range>,
    pub replicas: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub first: usize,
    pub last: usize,
    pub primary: Address,
    pub id: String,
    /// How many replicas could take over.
    pub replicas: usize,
}

impl SlotMap {
    /// Takes the first answer from any of `sources`.
    pub async fn fetch(shared: &Shared, sources: &[Address]) -> Result<Self, StoreError> {
        let mut sources = sources.iter();
        let mut asking = FuturesUnordered::new();
        let mut failures = Vec::new();
        let search = async {
            loop {
                asking.extend(sources.next().map(|source| Self::ask(shared, source)));
                tokio::select! {
                    answer = asking.next() => match answer? {
                        Ok(map) => return Some(map),
                        Err(error) => failures.push(error),
                    },
                    () = sleep(HEAD_START) => {}
                }
            }
        };
        let found = timeout(CONNECT_TIMEOUT, search).await.ok().flatten();
        found.ok_or_else(|| most_telling(failures))
    }

    /// The slots of the primary with this id, with neighbours joined.
    pub fn slots_of(&self, id: &str) -> Vec<RangeInclusive<usize>> {
        let own: Vec<_> = self.ranges.iter().filter(|range| range.id == id).collect();
        let runs = own.chunk_by(|a, b| a.last + 1 == b.first);
        runs.map(|run| run[0].first..=run[run.len() - 1].last)
            .collect()
    }

    async fn ask(shared: &Shared, source: &Address) -> Result<Self, StoreError> {
        let connection = Connection::open(shared, source, &shared.config.login, || ()).await?;
        Self::read(&connection).await
    }

    /// The map as one node sees it.
    pub async fn read(connection: &Connection) -> Result<Self, StoreError> {
        let source = connection.address();
        let [reply] = connection.ask([command(&["CLUSTER", "SLOTS"])]).await?;
        let mut map = Self::default();
        for range in connection.expect::<Vec<Vec<Value>>>(reply)? {
            let [first, last, primary, replicas @ ..] = range.as_slice() else {
                return Err(errors::unexpected_reply());
            };
            let (primary, id) = parse_node(source, primary)?;
            map.ranges.push(Range {
                first: parse(first.clone())?,
                last: parse(last.clone())?,
                primary,
                id,
                replicas: replicas.len(),
            });
            for replica in replicas {
                map.replicas.push(parse_node(source, replica)?.0);
            }
        }
        if map.ranges.is_empty() {
            return Err(StoreError::unavailable(format!(
                "the cluster at {source} serves no slots"
            )));
        }
        map.ranges.sort_by_key(|range| range.first);
        Ok(map)
    }
}

fn parse_node(source: &Address, node: &Value) -> Result<(Address, String), StoreError> {
    let fields: Vec<Value> = parse(node.clone())?;
    let [host, port, id, ..] = fields.as_slice() else {
        return Err(errors::unexpected_reply());
    };
    let host: Option<String> = parse(host.clone())?;
    let address = source.peer(&host.unwrap_or_default(), parse(port.clone())?);
    Ok((address, parse(id.clone())?))
}

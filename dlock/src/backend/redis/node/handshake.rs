//! Finds out, in one round trip, whether a server does what the script relies on, and within which limits.

use std::time::Instant;

use super::facts::Facts;
use crate::backend::redis::config::{Address, Layout};
use crate::backend::redis::resp::{Command, Value, command};
use crate::backend::redis::script::KeyAccess;
use crate::backend::redis::transport::Connection;
use crate::backend::redis::{Gap, Shared, errors};
use crate::backend::{REQUEST_TIMEOUT, StoreError};

const PROBE: &str = include_str!("probe.lua");

/// What the handshake found.
pub(super) struct Abilities {
    /// `None` without `INFO`.
    pub facts: Option<Facts>,
    pub is_clustered: bool,
    pub access: KeyAccess,
    /// Redis has it from 8.4, and Valkey from 9.1.
    pub has_msetex: bool,
}

pub(super) async fn greet(
    shared: &Shared,
    connection: &Connection,
) -> Result<Abilities, StoreError> {
    let address = connection.address();
    let keyless = command(&["EVAL", "return 1", "0"]);
    let asked = Instant::now();
    let [info, probed, keyless] = match connection
        .ask([command(&["INFO"]), probe(shared), keyless])
        .await
    {
        Ok(replies) => replies,
        Err(_) if asked.elapsed() < REQUEST_TIMEOUT && hangs_up_on_info(shared, address).await => {
            return Err(StoreError::unavailable(format!(
                "the server at {address} hangs up when it is sent INFO, as sharding proxies such as \
                 twemproxy do; give dlock the address of one Redis server behind it"
            )));
        }
        Err(error) => return Err(error),
    };

    let facts = Facts::parse(&info);
    let is_clustered = match &facts {
        Some(facts) => facts.is_clustered,
        None => {
            shared.warn_once(Gap::Info);
            let [slots] = connection.ask([command(&["CLUSTER", "SLOTS"])]).await?;
            matches!(slots, Value::Array(_))
        }
    };
    // Every client must reach the same verdict on the slot, since it changes the locks' names. So only an
    // explicit refusal counts, never an error that may pass.
    let refusal = |reply: &Value| match reply {
        Value::Error(text) => text.clone(),
        _ => String::new(),
    };
    let needs_one_slot = match is_clustered {
        true => refusal(&keyless).contains("without any input keys"),
        false => facts.is_some() && refusal(&probed).starts_with("CROSSSLOT"),
    };
    let (access, has_msetex) = if needs_one_slot {
        confine_to_one_slot(shared, address)?;
        (KeyAccess::Declared, false)
    } else if is_clustered {
        connection.expect::<Value>(keyless)?;
        (KeyAccess::OwnSlots, false)
    } else {
        let (verdict, has_msetex): (String, bool) = connection.expect(probed)?;
        (judge_probe(&verdict, address)?, has_msetex)
    };
    Ok(Abilities {
        facts,
        is_clustered,
        access,
        has_msetex,
    })
}

/// Unless the prefix has a hash tag, its keys are in different slots.
fn probe(shared: &Shared) -> Command {
    let mut probe = command(&["EVAL", PROBE, "2"]);
    for letter in ['a', 'b', 'c'] {
        let key = format!("dlock:probe:{:016x}:{letter}", shared.context.client());
        shared.config.names.add_lock(&key, &mut probe);
    }
    probe
}

fn judge_probe(verdict: &str, address: &Address) -> Result<KeyAccess, StoreError> {
    match verdict {
        "any" => Ok(KeyAccess::Any),
        "declared" => Ok(KeyAccess::Declared),
        "overwrites" => Err(StoreError::config(format!(
            "the server at {address} lets SET NX overwrite a key of another type, as Kvrocks does, so it \
             would grant a key twice; use Redis or Valkey"
        ))),
        _ => Err(errors::unexpected_reply()),
    }
}

fn confine_to_one_slot(shared: &Shared, address: &Address) -> Result<(), StoreError> {
    let config = &shared.config;
    if config.layout == Layout::Redisson && !config.names.has_hash_tag() {
        return Err(StoreError::config(format!(
            "Redis at {address} keeps a script to one slot; with layout=redisson, start the locks' names \
             with a hash tag, as in prefix={{locks}}:"
        )));
    }
    config.names.confine_to_one_slot();
    Ok(())
}

/// Tells a proxy that lacks `INFO` from a connection that broke by chance.
async fn hangs_up_on_info(shared: &Shared, address: &Address) -> bool {
    match Connection::open(shared, address, &shared.config.login, || {}).await {
        Ok(connection) => {
            connection.ask([command(&["PING"])]).await.is_ok()
                && connection.ask([command(&["INFO"])]).await.is_err()
        }
        Err(_) => false,
    }
}

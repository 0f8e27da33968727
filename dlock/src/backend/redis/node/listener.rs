//! The connection on which a client hears that its turn has come, or that its hold was removed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::codec::FramedRead;
use tokio_util::task::AbortOnDropHandle;

use super::liveness::Liveness;
use crate::backend::redis::config::Address;
use crate::backend::redis::resp::{Command, ReplyDecoder, Value, command};
use crate::backend::redis::script::record;
use crate::backend::redis::{Gap, Shared, errors, locked, transport};
use crate::backend::{Key, REQUEST_TIMEOUT};

/// A process that takes a free lock and soon exits never needs a second connection.
const START_DELAY: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(3);
/// After this much silence the server is asked whether it is still there.
const HEARTBEAT: Duration = Duration::from_secs(4);

pub(in crate::backend::redis) struct Listener {
    subscription: Arc<Subscription>,
    requests: mpsc::UnboundedSender<Command>,
    _task: AbortOnDropHandle<()>,
}

struct Subscription {
    shared: Arc<Shared>,
    address: Address,
    channel: Vec<u8>,
    is_clustered: bool,
    is_listening: AtomicBool,
    needed: Notify,
    /// Another library's release channels, for the keys that are awaited from it.
    watched: Mutex<HashMap<Vec<u8>, Key>>,
}

enum Ending {
    Refused,
    Broken,
}

impl Listener {
    pub(super) fn start(
        shared: &Arc<Shared>,
        address: &Address,
        stem: &[u8],
        is_clustered: bool,
        liveness: &Arc<Liveness>,
    ) -> Self {
        let client = format!("client:{:016x}", shared.context.client());
        let subscription = Arc::new(Subscription {
            shared: shared.clone(),
            address: address.clone(),
            channel: [stem, client.as_bytes()].concat(),
            is_clustered,
            is_listening: AtomicBool::new(false),
            needed: Notify::new(),
            watched: Mutex::default(),
        });
        let (requests, inbox) = mpsc::unbounded_channel();
        let task = tokio::spawn(subscription.clone().run(inbox, liveness.clone()));
        Self {
            subscription,
            requests,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn is_listening(&self) -> bool {
        self.subscription.is_listening.load(Relaxed)
    }

    /// Connects now, if it has not yet.
    pub fn hurry(&self) {
        self.subscription.needed.notify_one();
    }

    /// Starts or stops listening for another library's release of a key.
    pub(super) fn watch_foreign(&self, key: &Key, watch: bool) {
        let mut watched = locked(&self.subscription.watched);
        if !self.is_listening() || (!watch && watched.is_empty()) {
            return;
        }
        let config = &self.subscription.shared.config;
        let Some(channel) = config.layout.release_channel(&config.names, key) else {
            return;
        };
        let channel = channel.into_bytes();
        let (changed, verbs) = match watch {
            true => (
                watched.insert(channel.clone(), key.clone()).is_none(),
                ["SUBSCRIBE", "SSUBSCRIBE"],
            ),
            false => (
                watched.remove(&channel).is_some(),
                ["UNSUBSCRIBE", "SUNSUBSCRIBE"],
            ),
        };
        let forms = 1 + usize::from(self.subscription.is_clustered);
        for verb in verbs.iter().take(forms).filter(|_| changed) {
            let mut request = command(&[verb]);
            request.arg(channel.as_slice());
            let _ = self.requests.send(request);
        }
    }
}

impl Subscription {
    async fn run(
        self: Arc<Self>,
        mut inbox: mpsc::UnboundedReceiver<Command>,
        liveness: Arc<Liveness>,
    ) {
        let _ = timeout(START_DELAY, self.needed.notified()).await;
        loop {
            let ending = self.listen(&mut inbox).await;
            if self.is_listening.swap(false, Relaxed) {
                return liveness.end();
            }
            match ending {
                Ending::Refused => return self.shared.warn_once(Gap::PubSub),
                Ending::Broken => sleep(RETRY_DELAY).await,
            }
        }
    }

    async fn listen(&self, inbox: &mut mpsc::UnboundedReceiver<Command>) -> Ending {
        let config = &self.shared.config;
        let Ok(auth) = config.login.auth().await else {
            return Ending::Broken;
        };
        let Ok(socket) = transport::dial(&self.address, config.tls.as_ref()).await else {
            return Ending::Broken;
        };
        let (reader, mut writer) = tokio::io::split(socket);
        let mut incoming = FramedRead::new(reader, ReplyDecoder::default());
        let mut subscribe = command(&["SUBSCRIBE"]);
        subscribe.arg(self.channel.as_slice());
        let mut outgoing: Vec<_> = auth.into_iter().map(|auth| auth.command).collect();
        outgoing.push(subscribe);

        let mut is_answer_due = true;
        let mut deadline = Instant::now() + REQUEST_TIMEOUT;
        loop {
            for request in outgoing.drain(..) {
                if !send(&mut writer, &request).await {
                    return Ending::Broken;
                }
            }
            tokio::select! {
                Some(request) = inbox.recv() => outgoing.push(request),
                value = timeout_at(deadline, incoming.next()) => match value {
                    Ok(Some(Ok(Value::Error(text)))) if !self.is_listening.load(Relaxed) => {
                        return if errors::turns_away(&text) { Ending::Broken } else { Ending::Refused };
                    }
                    Ok(Some(Ok(value))) => {
                        self.on_message(&value);
                        (is_answer_due, deadline) = (false, Instant::now() + HEARTBEAT);
                    }
                    Err(_) if !is_answer_due => {
                        outgoing.push(command(&["PING"]));
                        (is_answer_due, deadline) = (true, Instant::now() + REQUEST_TIMEOUT);
                    }
                    Ok(None | Some(Err(_))) | Err(_) => return Ending::Broken,
                },
            }
        }
    }

    fn on_message(&self, value: &Value) -> Option<()> {
        let context = &self.shared.context;
        let names = &self.shared.config.names;
        let Value::Array(parts) = value else {
            return None;
        };
        let [Value::Bytes(kind), Value::Bytes(channel), body] = parts.as_slice() else {
            return None;
        };
        if *channel != self.channel {
            // A confirmed subscription wakes too, since the release may have come just before it.
            let key = locked(&self.watched).get(channel)?.clone();
            context.wake(&key);
        } else if kind == b"subscribe" {
            self.is_listening.store(true, Relaxed);
            context.reconnected();
        } else if let Value::Bytes(message) = body {
            match message.split_first()? {
                (b'w', name) => context.wake(names.key_of(name)?),
                (b'l', rest) => {
                    let (owner, name) = record::split_owner(rest)?;
                    context.lost(names.key_of(name)?, owner);
                }
                _ => {}
            }
        }
        Some(())
    }
}

async fn send(writer: &mut (impl AsyncWrite + Unpin), request: &Command) -> bool {
    let mut bytes = Vec::new();
    request.write_to(&mut bytes);
    let send = async {
        writer.write_all(&bytes).await?;
        writer.flush().await
    };
    matches!(timeout(REQUEST_TIMEOUT, send).await, Ok(Ok(())))
}

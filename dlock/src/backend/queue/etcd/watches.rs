//! All of a connection's watches, on one stream.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use etcd_client::{Error, EventType, KeyValue, WatchClient, WatchOptions, WatchStream};
use foldhash::HashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::backend::StoreError;
use crate::backend::queue::{Result, locked, spawn};

pub(super) struct Watches {
    last_id: AtomicI64,
    commands: UnboundedSender<Command>,
    stream: Mutex<Option<AbortOnDropHandle<()>>>,
}

enum Command {
    Start(i64, Box<(Vec<u8>, WatchOptions)>, OnChange),
    Cancel(i64),
}

type OnEvent = Box<dyn FnMut(EventType, &KeyValue) + Send>;

/// It is dropped when its watch ends.
struct OnChange {
    started: Option<oneshot::Sender<()>>,
    on_event: OnEvent,
}

/// A watch, which is cancelled on drop.
pub(super) struct Watch {
    id: i64,
    commands: UnboundedSender<Command>,
}

impl Watches {
    /// The driver opens a stream only with a first watch. `anchor` is a key for that, which never changes.
    pub async fn open(mut client: WatchClient, anchor: Vec<u8>) -> Result<Self, Error> {
        let stream = client.watch(anchor, None).await?;
        let (commands, receiver) = unbounded_channel();
        let stream = spawn(async move { drop(serve(stream, receiver).await) });
        Ok(Self {
            last_id: AtomicI64::new(0),
            commands,
            stream: Mutex::new(Some(stream)),
        })
    }

    /// Starts from now, and returns once the member has the watch.
    ///
    /// A watch from an earlier revision could be compacted away, and etcd serves those only ten times a second.
    pub async fn start(
        &self,
        key: Vec<u8>,
        options: WatchOptions,
        on_event: impl FnMut(EventType, &KeyValue) + Send + 'static,
    ) -> Result<Watch> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let (started, has_started) = oneshot::channel();
        let listener = OnChange {
            started: Some(started),
            on_event: Box::new(on_event),
        };
        let request = Box::new((key, options.with_watch_id(id)));
        // If the stream has ended, the listener is dropped, which is reported below.
        let _ = self.commands.send(Command::Start(id, request, listener));
        let commands = self.commands.clone();
        let watch = Watch { id, commands };
        (has_started.await).map_err(|_| StoreError::unavailable("etcd ended a watch"))?;
        Ok(watch)
    }

    /// A stream that has ended is never opened again: its connection is replaced.
    pub fn is_open(&self) -> bool {
        (locked(&self.stream).as_ref()).is_some_and(|stream| !stream.is_finished())
    }

    /// Fails every watch.
    pub fn close(&self) {
        *locked(&self.stream) = None;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Cancel(self.id));
    }
}

async fn serve(stream: WatchStream, mut commands: UnboundedReceiver<Command>) -> Result<(), Error> {
    let (mut requests, mut responses) = stream.split();
    let listeners = Mutex::new(HashMap::<i64, OnChange>::default());
    let send = async {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Start(id, request, listener) => {
                    locked(&listeners).insert(id, listener);
                    let (key, options) = *request;
                    requests.watch(key, Some(options)).await?;
                }
                Command::Cancel(id) => {
                    let started = locked(&listeners).remove(&id).is_some();
                    if started {
                        requests.cancel(id).await?;
                    }
                }
            }
        }
        Ok(())
    };
    let receive = async {
        while let Some(response) = responses.message().await? {
            let id = response.watch_id();
            // A refusal names no watch. The stream's token may have expired, so all start again.
            if response.canceled() && id < 0 {
                break;
            } else if response.canceled() {
                locked(&listeners).remove(&id);
            } else if let Some(listener) = locked(&listeners).get_mut(&id) {
                if let Some(started) = listener.started.take() {
                    let _ = started.send(());
                }
                for event in response.events() {
                    if let Some(stored) = event.kv() {
                        (listener.on_event)(event.event_type(), stored);
                    }
                }
            }
        }
        Ok(())
    };
    tokio::select! {
        result = send => result,
        result = receive => result,
    }
}

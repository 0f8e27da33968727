//! All of a connection's watches, on one stream.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use etcd_client::{Error, WatchClient, WatchFilterType, WatchOptions, WatchResponse};
use foldhash::HashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::backend::StoreError;
use crate::backend::queue::{Result, Task, locked};

type Listeners = Mutex<HashMap<i64, UnboundedSender<WatchResponse>>>;

pub(super) struct Watches {
    client: WatchClient,
    /// The driver opens a stream only with a first watch. This is a key that never changes.
    anchor: Vec<u8>,
    last_id: AtomicI64,
    stream: Mutex<Option<(UnboundedSender<Command>, Task)>>,
}

enum Command {
    Start(i64, Vec<u8>, WatchOptions, UnboundedSender<WatchResponse>),
    Cancel(i64),
}

/// A watch for deletions, which is cancelled on drop.
pub(super) struct Watch {
    id: i64,
    commands: UnboundedSender<Command>,
    responses: UnboundedReceiver<WatchResponse>,
}

impl Watches {
    pub fn new(client: WatchClient, anchor: Vec<u8>) -> Self {
        Self {
            client,
            anchor,
            last_id: AtomicI64::new(0),
            stream: Mutex::default(),
        }
    }

    /// Starts from now, and returns once the member has the watch.
    ///
    /// A watch from an earlier revision could be compacted away, and etcd serves those only ten times a second.
    pub async fn start(&self, key: Vec<u8>, options: WatchOptions) -> Result<Watch> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let options = options
            .with_watch_id(id)
            .with_filters([WatchFilterType::NoPut]);
        let (listener, responses) = unbounded_channel();
        let commands = self.commands();
        // If the stream has ended, the listener is dropped, and `next` reports that.
        let _ = commands.send(Command::Start(id, key, options, listener));
        let mut watch = Watch {
            id,
            commands,
            responses,
        };
        watch.next().await?;
        Ok(watch)
    }

    /// Fails every watch.
    pub fn close(&self) {
        *locked(&self.stream) = None;
    }

    fn commands(&self) -> UnboundedSender<Command> {
        let mut stream = locked(&self.stream);
        stream.take_if(|(_, task)| !task.is_running());
        let (commands, _) = stream.get_or_insert_with(|| {
            let (commands, receiver) = unbounded_channel();
            let serving = serve(self.client.clone(), self.anchor.clone(), receiver);
            (commands, Task::spawn(async move { drop(serving.await) }))
        });
        commands.clone()
    }
}

impl Watch {
    pub async fn next(&mut self) -> Result<WatchResponse> {
        let response = self.responses.recv().await;
        response.ok_or_else(|| StoreError::unavailable("etcd ended a watch"))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Cancel(self.id));
    }
}

async fn serve(
    mut client: WatchClient,
    anchor: Vec<u8>,
    mut commands: UnboundedReceiver<Command>,
) -> Result<(), Error> {
    let (mut requests, mut responses) = client.watch(anchor, None).await?.split();
    let listeners = Listeners::default();
    let send = async {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Start(.., listener) if listener.is_closed() => {}
                Command::Start(id, key, options, listener) => {
                    locked(&listeners).insert(id, listener);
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
            } else if let Some(listener) = locked(&listeners).get(&id) {
                let _ = listener.send(response);
            }
        }
        Ok(())
    };
    tokio::select! {
        result = send => result,
        result = receive => result,
    }
}

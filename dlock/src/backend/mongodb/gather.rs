//! Joins the calls that are made side by side into one command.

use std::mem::take;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::connection::{Connection, Session};
use crate::backend::StoreError;
use crate::locked;

/// A command's reply to each of its items, in their order.
pub type Replies<R> = Result<Vec<Result<R, StoreError>>, mongodb::error::Error>;

type Command<T, R> = dyn Fn(Arc<Session>, Vec<T>) -> BoxFuture<'static, Replies<R>> + Send + Sync;
type Call<T, R> = (T, oneshot::Sender<Result<R, StoreError>>);

pub struct Gatherer<T, R>(Arc<Shared<T, R>>);

struct Shared<T, R> {
    connection: Arc<Connection>,
    command: Box<Command<T, R>>,
    calls: Mutex<Vec<Call<T, R>>>,
}

impl<T: Send + 'static, R: Send + 'static> Gatherer<T, R> {
    pub fn new<F>(connection: &Arc<Connection>, command: fn(Arc<Session>, Vec<T>) -> F) -> Self
    where
        F: Future<Output = Replies<R>> + Send + 'static,
    {
        Self(Arc::new(Shared {
            connection: connection.clone(),
            command: Box::new(move |session, items| command(session, items).boxed()),
            calls: Mutex::default(),
        }))
    }

    pub async fn send(&self, item: T, is_alone: bool) -> Result<R, StoreError> {
        let (sender, reply) = oneshot::channel();
        if is_alone {
            self.0.run(vec![(item, sender)]).await;
        } else {
            let mut calls = locked(&self.0.calls);
            calls.push((item, sender));
            // The runtime has one thread, so this task starts once the rest of the batch has called.
            if calls.len() == 1 {
                let shared = self.0.clone();
                tokio::spawn(async move {
                    let calls = take(&mut *locked(&shared.calls));
                    shared.run(calls).await;
                });
            }
        }
        (reply.await).unwrap_or_else(|_| Err(StoreError::unavailable("MongoDB gave no reply")))
    }
}

impl<T, R> Shared<T, R> {
    async fn run(&self, calls: Vec<Call<T, R>>) {
        let (items, senders): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let command = |session| (self.command)(session, items);
        let replies = match self.connection.request(command).await {
            Ok(replies) => replies,
            Err(error) => senders.iter().map(|_| Err(error.clone())).collect(),
        };
        for (sender, reply) in senders.into_iter().zip(replies) {
            let _ = sender.send(reply);
        }
    }
}

//! A process of release 0.1.0. It reads lines of `VERB KIND KEY`, and answers each with one line.

use std::collections::HashMap;
use std::time::Duration;

use released::{Client, Error};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let client = Client::global()?;
    let mut guards = HashMap::new();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let [verb, kind, key] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("not a request: {line:?}");
        };
        let wait = match verb {
            "try" => Duration::ZERO,
            "wait" => Duration::from_secs(25),
            "holders" => {
                println!("{}", client.holders(key).await?.len());
                continue;
            }
            "unlock" => {
                let guard: released::Guard = guards.remove(key).expect("a held key");
                guard.unlock().await?;
                println!("done");
                continue;
            }
            _ => panic!("not a verb: {line:?}"),
        };
        let mutex = client.mutex(key).wait(wait);
        let outcome = match kind {
            "Mutex" => mutex.lock().await,
            "MinHold" => mutex.min_hold(Duration::from_secs(50)).lock().await,
            "Read" => client.rwlock(key).wait(wait).read().await,
            "Permit" => client.semaphore(key, 2).wait(wait).acquire().await,
            _ => panic!("not a kind of lock: {line:?}"),
        };
        match outcome {
            Ok(guard) => {
                println!("{}", guard.fence());
                guards.insert(key.to_owned(), guard);
            }
            Err(Error::Busy { .. }) => println!("busy"),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

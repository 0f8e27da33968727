//! A library with one choice of settings.

use protocol::{Calls, Flavor, Library, Tuning, Variant};
use serde::{Deserialize, Serialize};

use crate::workers::Language;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub struct Entrant {
    pub library: Library,
    pub language: Language,
    pub tuning: Tuning,
}

impl Entrant {
    /// The same runtime with no lock, whose time and CPU are not the lock's.
    pub fn baseline(self) -> Self {
        Self {
            library: Library::NoLock,
            language: self.language,
            tuning: Tuning {
                runtime: self.tuning.runtime,
                calls: self.tuning.calls,
                ..Tuning::default()
            },
        }
    }

    pub fn name(self) -> &'static str {
        match (self.library, self.language) {
            (Library::Macro, _) => "dlock, attribute",
            (Library::Guard, _) => "dlock, guard",
            (Library::Recipe, _) => "SET NX by hand",
            (Library::Rslock, _) => "rslock",
            (Library::DistributedLock, _) => "distributed-lock-redis",
            (Library::Redisson, _) => "Redisson",
            (Library::Redsync, _) => "go-redsync",
            (Library::Rueidislock, _) => "rueidislock",
            (Library::SqlRecipe, _) => "INSERT by hand",
            (Library::Advisory, _) => "advisory locks",
            (Library::Concurrency, _) => "etcd's Go client",
            (Library::Curator, _) => "Curator",
            (Library::ClientGo, _) => "client-go",
            (Library::ObjectRecipe, _) => "PUT by hand",
            (Library::MongoRecipe, _) => "upsert by hand",
            (Library::Local, _) => "Tokio's local locks",
            (Library::NoLock, Language::Rust) => "no lock",
            (Library::NoLock, Language::Java) => "no lock, in Java",
            (Library::NoLock, Language::Go) => "no lock, in Go",
            (Library::HttpClient, _) => "the HTTP client",
        }
    }

    pub fn settings(self) -> Vec<String> {
        let Tuning {
            runtime,
            calls,
            variant,
            connections,
            io_threads,
            retry_ms,
        } = self.tuning;
        let runtime = runtime.map(|runtime| match runtime {
            Flavor::MultiThread => "multi-thread",
            Flavor::CurrentThread => "current-thread",
        });
        let calls = calls.map(|calls| match calls {
            Calls::Threaded => "threaded",
            Calls::Asynchronous => "asynchronous",
        });
        let variant = variant.map(|variant| match variant {
            Variant::GoRedis => "go-redis",
            Variant::Rueidis => "rueidis",
            Variant::MultiLock => "multi-lock",
            Variant::GroupLock => "group multi-lock",
            Variant::Semaphore => "RSemaphore",
            Variant::ExpirableSemaphore => "RPermitExpirableSemaphore",
        });
        let words = [runtime, variant, calls].map(|word| word.map(String::from));
        let numbers = [
            connections.map(|count| format!("pool {count}")),
            io_threads.map(|count| format!("Netty threads {count}")),
            retry_ms.map(|ms| format!("retry {ms} ms")),
        ];
        words.into_iter().chain(numbers).flatten().collect()
    }
}

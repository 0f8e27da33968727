//! etcd and ZooKeeper, alone and as ensembles of three.

/// Makes a test on each store of each of these functions, which are generic over [`support::Store`].
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        #[cfg(feature = "etcd")]
        mod etcd {
            $(#[tokio::test]
            #[ignore = "needs etcd"]
            async fn $case() {
                super::$case::<dlock_tests::servers::etcd::Etcd>().await;
            })*
        }

        mod zookeeper {
            $(#[tokio::test]
            #[ignore = "needs ZooKeeper"]
            async fn $case() {
                super::$case::<dlock_tests::servers::zookeeper::ZooKeeper>().await;
            })*
        }
    };
}

mod bodies;
mod conformance;
mod connecting;
mod cost;
#[cfg(feature = "etcd")]
mod etcd;
mod failover;
mod forgetting;
mod interop;
mod keeping;
mod support;
mod waking;
mod zookeeper;

//! `kubernetes://`: each key's record is an annotation of one Lease.
//!
//! It is correct because the API server reads from a quorum, and refuses an update or a delete of a Lease
//! that has changed since it was read. `docs/reference/kubernetes.md` has the stored form.

mod api;
mod lease;
mod login;
mod names;

use std::num::NonZeroU32;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, GetParams, ListParams, ObjectList, PostParams, Preconditions};
use tokio::time::timeout;

use self::api::Api;
use self::login::Login;
use self::names::{is_namespace, lease_name};
use super::record::{
    Changes, Cleanup, Draft, Record, RecordBackend, RecordPage, RecordStore, Version,
};
use super::url::invalid;
use super::{Backend, Context, REQUEST_TIMEOUT, StoreError, StoreUrl, async_trait};
use crate::info::Finding;

/// The kubelet's own rate.
const DEFAULT_QPS: NonZeroU32 = NonZeroU32::new(50).unwrap();

/// A Lease's annotations have 256 KiB in all. Escaped, this takes up to three quarters of them.
const MAX_RESULT_BYTES: usize = 64 * 1024;

const PAGE_SIZE: u32 = 500;

pub(super) fn open(mut url: StoreUrl, context: Context) -> Result<Arc<dyn Backend>, StoreError> {
    let namespace = match &url.hosts[..] {
        [] if url.path.is_empty() => None,
        [host] if url.path.is_empty() && host.port.is_none() && is_namespace(&host.name) => {
            Some(host.name.clone())
        }
        _ => {
            return Err(invalid(
                "must name only a namespace, as in kubernetes://default; the server's address \
                 comes from the pod or a kubeconfig",
            ));
        }
    };
    if url.user.is_some() || url.password.is_some() || url.credentials.is_some() {
        return Err(StoreError::config(
            "kubernetes:// takes no user or password; it logs in as the pod, or by a kubeconfig",
        ));
    }
    let login = Login {
        namespace,
        kubeconfig: url.take("kubeconfig").map(Into::into),
        context: url.take("context"),
    };
    let store = Kubernetes {
        api: Api::new(login),
        prefix: url.take("prefix").unwrap_or_default(),
        qps: (url.take_parsed("qps", "a whole number above 0")?).unwrap_or(DEFAULT_QPS),
    };
    url.finish()?;
    Ok(Arc::new(RecordBackend::new(store, context)))
}

struct Kubernetes {
    api: Api,
    prefix: String,
    qps: NonZeroU32,
}

impl Kubernetes {
    /// All prefixes share the floor, since a key of one can also be a key of another.
    fn prefixed(&self, key: &str) -> String {
        match key {
            "" => String::new(),
            key => format!("{}{key}", self.prefix),
        }
    }

    /// The key that a Lease stands for, if it has this client's prefix.
    fn key_of(&self, lease: &Lease) -> Option<String> {
        let key = lease::key(lease)?;
        let key = key.strip_prefix(&self.prefix)?;
        (!key.is_empty()).then(|| key.to_owned())
    }
}

#[async_trait]
impl RecordStore for Kubernetes {
    fn cleanup(&self) -> Cleanup {
        Cleanup::FloorRecord
    }

    /// Each request in flight takes a connection, and too many at once would all time out on a busy server.
    fn batch_size(&self) -> usize {
        8
    }

    fn rate_limit(&self) -> Option<NonZeroU32> {
        Some(self.qps)
    }

    fn max_result_bytes(&self) -> usize {
        MAX_RESULT_BYTES
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.api.connection().await.map(drop)
    }

    async fn read(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let name = lease_name(&self.prefixed(key));
        let reply = self
            .api
            .call("get", |leases| leases.get(&name, &GetParams::default()));
        let reply = reply.await?;
        reply
            .map(|reply| lease::record(reply.body, reply.date))
            .transpose()
    }

    async fn swap(
        &self,
        key: &str,
        expected: Option<&Version>,
        draft: &Draft<'_>,
    ) -> Result<Option<Version>, StoreError> {
        let key = self.prefixed(key);
        let (name, body) = (lease_name(&key), lease::write(&key, expected, draft)?);
        let options = PostParams::default();
        let reply = match expected {
            None => {
                self.api
                    .call("create", |leases| leases.create(&options, body))
                    .await?
            }
            Some(_) => {
                self.api
                    .call("update", |leases| leases.replace(&name, &options, body))
                    .await?
            }
        };
        reply
            .map(|reply| Ok(lease::record(reply.body, None)?.version))
            .transpose()
    }

    async fn delete(&self, key: &str, version: &Version) -> Result<(), StoreError> {
        let lease = lease::from_version(version)?;
        if !lease::is_made_by_dlock(&lease) {
            return Ok(());
        }
        let name = lease_name(&self.prefixed(key));
        let options = DeleteParams::default().preconditions(Preconditions {
            resource_version: lease.metadata.resource_version,
            uid: lease.metadata.uid,
        });
        let reply = self
            .api
            .call::<serde_json::Value>("delete", |leases| leases.delete(&name, &options));
        reply.await.map(drop)
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<RecordPage, StoreError> {
        let mut options = ListParams::default().labels(lease::ORIGIN).limit(PAGE_SIZE);
        options.continue_token = cursor.map(Into::into);
        let reply = self
            .api
            .call::<ObjectList<Lease>>("list", |leases| leases.list(&options));
        let mut page = RecordPage::default();
        if let Some(reply) = reply.await? {
            page.next = reply
                .body
                .metadata
                .continue_
                .filter(|next| !next.is_empty());
            for lease in reply.body.items {
                if let Some(key) = self.key_of(&lease).filter(|key| key.starts_with(prefix)) {
                    page.records.push((key, lease::record(lease, reply.date)?));
                }
            }
        }
        Ok(page)
    }

    async fn watch(&self, changes: &Changes) -> Result<(), StoreError> {
        // With no version to start from, the server would first send every Lease.
        let first = ListParams::default().limit(1);
        let reply = self
            .api
            .call::<ObjectList<Lease>>("list", |leases| leases.list(&first));
        let reply = timeout(REQUEST_TIMEOUT, reply).await;
        let reply = reply.map_err(|_| StoreError::timed_out())??;
        let now = reply.and_then(|reply| reply.body.metadata.resource_version);
        let report = |lease: Lease| {
            if let (Some(key), Ok(record)) = (self.key_of(&lease), lease::record(lease, None)) {
                changes.written(&key, record);
            }
        };
        self.api.watch(&now.unwrap_or_default(), report).await
    }

    async fn check(&self) -> Result<Vec<Finding>, StoreError> {
        let mut findings = Vec::new();
        for (verb, without) in [
            ("list", "nothing can be listed, watched or swept"),
            ("watch", "waiters must poll"),
            ("delete", "unused Leases stay"),
        ] {
            if !self.api.allows(verb).await? {
                let text = format!(
                    "This login may not `{verb}` leases, so {without}; add that verb to its Role."
                );
                findings.push(Finding::weakness("missing-verb", text));
            }
        }
        if findings.is_empty() {
            let text = "This login has every verb on leases that dlock uses.";
            findings.push(Finding::guarantee("permitted", text));
        }
        if !self.api.connection().await?.is_verified {
            let text = "The API server's identity is not verified; give the kubeconfig an https address and a certificate-authority.";
            findings.push(Finding::weakness("unverified-server", text));
        }
        Ok(findings)
    }
}

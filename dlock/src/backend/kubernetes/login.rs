//! Finds the API server and the credentials, as `kubectl` does.

use std::path::PathBuf;

use http::header::{HeaderValue, USER_AGENT};
use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::backend::StoreError;

#[derive(Clone)]
pub struct Login {
    pub namespace: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Login {
    /// Reads files, so it blocks.
    ///
    /// A kubeconfig that is named or broken is never passed over for the pod's login, or processes that are
    /// meant to exclude each other could lock in different clusters.
    pub fn load(&self) -> Result<Config, StoreError> {
        let named = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path).map(Some),
            None => Kubeconfig::from_env(),
        };
        let found = match named.map_err(unusable)?.map_or_else(Kubeconfig::read, Ok) {
            Err(error) if is_absent(&error) && self.context.is_none() => None,
            found => Some(found.map_err(unusable)?),
        };
        let mut config = match found {
            Some(kubeconfig) => self.choose_context(kubeconfig)?,
            None => Config::incluster().map_err(|error| {
                StoreError::config(format!(
                    "there is no kubeconfig, and no pod's login ({error}); set KUBECONFIG, or add \
                     ?kubeconfig=PATH to the URL"
                ))
            })?,
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        // Its retries would outlast a request's time-out, and go uncounted by the rate limit.
        config.default_retry = false;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static("dlock")));
        Ok(config)
    }

    fn choose_context(&self, kubeconfig: Kubeconfig) -> Result<Config, StoreError> {
        let clusters = kubeconfig
            .clusters
            .iter()
            .filter_map(|it| it.cluster.as_ref());
        let proxies = clusters.filter_map(|cluster| cluster.proxy_url.as_ref()?.parse().ok());
        let proxies: Vec<http::Uri> = proxies.collect();
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let config = pollster::block_on(Config::from_custom_kubeconfig(kubeconfig, &options));
        let mut config = config.map_err(unusable)?;
        // kube also takes a proxy from HTTPS_PROXY, whatever NO_PROXY says, and then cannot use it.
        config.proxy_url.take_if(|proxy| !proxies.contains(proxy));
        Ok(config)
    }
}

/// A container may run as a user who cannot even look into its home folder.
fn is_absent(error: &KubeconfigError) -> bool {
    matches!(error, KubeconfigError::FindPath)
        || matches!(error, KubeconfigError::ReadConfig(_, path) if !path.exists())
}

fn unusable(error: KubeconfigError) -> StoreError {
    StoreError::config(match error {
        // The parser quotes the file, which may hold a token.
        KubeconfigError::Parse(_) => {
            "the kubeconfig is malformed; `kubectl config view` says where".into()
        }
        error => format!("the kubeconfig cannot be used: {error}"),
    })
}

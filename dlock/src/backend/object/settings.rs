//! What a bucket's URL says. Its parameters are `object_store`'s settings, and go before the environment's.

use std::str::FromStr;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, RetryConfig};

use super::bucket::{Bucket, Service};
use super::http::Transport;
use crate::backend::tls::{Connector, Parameters};
use crate::backend::url::{Host, invalid};
use crate::backend::{StoreError, StoreUrl};

const DEFAULT_FOLDER: &str = "dlock";

pub fn bucket(mut url: StoreUrl) -> Result<Bucket, StoreError> {
    if url.user.is_some() || url.password.is_some() || url.credentials.is_some() {
        return Err(invalid(
            "of a bucket takes no login or credentials callback; use the service's own variables",
        ));
    }
    let [Host { name, port: None }] = &url.hosts.clone()[..] else {
        return Err(invalid(
            "must name one bucket, as in s3://bucket/folder; a server's address goes in `endpoint`",
        ));
    };
    if !(name.chars()).all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err(invalid("names a bucket with characters that none can have"));
    }
    let folder = Some(&*url.path).filter(|path| !path.is_empty());
    let folder = Path::parse(folder.unwrap_or(DEFAULT_FOLDER)).map_err(|_| {
        invalid("has a folder with an empty part, a dot part or a control character")
    })?;

    let tls = Parameters::take(&mut url)?.for_scheme(true, "https")?;
    let tls = tls.filter(|tls| tls.server_name.is_none());
    let tls = tls.ok_or_else(|| invalid("of a bucket cannot have `tls_server_name`"))?;
    let transport = Transport::new(Connector::new(&tls)?.config());
    // An `http://` endpoint says as much.
    url.ignore(&["allow_http"]);
    // A write that was repeated unseen would fail its own condition, and pass for one that was never made.
    let retry = RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    };

    // The builders share their methods' names, but no trait.
    macro_rules! build {
        ($builder:expr, $key:ty, $endpoints:expr, $headers:expr) => {{
            let settings = take_settings::<$key>(&mut url)?.into_iter();
            let builder = settings.fold($builder, |it, (key, value)| it.with_config(key, value));
            check_settings(|key| builder.get_config_value(key), &$endpoints, &$headers)?;
            let builder = builder.with_retry(retry).with_http_connector(transport);
            builder.build().map(|it| Box::new(it) as Box<dyn Service>)
        }};
    }
    let has_generations = url.scheme == "gs";
    let service = match &*url.scheme {
        "s3" => {
            let mut builder = AmazonS3Builder::from_env().with_bucket_name(name);
            // Otherwise AWS_ENDPOINT_URL_S3 would beat it.
            if let Some(endpoint) = url.take("endpoint") {
                let endpoint = checked_endpoint(endpoint)?;
                builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
            }
            url.advertise("region");
            use AmazonS3ConfigKey::{AccessKeyId, Endpoint, Region, S3Endpoint, Token};
            build!(
                builder,
                AmazonS3ConfigKey,
                [S3Endpoint, Endpoint],
                [AccessKeyId, Region, Token]
            )
        }
        "gs" => {
            let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(name);
            if let Some(endpoint) = url.take("endpoint") {
                builder =
                    builder.with_config(GoogleConfigKey::BaseUrl, checked_endpoint(endpoint)?);
            }
            use GoogleConfigKey::{BaseUrl, BearerToken};
            build!(builder, GoogleConfigKey, [BaseUrl], [BearerToken])
        }
        _ => {
            let mut builder = MicrosoftAzureBuilder::from_env().with_container_name(name);
            if let Some(endpoint) = url.take("endpoint") {
                builder = builder.with_endpoint(checked_endpoint(endpoint)?);
            }
            url.advertise("account_name");
            use AzureConfigKey::{AccountName, Endpoint, Token};
            build!(builder, AzureConfigKey, [Endpoint], [AccountName, Token])
        }
    };
    let service =
        service.map_err(|error| StoreError::config(format!("the bucket's settings: {error}")))?;
    Ok(Bucket::new(service, folder, has_generations))
}

/// Takes the rest of the parameters. Those of `object_store`'s own HTTP client would have no effect.
fn take_settings<K: FromStr>(url: &mut StoreUrl) -> Result<Vec<(K, String)>, StoreError> {
    let is_of_client = |name: &str| name.parse::<ClientConfigKey>().is_ok();
    let settings = url.take_all(|name| name.parse().ok().filter(|_| !is_of_client(name)));
    url.finish()?;
    Ok(settings)
}

/// `object_store` panics on an address or a header that it cannot parse, wherever the setting came from.
/// Of the `endpoints`, it uses the first that is set.
fn check_settings<K: AsRef<str>>(
    value_of: impl Fn(&K) -> Option<String>,
    endpoints: &[K],
    headers: &[K],
) -> Result<(), StoreError> {
    let refusal = |key: &K, problem| {
        let name = key.as_ref();
        StoreError::config(format!("the bucket's setting `{name}` {problem}"))
    };
    if let Some((key, endpoint)) = endpoints.iter().find_map(|key| Some((key, value_of(key)?))) {
        let has_spaces = endpoint.contains(char::is_whitespace);
        if has_spaces || checked_endpoint(endpoint).is_err() {
            return Err(refusal(
                key,
                "must be an http:// or https:// address, with no spaces",
            ));
        }
    }
    let is_broken = |key: &&K| value_of(key).is_some_and(|text| text.contains(char::is_control));
    match headers.iter().find(is_broken) {
        Some(key) => Err(refusal(
            key,
            "has a line break or another control character",
        )),
        None => Ok(()),
    }
}

fn checked_endpoint(text: String) -> Result<String, StoreError> {
    match reqwest::Url::parse(&text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            Ok(url.as_str().trim_end_matches('/').into())
        }
        _ => Err(invalid(
            "parameter `endpoint` must start with http:// or https://, and name a server",
        )),
    }
}

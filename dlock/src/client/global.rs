//! The client that locks use unless they are given one.

use once_cell::sync::OnceCell;

use super::Client;
use crate::Error;

const URL_VARIABLE: &str = "DLOCK_URL";

static GLOBAL: OnceCell<Client> = OnceCell::new();

/// Connects the global client, which the attribute and [`Mutex::new`](crate::Mutex::new) use.
///
/// Without this call, the global client is made from the `DLOCK_URL` variable on first use. It outlives
/// any runtime, so every test of a suite can call `init` with the same URL.
///
/// # Errors
///
/// Those of [`Client::connect`], and [`Error::Config`] if the global client already has another URL.
pub async fn init(url: impl AsRef<str>) -> Result<(), Error> {
    let client = Client::builder(url).connect_lazy()?;
    if GLOBAL.get().is_none() {
        client.ping().await?;
    }
    install(client, same_url)
}

/// Makes `client` the global client.
///
/// # Errors
///
/// [`Error::Config`] if there is already one with another URL or other defaults.
pub fn init_with(client: Client) -> Result<(), Error> {
    install(client, |old, new| {
        old.registry().is(new.registry()) || same_url(old, new) && old.defaults() == new.defaults()
    })
}

pub(crate) fn global() -> Result<&'static Client, Error> {
    GLOBAL.get_or_try_init(|| match std::env::var(URL_VARIABLE) {
        Ok(url) => Client::builder(url)
            .connect_lazy()
            .map_err(|error| match error {
                Error::Config { message, .. } => {
                    Error::config(None, format!("in DLOCK_URL, {message}"))
                }
                other => other,
            }),
        Err(std::env::VarError::NotPresent) => Err(Error::config(
            None,
            "no store is configured: call `dlock::init(url)` or set DLOCK_URL",
        )),
        Err(_) => Err(Error::config(None, "DLOCK_URL is not UTF-8")),
    })
}

fn install(client: Client, agree: impl Fn(&Client, &Client) -> bool) -> Result<(), Error> {
    match GLOBAL.try_insert(client) {
        Err((old, new)) if !agree(old, &new) => Err(Error::config(
            None,
            "the global client already has another URL or other defaults, from an earlier \
             `dlock::init` or from DLOCK_URL; use a `Client` of your own for a second store",
        )),
        _ => Ok(()),
    }
}

fn same_url(old: &Client, new: &Client) -> bool {
    old.0.url.is_some() && old.0.url == new.0.url
}

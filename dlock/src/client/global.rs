//! The client that locks use unless they are given one.

use std::sync::Mutex;

use arc_swap::ArcSwapOption;

use super::{Client, Inner};
use crate::{Error, locked};

const URL_VARIABLE: &str = "DLOCK_URL";

static GLOBAL: ArcSwapOption<Inner> = ArcSwapOption::const_empty();
/// Held while the global client is replaced.
static REPLACING: Mutex<()> = Mutex::new(());

/// Connects the global client, which the attribute and [`Mutex::new`](crate::Mutex::new) use.
///
/// Without this call, the global client is made from the `DLOCK_URL` variable on first use. It outlives
/// any runtime, so every test of a suite can call `init` with the same URL. It replaces a global
/// client that has been closed, or that a forked child has from its parent.
///
/// # Errors
///
/// Those of [`Client::connect`], and [`Error::Config`] if the global client already has another URL.
pub async fn init(url: impl AsRef<str>) -> Result<(), Error> {
    let client = Client::builder(url).connect_lazy()?;
    if working().is_none() {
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
        old.0.registry.is(&new.0.registry) || same_url(old, new) && old.0.defaults == new.0.defaults
    })
}

/// The global client, which is made from `DLOCK_URL` if there is none.
#[inline]
pub(crate) fn global() -> Result<Client, Error> {
    if let Some(client) = GLOBAL.load_full() {
        return Ok(Client(client));
    }
    let _replacing = locked(&REPLACING);
    let client = GLOBAL
        .load_full()
        .map(Client)
        .map_or_else(from_variable, Ok)?;
    GLOBAL.store(Some(client.0.clone()));
    Ok(client)
}

/// Lends the global client, which spares each call a count of references that all threads share.
#[inline]
pub(super) fn with<T>(read: impl FnOnce(&Inner) -> Result<T, Error>) -> Result<T, Error> {
    match &*GLOBAL.load() {
        Some(client) => read(client),
        None => read(&global()?.0),
    }
}

fn working() -> Option<Client> {
    let client = GLOBAL.load_full().map(Client);
    client.filter(|client| !client.0.registry.is_finished())
}

fn from_variable() -> Result<Client, Error> {
    match std::env::var(URL_VARIABLE) {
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
    }
}

fn install(client: Client, agree: impl Fn(&Client, &Client) -> bool) -> Result<(), Error> {
    let _replacing = locked(&REPLACING);
    match working() {
        None => {
            GLOBAL.store(Some(client.0));
            Ok(())
        }
        // Its running bodies still need it, to re-enter their locks.
        Some(old) if old.0.registry.is_draining() => Err(Error::closed(None)),
        Some(old) if !agree(&old, &client) => Err(Error::config(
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

//! How a backend reports a failure.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// A failure of a store or its driver. Its text never holds a password.
///
/// The text names the cause, so there is no [`source`](Error::source) for a report to repeat. To inspect the
/// cause, use [`driver_error`](Self::driver_error).
#[derive(Clone, Debug)]
pub struct StoreError(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: StoreErrorKind,
    is_overload: bool,
    message: String,
    source: Option<Box<dyn Error + Send + Sync>>,
}

/// What a caller should do about a [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The outcome is unknown, and trying again may help. A waiting call rides it out.
    Unavailable,
    /// Someone must change a setting, a password or a permission. A waiting call fails at once.
    Config,
    /// This store cannot keep the promise asked for. A waiting call fails at once.
    Unsupported,
}

impl StoreError {
    /// A failure of this kind, that keeps the driver's error. The message stands alone: include the
    /// driver's words in it where they name the cause.
    pub fn with_source(
        kind: StoreErrorKind,
        message: impl Into<String>,
        source: impl Error + Send + Sync + 'static,
    ) -> Self {
        Self::new(kind, message.into(), Some(Box::new(source)))
    }

    /// A failure of kind [`Unavailable`](StoreErrorKind::Unavailable).
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StoreErrorKind::Unavailable, message.into(), None)
    }

    /// A failure of kind [`Config`](StoreErrorKind::Config).
    pub fn config(message: impl Into<String>) -> Self {
        Self::new(StoreErrorKind::Config, message.into(), None)
    }

    /// A failure of kind [`Unsupported`](StoreErrorKind::Unsupported).
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(StoreErrorKind::Unsupported, message.into(), None)
    }

    /// A failure of kind [`Unavailable`](StoreErrorKind::Unavailable), of a store that answered that it
    /// has too many clients at the moment.
    pub fn overload(
        message: impl Into<String>,
        source: impl Error + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Details {
            kind: StoreErrorKind::Unavailable,
            is_overload: true,
            message: message.into(),
            source: Some(Box::new(source)),
        }))
    }

    /// Whether this is an [`overload`](Self::overload), which shows that the store's address is right.
    pub fn is_overload(&self) -> bool {
        self.0.is_overload
    }

    /// The failure of a request that got no answer.
    pub fn timed_out() -> Self {
        Self::unavailable("the store did not answer in time")
    }

    /// What a caller should do about it.
    pub fn kind(&self) -> StoreErrorKind {
        self.0.kind
    }

    /// The error of the store's driver, if this came from one.
    pub fn driver_error(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        self.0.source.as_deref()
    }

    fn new(
        kind: StoreErrorKind,
        message: String,
        source: Option<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self(Arc::new(Details {
            kind,
            is_overload: false,
            message,
            source,
        }))
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl Error for StoreError {}

//! What the expansion of `#[distributed_lock]` calls. None of it is public API.

use std::fmt::{self, Display, Write};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use smallvec::SmallVec;

use crate::Error;
pub use crate::lock::RunBody;

/// A key being built. Most fit on the stack, so the lock's own copy is their only allocation.
#[derive(Default)]
pub struct KeyText(SmallVec<[u8; 128]>);

impl KeyText {
    /// Appends `text`.
    #[inline]
    pub fn push_str(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    /// The key that `write` appends.
    #[inline]
    pub fn written_by(&mut self, write: impl FnOnce(&mut Self)) -> &str {
        write(self);
        str::from_utf8(&self.0).expect("only whole strings are appended")
    }
}

impl Write for KeyText {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push_str(text);
        Ok(())
    }
}

/// A value that a placeholder can name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a lock key",
    label = "a placeholder here does not implement `Display`",
    note = "implement `Display` for it, or name one of its fields, as in `<order.id>`"
)]
pub trait KeyPart {
    /// Appends this value's text.
    fn append_to(&self, key: &mut KeyText);
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyPart for T {
    #[inline]
    fn append_to(&self, key: &mut KeyText) {
        // As `to_string` does: going on would lock a key that is cut short.
        write!(key, "{self}").expect("a `Display` implementation in a lock key returned an error");
    }
}

/// A return type that needs no `on_error`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot carry a `dlock::Error`",
    label = "the lock may be busy, lost or unavailable",
    note = "return `Result<T, E>` and implement `From<dlock::Error>` for `E`",
    note = "or add `on_error = handler`, which turns the error into this type"
)]
pub trait CarriesLockError {
    /// The function's result when its lock fails.
    fn carry(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> CarriesLockError for Result<T, E> {
    fn carry(error: Error) -> Self {
        Err(error.into())
    }
}

/// Calls an `on_error` handler, giving a closure the type of its argument.
pub fn handle<R>(error: Error, handler: impl FnOnce(Error) -> R) -> R {
    handler(error)
}

/// Stands for a value of type `T` in code that never runs.
pub fn of_type<T>() -> T {
    unreachable!()
}

/// A body of any type, as the `Result` that `run` expects.
///
/// A body's own `Err` stays an `Err`, so that `run` prefers it to a loss.
#[pin_project]
pub struct Body<F: Future> {
    #[pin]
    future: F,
    is_err: fn(&F::Output) -> bool,
}

impl<F: Future> Body<F> {
    /// `is_err` is written in the expansion, where the body's type is known.
    #[inline]
    pub fn new(future: F, is_err: fn(&F::Output) -> bool) -> Self {
        Self { future, is_err }
    }
}

impl<F: Future> Future for Body<F> {
    type Output = Result<F::Output, Failure<F::Output>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.future.poll(context).map(|value| {
            if (this.is_err)(&value) {
                Err(Failure::Body(value))
            } else {
                Ok(value)
            }
        })
    }
}

/// Why a [`Body`] did not succeed.
pub enum Failure<R> {
    /// It returned this `Err`.
    Body(R),
    /// Its lock failed.
    Lock(Error),
}

impl<R> From<Error> for Failure<R> {
    fn from(error: Error) -> Self {
        Self::Lock(error)
    }
}

/// Separates whatever the body returned from the lock's error.
#[inline]
pub fn settle<R>(outcome: Result<R, Failure<R>>) -> Result<R, Error> {
    match outcome {
        Ok(value) | Err(Failure::Body(value)) => Ok(value),
        Err(Failure::Lock(error)) => Err(error),
    }
}

/// Has an `is_err` method for any `R`: its own for a `Result`, and that of [`NotAResult`] otherwise.
pub struct Returned<'a, R>(pub &'a R);

impl<T, E> Returned<'_, Result<T, E>> {
    /// Whether the body failed.
    pub fn is_err(&self) -> bool {
        self.0.is_err()
    }
}

impl<R> Deref for Returned<'_, R> {
    type Target = NotAResult;

    fn deref(&self) -> &NotAResult {
        &NotAResult
    }
}

/// A returned value that cannot be a failure.
pub struct NotAResult;

impl NotAResult {
    /// Always false.
    pub fn is_err(&self) -> bool {
        false
    }
}

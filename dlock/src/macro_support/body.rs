//! Carries a body's value, whatever its type, through `run` and back to the function's caller.

use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;

use crate::{Error, Guard};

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
        let output = this.future.poll(context);
        output.map(|value| classify(value, *this.is_err))
    }
}

/// As [`Body`], for the body of a plain `fn`.
pub fn blocking_body<R>(
    body: impl FnOnce(Guard) -> R,
    is_err: fn(&R) -> bool,
) -> impl FnOnce(Guard) -> Result<R, Failure<R>> {
    move |guard| classify(body(guard), is_err)
}

#[inline]
fn classify<R>(value: R, is_err: fn(&R) -> bool) -> Result<R, Failure<R>> {
    match is_err(&value) {
        true => Err(Failure::Body(value)),
        false => Ok(value),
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

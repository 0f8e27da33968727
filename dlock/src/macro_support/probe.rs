//! Asks the compiler about a type, which a macro cannot see.
//!
//! Each question is a method that [`Probe`] has only if its type meets a bound, and that returns [`Yes`].
//! If it does not, the call goes through `Deref` to the same method of [`Fallback`], which returns [`No`].
//! The answers are types, so only the code that follows a `Yes` has to meet further bounds.

use std::marker::PhantomData;
use std::ops::Deref;

use crate::{Finish, finish};

/// The questions about `T`.
pub struct Probe<T>(PhantomData<fn(T)>);

impl<T> Probe<T> {
    /// The probe of a type that can be named.
    pub const NEW: Self = Self(PhantomData);

    /// The probe of a value's type.
    pub fn of(_: &T) -> Self {
        Self::NEW
    }
}

impl<T: sealed::Extractor> Probe<T> {
    /// It is one of axum's extractors.
    pub fn is_extractor(&self) -> Yes {
        Yes
    }
}

impl<T: Send> Probe<T> {
    /// It is `Send`.
    pub fn is_send(&self) -> Yes {
        Yes
    }
}

impl<T: Future> Probe<T> {
    /// It is a future.
    pub fn is_future(&self) -> Yes {
        Yes
    }
}

impl<T> Deref for Probe<T> {
    type Target = Fallback;

    fn deref(&self) -> &Fallback {
        &Fallback
    }
}

/// Answers each question that a [`Probe`] does not.
pub struct Fallback;

impl Fallback {
    /// It is not one of axum's extractors.
    pub fn is_extractor(&self) -> No {
        No
    }

    /// It is not `Send`.
    pub fn is_send(&self) -> No {
        No
    }

    /// It is not a future.
    pub fn is_future(&self) -> No {
        No
    }
}

/// True, as a type.
pub struct Yes;

impl Yes {
    /// True.
    pub fn or<T>(self, _: T) -> Self {
        self
    }

    /// `other`.
    pub fn and<T>(self, other: T) -> T {
        other
    }

    /// Lets a handler's call outlive its client.
    ///
    /// The compiler shows the line with the bounds to a user whose body does not meet them.
    pub fn then_finish<F>(self, call: F) -> Finish<F>
    where
        F: Future + Send + 'static, // A handler finishes in a task, unless it has `on_cancel = "delay"`.
    {
        finish(call)
    }
}

/// False, as a type.
pub struct No;

impl No {
    /// `other`.
    pub fn or<T>(self, other: T) -> T {
        other
    }

    /// False.
    pub fn and<T>(self, _: T) -> Self {
        self
    }

    /// Leaves the call of any other function as it is.
    #[inline]
    pub fn then_finish<F>(self, call: F) -> F {
        call
    }
}

/// The answer that [`refuse_future`] accepts.
#[diagnostic::on_unimplemented(
    message = "this function returns a future, which would run after the lock is released",
    label = "make it an `async fn`"
)]
pub trait NotAFuture {}

#[diagnostic::do_not_recommend]
impl NotAFuture for No {}

/// Compiles only if what a plain `fn` returns is not a future.
pub fn refuse_future(_is_future: impl NotAFuture) {}

mod sealed {
    /// A parameter that makes a function a handler.
    ///
    /// axum's own traits would not do, since `String` and `Uri` implement them too.
    pub trait Extractor {}

    #[cfg(feature = "axum")]
    mod axum {
        use axum::extract::*;

        use super::Extractor;

        impl<T> Extractor for State<T> {}
        impl<T> Extractor for Path<T> {}
        impl<T> Extractor for Query<T> {}
        impl<T> Extractor for Json<T> {}
        impl<T> Extractor for Form<T> {}
        impl<T> Extractor for Extension<T> {}
        impl Extractor for Request {}
        impl Extractor for OriginalUri {}
        impl Extractor for NestedPath {}
        impl Extractor for RawPathParams {}
        impl Extractor for RawQuery {}
        impl Extractor for RawForm {}
        impl<T: Extractor> Extractor for Option<T> {}
        impl<T: Extractor, E> Extractor for Result<T, E> {}
    }
}

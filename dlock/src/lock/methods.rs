//! The methods that [`Mutex`](crate::Mutex), [`RwLock`](crate::RwLock) and
//! [`Semaphore`](crate::Semaphore) share, each written and documented once.

/// The options that an [`Election`](crate::Election) has too.
macro_rules! basic_options {
    () => {
        /// How long the lock outlives a dead holder: 100 ms to 24 h, and 30 s by default.
        ///
        /// A live holder renews it after each third, or sooner, so it does not limit how long the work may take.
        #[inline]
        pub fn lease(mut self, lease: std::time::Duration) -> Self {
            self.0.lease = Some(lease);
            self
        }

        /// Uses this client instead of the global one.
        #[inline]
        pub fn client(mut self, client: &$crate::Client) -> Self {
            self.0.client = Some(client.clone());
            self
        }

        /// Names this family of keys in metrics, as in `"order:<id>"`. Full keys are never labels.
        #[inline]
        pub fn label(mut self, label: &'static str) -> Self {
            self.0.label = label;
            self
        }

        /// Stores a short text with the hold, such as a request id, for `dlock show`. At most 256 bytes.
        pub fn note(mut self, note: impl AsRef<str>) -> Self {
            self.0.rare_mut().note = Some(note.as_ref().into());
            self
        }

        /// What becomes of a body while its hold is in doubt. By default it is paused.
        #[inline]
        pub fn on_doubt(mut self, on_doubt: $crate::OnDoubt) -> Self {
            self.0.on_doubt = on_doubt;
            self
        }
    };
}

/// The options that a `Once` has too.
macro_rules! body_options {
    () => {
        /// How long to wait for the lock, or for the store to come back. It is 30 s by default, or zero
        /// with a `min_hold`.
        #[inline]
        pub fn wait(mut self, wait: std::time::Duration) -> Self {
            self.0.wait = Some(wait);
            self
        }

        /// Waits with no time limit.
        pub fn wait_forever(self) -> Self {
            self.wait(std::time::Duration::MAX)
        }

        /// With `false`, the lease is fixed: it is never extended, and the hold is lost when it ends.
        #[inline]
        pub fn renew(mut self, renew: bool) -> Self {
            self.0.renew = renew;
            self
        }

        /// Loses and releases the hold after this long, so that a hung body cannot keep it.
        #[inline]
        pub fn max_hold(mut self, max_hold: std::time::Duration) -> Self {
            self.0.rare_mut().max_hold = Some(max_hold);
            self
        }

        /// What the `run` methods do with a body whose hold is lost. By default they drop it.
        #[inline]
        pub fn on_lost(mut self, on_lost: $crate::OnLost) -> Self {
            self.0.on_lost = on_lost;
            self
        }

        /// What becomes of the key when a body that has started is dropped, or panics. By default it stays
        /// taken for the [`lock_delay`](Self::lock_delay), unless this is a read lock.
        #[inline]
        pub fn on_cancel(mut self, on_cancel: $crate::OnCancel) -> Self {
            self.0.on_cancel = Some(on_cancel);
            self
        }

        /// How long the key stays taken after its body is interrupted: at most 24 h. By default it is 3 s,
        /// or the lease if that is shorter.
        pub fn lock_delay(mut self, lock_delay: std::time::Duration) -> Self {
            self.0.rare_mut().lock_delay = Some(lock_delay);
            self
        }
    };
}

macro_rules! options {
    () => {
        $crate::lock::methods::basic_options!();
        $crate::lock::methods::body_options!();

        /// Keeps the key taken for this long after the grant, even if the work ends or the process exits.
        ///
        /// It turns away duplicate submits, and the same cron tick on other hosts. At most 366 days.
        #[inline]
        pub fn min_hold(mut self, min_hold: std::time::Duration) -> Self {
            self.0.rare_mut().min_hold = min_hold;
            self
        }
    };
}

/// Implements the attribute's entry point for a lock type, whose `$mode` gives the mode to take it in.
macro_rules! run_body {
    ($lock:ty, $mode:expr) => {
        impl $crate::lock::RunBody for $lock {
            #[inline]
            fn run_body<B, F, T, E>(mut self, body: B) -> impl Future<Output = Result<T, E>>
            where
                B: FnOnce(&$crate::Guard) -> F,
                F: Future<Output = Result<T, E>>,
                E: From<$crate::Error>,
            {
                self.0.mode = $mode(self.0.mode);
                self.0.run(body)
            }
        }
    };
}

/// The six ways to take `$what`. The type's `$request` method gives the request to make.
macro_rules! acquirers {
    ($what:literal, $request:ident: $lock:ident, $try_lock:ident, $run:ident, $try_run:ident, $blocking:ident, $blocking_run:ident) => {
        #[doc = concat!("Waits for ", $what, ". Tasks of one process are served in order.")]
        ///
        /// # Errors
        ///
        /// [`Busy`](crate::Error::Busy) or [`Unavailable`](crate::Error::Unavailable) when the wait is
        /// over. A bad key, option or setting fails at once.
        ///
        /// # Cancel safety
        ///
        /// Dropping the future gives up its place in the queue, and anything that it was granted.
        #[inline]
        pub fn $lock(
            &self,
        ) -> impl Future<Output = Result<$crate::Guard, $crate::Error>> + Send + use<> {
            self.$request().lock()
        }

        #[doc = concat!("Takes ", $what, " if that needs no waiting.")]
        ///
        /// `None` means that someone else has it or is ahead in the queue. An outage is an error.
        pub fn $try_lock(
            &self,
        ) -> impl Future<Output = Result<Option<$crate::Guard>, $crate::Error>> + Send + use<> {
            self.$request().try_lock()
        }

        #[doc = concat!("Waits for ", $what, ", runs `body` as the holder, and releases it.")]
        ///
        /// Locks inside the body re-enter this one. The key is released when the body has returned and every
        /// guard of it is gone. If the body is dropped before its end, or panics, the key gets its
        /// [`lock_delay`](Self::lock_delay).
        ///
        /// # Errors
        ///
        #[doc = concat!("Those of [`", stringify!($lock), "`](Self::", stringify!($lock), "), and the body's own. ")]
        /// If the hold is lost, the body is dropped and the error is [`Lost`](crate::Error::Lost): it may
        /// have run in part or in whole.
        pub fn $run<B, F, T, E>(&self, body: B) -> impl Future<Output = Result<T, E>> + use<B, F, T, E>
        where
            B: FnOnce($crate::Guard) -> F,
            F: Future<Output = Result<T, E>>,
            E: From<$crate::Error>,
        {
            self.$request().run(|guard| body(guard.for_body()))
        }

        #[doc = concat!("As [`", stringify!($run), "`](Self::", stringify!($run), "), ")]
        /// but skips the body and gives `None` if it would have to wait.
        pub fn $try_run<B, F, T, E>(
            &self,
            body: B,
        ) -> impl Future<Output = Result<Option<T>, E>> + use<B, F, T, E>
        where
            B: FnOnce($crate::Guard) -> F,
            F: Future<Output = Result<T, E>>,
            E: From<$crate::Error>,
        {
            self.$request().try_run(|guard| body(guard.for_body()))
        }

        #[doc = concat!("As [`", stringify!($lock), "`](Self::", stringify!($lock), "), ")]
        /// but blocks the thread. It needs no runtime, and should not be called from async code.
        pub fn $blocking(&self) -> Result<$crate::Guard, $crate::Error> {
            self.$request().blocking_lock()
        }

        #[doc = concat!("As [`", stringify!($run), "`](Self::", stringify!($run), "), ")]
        /// but for synchronous code, and it blocks the thread. Locks on this thread re-enter. The body
        /// cannot be paused or stopped, so a loss is only reported when it returns.
        pub fn $blocking_run<T, E: From<$crate::Error>>(
            &self,
            body: impl FnOnce($crate::Guard) -> Result<T, E>,
        ) -> Result<T, E> {
            self.$request().blocking_run(body)
        }
    };
}

pub(super) use {acquirers, basic_options, body_options, options, run_body};

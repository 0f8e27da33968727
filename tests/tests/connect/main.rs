//! What connecting has in common on all stores: URLs, TLS, credentials, distance and Cargo features.

mod builder;
mod cargo;
mod credentials;
mod far;
mod postgres;
mod support;
mod tls;
mod urls;

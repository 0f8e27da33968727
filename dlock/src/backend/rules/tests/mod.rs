//! The rules by example, beside those of dlock 0.1.0, and in every order that a small fleet can produce.

mod cases;
mod model;
mod ops;
mod properties;
mod version_0_1;

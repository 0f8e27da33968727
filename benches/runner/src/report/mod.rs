//! Figures for people: in the terminal, the manual and the README.

mod chart;
mod details;
mod history;
mod pages;
mod summary;

pub use self::details::{details, list};
pub use self::pages::{headline, publish};
pub use self::summary::summary;

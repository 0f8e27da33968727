//! Stands in for the metrics when their feature is off.

use std::time::Duration;

use crate::Error;
use crate::backend::StoreError;
use crate::clock::Moment;

pub struct Meter;

#[derive(Clone, Copy, Debug)]
pub struct Series;

impl Series {
    pub fn lost(self) {}

    pub fn delayed(self) {}
}

impl Meter {
    pub fn new(_: &'static str, _: Moment) -> Self {
        Self
    }

    pub fn series(&self) -> Series {
        Series
    }

    pub fn waiting(&mut self) {}

    pub fn granted(&mut self, _: Moment) {}

    pub fn not_granted(&mut self, _: Option<&Error>) {}

    pub fn ended(&mut self, _: Moment) {}
}

pub fn store_failed(_: &StoreError) {}

pub fn doubt_changed(_: usize, _: usize) {}

pub fn round_trip(_: Duration) {}

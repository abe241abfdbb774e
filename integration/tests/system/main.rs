//! Tests of the whole system, by area.

mod mad;
mod preload;
mod services;

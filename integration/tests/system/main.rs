//! Tests of the whole system, by area.

mod mad;
mod services;

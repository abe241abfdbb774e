//! Tests of the whole system, by area.

mod services;

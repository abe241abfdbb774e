//! The supervisor and the command line.

mod commands;
mod configuration;
mod lifetime;
mod restart;

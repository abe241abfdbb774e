//! The supervisor and the command line.

mod commands;
mod configuration;
mod doctor;
mod lifetime;
mod restart;

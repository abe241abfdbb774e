//! The supervisor and the command line.

mod activity;
mod commands;
mod configuration;
mod doctor;
mod lifetime;
mod restart;

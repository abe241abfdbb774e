//! The supervisor and the command line.

mod activity;
mod binding;
mod capture;
mod commands;
mod configuration;
mod doctor;
mod lifetime;
mod log;
mod readme;
mod restart;
mod web;

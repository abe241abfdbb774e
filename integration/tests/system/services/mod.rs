//! The supervisor and the command line.

mod activity;
mod binding;
mod capture;
mod commands;
mod configuration;
mod containment;
mod doctor;
mod lifetime;
mod log;
mod manual;
mod restart;
mod web;

//! Starts the servers, keeps their state alive and restarts them.

//! The CM server: connection management.

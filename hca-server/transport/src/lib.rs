//! The InfiniBand transport as a state machine without I/O.

//! What the CM server and its clients say to one another.

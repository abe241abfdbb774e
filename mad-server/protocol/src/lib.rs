//! What the MAD server and its clients say to one another.

//! What the HCA server and its clients say to one another.

pub mod queues;

//! The calls. Each checks its request, makes the adapter's object, and only then records it, so a
//! refusal has nothing to undo.

mod contexts;
mod domains;
mod lending;
mod objects;
mod queue_pairs;
mod queues;
mod regions;
mod segments;

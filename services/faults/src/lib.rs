//! Makes things go wrong in a fabric, on purpose and on time.
//!
//! [`check`] turns a [`Fault`](softib_runtime::fault::Fault)'s words into an action and a schedule.
//! The [`Injector`] keeps the list, and acts where real faults do: on packets through the tap, on
//! links in the subnet, on adapters through the HCA server, and on servers by signals. It runs in
//! the supervisor, so it outlives every server that it kills.
//!
//! A capture is aimed with the same terms as a fault, so [`capture_filter`] is here too.

mod actions;
mod filter;
mod injector;
mod kinds;
mod places;
mod schedule;
mod terms;
mod values;

pub use actions::Surroundings;
pub use filter::capture_filter;
pub use injector::{Injector, MOST_FAULTS};
pub use kinds::{Checked, check};
pub use terms::Mistake;

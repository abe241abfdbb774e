//! What the logbook says of a refused verb, on a simulated adapter and on a real one.

use softib_hca_protocol::{Refusal, Request};

use crate::Explanation;

/// `None` if it is not worth recording: a service cannot know that a lender has just died, and does
/// nothing wrong by naming its queue pair.
pub fn explain_refused_verb(
    request: &Request,
    refusal: &Refusal,
    is_from_service: bool,
) -> Option<Explanation> {
    if is_from_service && matches!(refusal, Refusal::BadHandle { .. }) {
        return None;
    }
    let text = format!("{} was refused: {refusal}", request.name());
    Some(Explanation::new(refusal.rule(), text).fix(refusal.fix()))
}

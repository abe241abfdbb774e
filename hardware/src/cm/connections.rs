//! Making and ending connections.

use softib_cm_protocol::{Accept, Connect, Parameters, Refusal, Reject, RejectReason};

use super::{Manager, Result};
use crate::Id;

impl Manager<'_> {
    pub fn connect(&mut self, id: Id, call: &Connect) -> Result<()> {
        let parameters = self.complete(id, call.parameters);
        self.system_of(id).connect(&parameters, &call.private_data)?;
        self.note_connection(id);
        Ok(())
    }

    pub fn accept(&mut self, id: Id, call: &Accept) -> Result<()> {
        let parameters = self.complete(id, call.parameters);
        self.make_ready(id, Some(&parameters))?;
        self.system_of(id)
            .accept(&parameters, &call.private_data)
            .inspect_err(|_| self.flush(id))?;
        self.identifier(id).user_data = call.user_data;
        self.note_connection(id);
        Ok(())
    }

    pub fn reject(
        &mut self,
        id: Id,
        &Reject { reason, ref private_data, .. }: &Reject,
    ) -> Result<()> {
        if !matches!(reason, RejectReason::CONSUMER | RejectReason::VENDOR_OPTION) {
            return Err(Refusal::invalid(format!("a client cannot give the reason {}", reason.0)));
        }
        self.system_of(id).reject(reason, private_data)?;
        self.flush(id);
        Ok(())
    }

    pub fn disconnect(&mut self, id: Id) -> Result<()> {
        self.system_of(id).disconnect()?;
        self.flush(id);
        Ok(())
    }

    /// Fills in what the server knows better than the client.
    fn complete(&self, id: Id, parameters: Parameters) -> Parameters {
        let complete = match &self.identifiers[&id].loan {
            Some(loan) => Parameters {
                queue_pair: loan.number,
                shared_receive_queue: loan.shares_receives,
                ..parameters
            },
            None => parameters,
        };
        complete.clamped()
    }
}

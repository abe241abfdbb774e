//! Breaking a fabric on purpose.

use softib_runtime::FabricError;
use softib_runtime::fault::{Fault, FaultStatus};

use super::Fabric;
use crate::Result;

/// A fault that has been injected. It stays when this is dropped.
#[derive(Clone, Debug)]
pub struct Injected {
    fabric: Fabric,
    id: u32,
}

impl Fabric {
    /// Unless the fault is to wait, it is in force when this returns.
    ///
    /// ```no_run
    /// # use softib_sdk::{Fabric, Fault};
    /// let fabric = Fabric::private()?;
    /// let loss = fabric.inject(Fault::drop().from("host1").chance(0.05))?;
    /// // ... run the code under test ...
    /// assert!(loss.status()?.hits > 0);
    /// loss.clear()?;
    /// # Ok::<(), softib_sdk::Error>(())
    /// ```
    pub fn inject(&self, fault: Fault) -> Result<Injected> {
        Ok(Injected { fabric: self.clone(), id: self.location().add_fault(fault)? })
    }

    /// The faults that have not been cleared, oldest first.
    pub fn faults(&self) -> Result<Vec<FaultStatus>> {
        Ok(self.location().faults()?.faults)
    }

    pub fn clear_faults(&self) -> Result<()> {
        Ok(self.location().clear_faults(None)?)
    }
}

impl Injected {
    /// The number by which explanations and `softib fault` know it.
    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn status(&self) -> Result<FaultStatus> {
        let found = self.fabric.faults()?.into_iter().find(|fault| fault.id == self.id);
        Ok(found
            .ok_or_else(|| FabricError::Refused(format!("fault {} has been cleared", self.id)))?)
    }

    /// Ends and forgets it.
    pub fn clear(self) -> Result<()> {
        Ok(self.fabric.location().clear_faults(Some(self.id))?)
    }
}

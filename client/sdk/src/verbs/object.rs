//! What all objects have in common.

use softib_hca_protocol::{Event, ExportData, ImportData, Object, ObjectData};

use super::Context;
use crate::Result;

/// An object on an adapter.
pub trait Resource {
    fn context(&self) -> &Context;

    /// Its name in the protocol, and in events.
    fn object(&self) -> Object;

    fn is_subject_of(&self, event: &Event) -> bool {
        event.object() == Some(self.object())
    }

    /// What the adapter keeps about it.
    fn export_data(&self) -> Result<ObjectData> {
        self.context().raw().call(ExportData { object: self.object() })
    }

    /// Replaces the word that its events carry.
    fn import_data(&self, user_data: u64) -> Result<()> {
        self.context().raw().call(ImportData { object: self.object(), user_data })
    }
}

/// Implements [`Resource`], given where a type keeps its context and its handle.
macro_rules! resource {
    ($type:ty, |$this:ident| $context:expr, $handle:expr) => {
        impl $crate::Resource for $type {
            fn context(&self) -> &$crate::Context {
                let $this = self;
                $context
            }

            fn object(&self) -> softib_hca_protocol::Object {
                let $this = self;
                $handle.into()
            }
        }
    };
}
pub(super) use resource;

/// A handle that is destroyed when dropped. Whatever its object depends on is declared after it,
/// and so is dropped later.
#[derive(Debug)]
pub(super) struct Owned<H: Into<Object> + Copy> {
    pub context: Context,
    pub handle: H,
}

impl<H: Into<Object> + Copy> Owned<H> {
    pub fn new(context: &Context, handle: H) -> Self {
        Self { context: context.clone(), handle }
    }
}

impl<H: Into<Object> + Copy> Drop for Owned<H> {
    fn drop(&mut self) {
        // It fails only if the fabric is gone, and the object with it.
        let _ = self.context.raw().destroy(self.handle);
    }
}

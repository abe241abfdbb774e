//! An object's place in the DAT server, and the verbs object that goes with it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use softib_dapl_protocol::{Free, Kind, ObjectId, Refusal};
use softib_hca_protocol::Object;

use super::Result;
use super::session::Session;
use crate::raw::lock;

/// It is freed once. In a struct it comes before the objects that it uses, and so is dropped first.
pub(super) struct Record {
    pub id: ObjectId,
    kind: Kind,
    is_freed: AtomicBool,
    verbs: Mutex<Option<Object>>,
    pub session: Arc<Session>,
}

impl Record {
    pub fn new(session: &Arc<Session>, id: ObjectId, kind: Kind) -> Self {
        let (is_freed, verbs) = Default::default();
        Self { id, kind, is_freed, verbs, session: session.clone() }
    }

    pub fn owning(self, verbs: impl Into<Object>) -> Self {
        *lock(&self.verbs) = Some(verbs.into());
        self
    }

    /// What `session`'s server is to call it. Another fabric's names may mean something else there.
    pub fn id_for(&self, session: &Arc<Session>) -> ObjectId {
        if Arc::ptr_eq(&self.session, session) { self.id } else { ObjectId::FOREIGN }
    }

    pub fn free(&self) -> Result<()> {
        self.session.call(Free { object: self.id, kind: self.kind })?;
        self.forget();
        Ok(self.destroy_verbs()?)
    }

    /// For an object that the server frees by itself.
    pub fn forget(&self) {
        self.is_freed.store(true, Relaxed);
    }

    #[inline]
    pub fn is_freed(&self) -> bool {
        self.is_freed.load(Relaxed)
    }

    /// For the calls that do not reach the server.
    #[inline]
    pub fn check_live(&self) -> Result<()> {
        if self.is_freed() || self.session.is_closed() {
            return Err(self.session.refuse(Refusal::BadHandle(self.kind.into())));
        }
        Ok(())
    }

    pub fn destroy_verbs(&self) -> crate::Result<()> {
        let mut verbs = lock(&self.verbs);
        verbs.map_or(Ok(()), |object| self.session.context.destroy(object))?;
        *verbs = None;
        Ok(())
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if !self.is_freed() && !self.session.is_closed() && self.id != self.session.asynchronous {
            let _ = self.free();
        }
        let _ = self.destroy_verbs();
    }
}

/// Gives a shared handle its name, and a `Debug` that shows it.
macro_rules! named {
    ($handle:ident) => {
        impl $handle {
            /// What events call it.
            pub fn id(&self) -> softib_dapl_protocol::ObjectId {
                self.0.record.id
            }
        }

        impl std::fmt::Debug for $handle {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({:#x})", stringify!($handle), self.id().0)
            }
        }
    };
}
pub(super) use named;

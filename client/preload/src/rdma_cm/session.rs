//! What this process knows of the CM server's objects.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rustc_hash::FxHashMap;
use softib_cm_protocol::{ChannelHandle, Details, IdHandle, MembershipHandle, Transition};
use softib_sdk::cm::raw::Client;

use crate::fabric::{self, OrErrno};
use crate::{Result, lock};

/// All channels of a process share one connection, so that identifiers can move between them.
pub struct Session {
    pub client: Client,
    pid: u32,
    known: Mutex<Known>,
}

/// The kernel's interface names objects by 32 bits: here, the low half of their handles.
#[derive(Default)]
pub struct Known {
    pub ids: FxHashMap<u32, KnownId>,
    /// Each with the number of its identifier.
    memberships: FxHashMap<u32, (MembershipHandle, u32)>,
}

pub struct KnownId {
    pub handle: IdHandle,
    pub channel: ChannelHandle,
    /// From the last reply or event. The library follows each of those with up to three queries,
    /// which this answers without a call.
    pub details: Option<Details>,
    /// From the last event, until a command changes the identifier.
    pub transitions: Vec<Transition>,
}

impl Session {
    pub fn of_this_process() -> Result<Arc<Self>> {
        static LATEST: Mutex<Weak<Session>> = Mutex::new(Weak::new());
        let latest = || lock(&LATEST);
        let pid = std::process::id();
        let is_own = |session: &Arc<Self>| session.pid == pid;
        if let Some(session) = latest().upgrade().filter(is_own) {
            return Ok(session);
        }
        // The lock is not held meanwhile, since another thread may fork.
        let client = Client::new(fabric::host()?).or_errno()?;
        let mut latest = latest();
        let session = latest.upgrade().filter(is_own);
        let session = session.unwrap_or(Arc::new(Self { client, pid, known: Mutex::default() }));
        *latest = Arc::downgrade(&session);
        Ok(session)
    }

    /// Held for a whole command, so that what is known changes in the order of the replies.
    pub fn known(&self) -> MutexGuard<'_, Known> {
        lock(&self.known)
    }
}

impl Known {
    pub fn add_id(&mut self, handle: IdHandle, channel: ChannelHandle) {
        self.ids.insert(
            handle.0 as u32,
            KnownId { handle, channel, details: None, transitions: Vec::new() },
        );
    }

    pub fn set_details(
        &mut self,
        handle: IdHandle,
        details: Details,
        transitions: Vec<Transition>,
    ) {
        if let Some(id) = self.ids.get_mut(&(handle.0 as u32)) {
            (id.details, id.transitions) = (Some(details), transitions);
        }
    }

    pub fn forget_id(&mut self, number: u32) {
        self.ids.remove(&number);
        self.memberships.retain(|_, (_, id)| *id != number);
    }

    pub fn add_membership(&mut self, id: u32, handle: MembershipHandle) {
        self.memberships.insert(handle.0 as u32, (handle, id));
    }

    pub fn forget_membership(&mut self, number: u32) -> Option<MembershipHandle> {
        self.memberships.remove(&number).map(|(handle, _)| handle)
    }

    pub fn forget_channel(&mut self, channel: ChannelHandle) {
        self.ids.retain(|_, id| id.channel != channel);
        self.memberships.retain(|_, (_, id)| self.ids.contains_key(id));
    }
}

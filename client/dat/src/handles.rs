//! What the program's handles point to.
//!
//! libdat2 reads a provider's table from a handle's first word, also from a freed one. So a handle
//! is the address of a slot that is never deallocated, and a freed slot rests long before its next
//! use. An address that is no slot's is never followed.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use rustc_hash::FxHashMap;
use softib_sdk::dat::{
    Adapter, Dispatcher, Kind, ObjectId, Refusal, Result, Role, SharedQueue, Zone,
};

use crate::calls::attributes::Description;
use crate::calls::endpoint::EndpointEntry;
use crate::calls::memory::{LocalEntry, RemoteEntry};
use crate::calls::notifier::NotifierEntry;
use crate::calls::request::RequestEntry;
use crate::calls::service_point::PointEntry;
use crate::registry::Provider;
use crate::{lock, refuse};

/// The number of slots in the first chunk. Each further chunk doubles it.
const FIRST_CHUNK: usize = 2048;
/// How many other slots are used before a freed one.
const REST: usize = 1024;

static CHUNKS: [OnceLock<Box<[Slot]>>; 20] = [const { OnceLock::new() }; 20];
static VACANT: Mutex<VecDeque<&'static Slot>> = Mutex::new(VecDeque::new());

/// `DAT_HANDLE`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

#[derive(Default)]
#[repr(C, align(64))]
struct Slot {
    table: AtomicUsize,
    consumer_context: AtomicU64,
    entry: RwLock<Option<(Arc<Open>, Object)>>,
}

/// One open adapter.
pub struct Open {
    pub adapter: Adapter,
    pub provider: &'static Provider,
    pub description: Description,
    /// The adapter itself is under the default ID.
    handles: RwLock<FxHashMap<ObjectId, Handle>>,
    /// Held while a service point is made, since a request can arrive before it has its handle.
    pub listening: Mutex<()>,
}

/// What stands in a slot for the adapter, whose [`Open`] is there anyway.
#[derive(Clone)]
pub struct AdapterEntry;

/// What a handle of one kind stands for.
pub trait Held: Clone {
    fn within(object: &Object) -> Option<&Self>;
    fn into_object(self) -> Object;
}

macro_rules! objects {
    ($($variant:ident($held:ty),)*) => {
        pub enum Object {
            $($variant($held),)*
        }

        $(impl Held for $held {
            #[inline]
            fn within(object: &Object) -> Option<&Self> {
                if let Object::$variant(held) = object { Some(held) } else { None }
            }

            fn into_object(self) -> Object {
                Object::$variant(self)
            }
        })*
    };
}

objects! {
    Adapter(AdapterEntry),
    Zone(Zone),
    Dispatcher(Dispatcher),
    Notifier(Arc<NotifierEntry>),
    Endpoint(Arc<EndpointEntry>),
    LocalRegion(Arc<LocalEntry>),
    RemoteRegion(Arc<RemoteEntry>),
    ServicePoint(Arc<PointEntry>),
    Request(Arc<RequestEntry>),
    SharedQueue(SharedQueue),
}

impl Object {
    fn kind(&self) -> Kind {
        match self {
            Self::Adapter(_) => Kind::ADAPTER,
            Self::Zone(_) => Kind::ZONE,
            Self::Dispatcher(_) => Kind::DISPATCHER,
            Self::Notifier(_) => Kind::NOTIFIER,
            Self::Endpoint(_) => Kind::ENDPOINT,
            Self::LocalRegion(_) => Kind::LOCAL_REGION,
            Self::RemoteRegion(_) => Kind::REMOTE_REGION,
            Self::ServicePoint(point) => point.kind(),
            Self::Request(_) => Kind::REQUEST,
            Self::SharedQueue(_) => Kind::SHARED_QUEUE,
        }
    }
}

fn vacant_slot() -> &'static Slot {
    let mut vacant = lock(&VACANT);
    if vacant.len() <= REST
        && let Some(index) = CHUNKS.iter().position(|chunk| chunk.get().is_none())
    {
        let chunk = CHUNKS[index]
            .get_or_init(|| (0..FIRST_CHUNK << index).map(|_| Slot::default()).collect());
        chunk.iter().rev().for_each(|slot| vacant.push_front(slot));
    }
    vacant.pop_front().expect("the chunks have more slots than the server has objects")
}

impl Handle {
    pub const NULL: Self = Self(0);

    #[inline]
    fn slot(self) -> Option<&'static Slot> {
        CHUNKS.iter().map_while(OnceLock::get).find_map(|chunk| {
            let offset = self.0.wrapping_sub(chunk.as_ptr().addr());
            chunk.get(offset / size_of::<Slot>()).filter(|_| offset % size_of::<Slot>() == 0)
        })
    }

    /// Lends the object to `call`, which must not wait.
    #[inline]
    pub fn with<T: Held, R>(
        self,
        role: impl Into<Role>,
        call: impl FnOnce(&Arc<Open>, &T) -> Result<R>,
    ) -> Result<R> {
        let role = role.into();
        let entry =
            self.slot().map(|slot| slot.entry.read().unwrap_or_else(PoisonError::into_inner));
        let entry = entry
            .as_deref()
            .and_then(Option::as_ref)
            .filter(|(_, object)| object.kind() == role.kind());
        match entry.and_then(|(open, object)| Some((open, T::within(object)?))) {
            Some((open, held)) => call(open, held),
            None => Err(refuse(Refusal::BadHandle(role))),
        }
    }

    #[inline]
    pub fn get<T: Held>(self, role: impl Into<Role>) -> Result<(Arc<Open>, T)> {
        self.with(role, |open, held: &T| Ok((open.clone(), held.clone())))
    }

    pub fn adapter(self) -> Result<Arc<Open>> {
        Ok(self.get::<AdapterEntry>(Kind::ADAPTER)?.0)
    }

    /// For the calls that take a handle of any kind: that kind, and the consumer's context.
    pub fn any(self) -> Result<(Kind, &'static AtomicU64)> {
        let found = self.slot().and_then(|slot| {
            let entry = slot.entry.read().unwrap_or_else(PoisonError::into_inner);
            Some((entry.as_ref()?.1.kind(), &slot.consumer_context))
        });
        found.ok_or_else(|| refuse(Refusal::BadHandle(Kind(u8::MAX).into())))
    }

    fn vacate(self) {
        let Some(slot) = self.slot() else { return };
        let entry = slot.entry.write().unwrap_or_else(PoisonError::into_inner).take();
        drop(entry);
        lock(&VACANT).push_back(slot);
    }
}

impl Open {
    pub fn new(adapter: Adapter, provider: &'static Provider) -> Result<Arc<Self>> {
        let (description, (handles, listening)) = (Description::new(&adapter)?, Default::default());
        let open = Arc::new(Self { adapter, provider, description, handles, listening });
        open.insert(ObjectId::default(), AdapterEntry);
        open.insert(
            open.adapter.asynchronous_events().id(),
            open.adapter.asynchronous_events().clone(),
        );
        Ok(open)
    }

    pub fn insert(self: &Arc<Self>, id: ObjectId, held: impl Held) -> Handle {
        let slot = vacant_slot();
        slot.table.store(std::ptr::from_ref(&self.provider.table).expose_provenance(), Relaxed);
        slot.consumer_context.store(0, Relaxed);
        *slot.entry.write().unwrap_or_else(PoisonError::into_inner) =
            Some((self.clone(), held.into_object()));
        let handle = Handle(std::ptr::from_ref(slot).expose_provenance());
        self.handles.write().unwrap_or_else(PoisonError::into_inner).insert(id, handle);
        handle
    }

    /// The adapter's own.
    pub fn handle(&self) -> Handle {
        self.handle_of(ObjectId::default())
    }

    /// Null once the object has been freed.
    #[inline]
    pub fn handle_of(&self, id: impl Into<Option<ObjectId>>) -> Handle {
        let handles = self.handles.read().unwrap_or_else(PoisonError::into_inner);
        id.into().and_then(|id| handles.get(&id).copied()).unwrap_or_default()
    }

    /// An object that must be this adapter's.
    pub fn own<T: Held>(self: &Arc<Self>, handle: Handle, role: impl Into<Role>) -> Result<T> {
        let role = role.into();
        let (owner, held) = handle.get(role)?;
        if Arc::ptr_eq(&owner, self) { Ok(held) } else { Err(refuse(Refusal::BadHandle(role))) }
    }

    pub fn own_if_given<T: Held>(
        self: &Arc<Self>,
        handle: Handle,
        role: impl Into<Role>,
    ) -> Result<Option<T>> {
        (handle != Handle::NULL).then(|| self.own(handle, role)).transpose()
    }

    pub fn remove(&self, id: ObjectId) {
        let handle = self.handles.write().unwrap_or_else(PoisonError::into_inner).remove(&id);
        handle.into_iter().for_each(Handle::vacate);
    }

    pub fn remove_all(&self) {
        let handles =
            std::mem::take(&mut *self.handles.write().unwrap_or_else(PoisonError::into_inner));
        handles.into_values().for_each(Handle::vacate);
    }
}

//! A connection's whole life: made, used through a short-lived key, broken by that key, flushed.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use softib_sdk::{
    Access, Area, EventKind, QueuePair, QueuePairKind, Receive, RemoteSlice, Request, Resource,
    Status, WindowKind,
};

use super::side::{ALL_RIGHTS, Side, connect};
use crate::dice::{self, same_bytes};
use crate::{PATIENCE, Setting, Workload};

const AREA_BYTES: usize = 8192;

pub struct Keys([Side; 2]);

impl Keys {
    pub fn new(setting: &Setting) -> Result<Self> {
        Ok(Self(Side::both(setting)?))
    }

    /// Opens `area` to the peer, by a window or by a fast registration, and lets `then` use it.
    fn with_key(
        &self,
        owner: &QueuePair,
        area: &Area,
        by_window: bool,
        then: impl FnOnce(RemoteSlice) -> Result<()>,
    ) -> Result<()> {
        let far = &self.0[1];
        let (window, reserved) =
            (far.domain.window(WindowKind::Type2)?, far.domain.reserve_key(1)?);
        let (request, remote) = if by_window {
            let region =
                far.domain.register(area, None, Access::LOCAL_WRITE | Access::WINDOW_BIND)?;
            window.bind(region.slice(..), Access::REMOTE_WRITE)?
        } else {
            reserved.register(std::slice::from_ref(area), 0x1000, ALL_RIGHTS)?
        };
        owner.post(request.id(1))?;
        let _ = far.expect(1)?;
        then(remote)
    }

    /// Writes through the key, withdraws it with a message, and writes again in vain.
    fn use_up(&self, writer: &QueuePair, remote: RemoteSlice, bytes: &[u8]) -> Result<()> {
        let [near, far] = &self.0;
        writer.post_all([
            Request::write(near.domain.buffer_from(bytes)?, remote).unsignalled(),
            Request::send_and_invalidate((), remote.key).id(2),
        ])?;
        let _ = near.expect(2)?;
        ensure!(
            far.expect(3)?.invalidated == Some(remote.key),
            "the key was not reported as invalidated"
        );

        writer.post_all([Request::write(b"too late", remote).id(4), Request::send(()).id(5)])?;
        // If the refusal is lost, the responder has failed and never answers again.
        expect_failure(near, 4, &[Status::RemoteAccess, Status::RetriesExceeded])?;
        expect_failure(near, 5, &[Status::Flushed])?;
        expect_failure(far, 6, &[Status::Flushed])
    }
}

fn expect_failure(side: &Side, id: u64, allowed: &[Status]) -> Result<()> {
    let completion = side.next()?;
    let (found, status) = (completion.id, completion.status());
    ensure!(
        found == id && allowed.contains(&status),
        "request {found} ended in {status:?}, not {id} in {allowed:?}"
    );
    Ok(())
}

impl Workload for Keys {
    fn round(&mut self, dice: &mut Rng) -> Result<()> {
        let [near, far] = &self.0;
        let kind = QueuePairKind::ReliableConnected;
        let (writer, owner) = (near.builder(kind).build()?, far.builder(kind).build()?);
        connect(&writer, &owner)?;
        // A packet's fate follows from its place in its flow, so each round starts at another.
        let padding = far.domain.region(64 << 10, ALL_RIGHTS)?;
        writer.post(
            Request::write(near.domain.buffer(dice.usize(..64 << 10))?, padding.remote())
                .unsignalled(),
        )?;
        owner.post_receives([3, 6].map(|id| Receive::new(()).id(id)))?;
        let (area, mut bytes) =
            (far.context.allocate(AREA_BYTES)?, dice::message(dice, AREA_BYTES));
        self.with_key(&owner, &area, dice.bool(), |remote| self.use_up(&writer, remote, &bytes))?;
        bytes.resize(AREA_BYTES, 0);
        same_bytes("the memory behind a key", &area.to_vec(), &bytes)?;

        let events = far.context.events();
        let about_objects = std::iter::from_fn(|| events.next_within(Some(PATIENCE)).transpose());
        let mut about_objects =
            about_objects.filter(|event| event.as_ref().map_or(true, |it| it.object().is_some()));
        let event = about_objects.next().context("the access violation raised no event")??;
        let is_due =
            event.kind() == Some(EventKind::AccessViolation) && owner.is_subject_of(&event);
        ensure!(is_due, "{event:?} came where the access violation was due");
        self.0.iter().try_for_each(Side::check_quiet)
    }
}

//! An open `umad` device.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_sdk::mad::wire::rmpp::{self, RmppHeader};
use softib_sdk::mad::wire::{Class, MAD_SIZE, Mad};
use softib_sdk::mad::{
    AgentHandle, Client, Expect, Failure, Message, Methods, PortId, Ports, Registration, Role,
};
use zerocopy::{FromZeros, IntoBytes};

use super::abi::{self, PacketHeader, RegisterAgent, RegisterAgent2};
use super::errno_of;
use crate::device::Device;
use crate::user_memory::UserAddress;
use crate::{Errno, Result};

/// So much of a request comes back with the news that it failed.
const COMMON_HEADER: usize = 24;

#[derive(Clone, Copy)]
struct Agent {
    handle: AgentHandle,
    has_rmpp: bool,
}

#[derive(Default)]
struct State {
    agents: [Option<Agent>; abi::MAX_AGENTS],
    has_pkey_index: bool,
    /// The first registration settles the header's size.
    is_used: bool,
}

impl State {
    fn header_size(&self) -> usize {
        if self.has_pkey_index { size_of::<PacketHeader>() } else { PacketHeader::OLD_SIZE }
    }

    fn agent(&self, id: u32) -> Result<Agent> {
        self.agents.get(id as usize).copied().flatten().ok_or(Errno::INVAL)
    }

    fn id_of(&self, handle: AgentHandle) -> Option<u32> {
        self.agents
            .iter()
            .position(|agent| agent.is_some_and(|agent| agent.handle == handle))
            .map(|id| id as u32)
    }
}

pub struct Umad {
    client: Client,
    port: PortId,
    state: Mutex<State>,
}

impl Umad {
    pub fn new(client: Client, port: PortId) -> Self {
        Self { client, port, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.state)
    }

    fn register(
        &self,
        request: RegisterAgent2,
        argument: UserAddress,
        has_pkey_index: bool,
    ) -> Result<()> {
        let registration = self.registration(&request)?;
        let mut state = self.state();
        let id = state.agents.iter().position(Option::is_none).ok_or(Errno::NOMEM)?;
        let handle = self.client.register(&registration).map_err(errno_of)?.agent;
        state.agents[id] = Some(Agent { handle, has_rmpp: registration.rmpp });
        state.has_pkey_index |= has_pkey_index && !state.is_used;
        state.is_used = true;
        argument.write(&(id as u32))
    }

    fn registration(&self, request: &RegisterAgent2) -> Result<Registration> {
        let class = match (request.class, request.qpn) {
            (0, 0) => Class::SUBNET_LID_ROUTED,
            (0, _) => Class::SUBNET_ADMINISTRATION,
            (class, _) => Class(class),
        };
        if class.queue_pair().0 != request.qpn || request.rmpp_version > rmpp::VERSION {
            return Err(Errno::INVAL);
        }
        let methods = Methods(u128::from_le_bytes(request.methods));
        let role = if request.class == 0 || methods.0 == 0 { Role::REQUESTER } else { Role::BOTH };
        Ok(Registration {
            class_version: request.class_version,
            oui: request.oui,
            methods,
            rmpp: request.rmpp_version != 0 && request.flags & abi::USER_RMPP == 0,
            ..Registration::new(Ports::One(self.port), class, role)
        })
    }

    fn register_with_flags(&self, argument: UserAddress) -> Result<()> {
        let request: RegisterAgent2 = argument.read()?;
        if request.flags & !abi::USER_RMPP != 0 {
            argument.offset(std::mem::offset_of!(RegisterAgent2, flags)).write(&abi::USER_RMPP)?;
            return Err(Errno::INVAL);
        }
        self.register(request, argument, true)
    }

    fn unregister(&self, id: u32) -> Result<()> {
        let mut state = self.state();
        let agent = state.agent(id)?;
        state.agents[id as usize] = None;
        self.client.unregister(agent.handle).map_err(errno_of)
    }

    /// A restart of the server can make the descriptor readable once for nothing. libibmad gives
    /// up on a read that fails after its `poll`, so such a read waits a little for the answer.
    fn receive(&self, room: usize) -> Result<Message> {
        let becomes_readable = |tv_sec| {
            poll(
                &mut [PollFd::new(&self.client, PollFlags::IN)],
                Some(&Timespec { tv_sec, tv_nsec: 0 }),
            ) == Ok(1)
        };
        let was_woken_early = self.client.is_idle() && becomes_readable(0);
        let take = || self.client.receive_up_to(room).map_err(errno_of);
        match take()? {
            None if was_woken_early && becomes_readable(1) => take()?.ok_or(Errno::AGAIN),
            message => message.ok_or(Errno::AGAIN),
        }
    }

    fn enable_pkey_index(&self) -> Result<()> {
        let mut state = self.state();
        if state.is_used {
            return Err(Errno::INVAL);
        }
        state.has_pkey_index = true;
        Ok(())
    }
}

impl Device for Umad {
    fn descriptor(&self) -> std::io::Result<OwnedFd> {
        self.client.as_fd().try_clone_to_owned()
    }

    /// A message that does not fit stays for the next read, which learns its length from this one.
    fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        let header_size = self.state().header_size();
        let room = buffer
            .len()
            .checked_sub(header_size)
            .filter(|room| *room >= MAD_SIZE)
            .ok_or(Errno::INVAL)?;
        loop {
            let message = self.receive(room)?;
            let id = self.state().id_of(message.agent);
            match id {
                Some(id) => return copy_out(&message, id, buffer.split_at_mut(header_size)),
                // Its agent has been unregistered.
                None if message.bytes().len() > room => drop(self.client.receive()),
                None => {}
            }
        }
    }

    fn write(&self, bytes: &[u8]) -> Result<usize> {
        let state = self.state();
        let (start, message) = bytes.split_at_checked(state.header_size()).ok_or(Errno::INVAL)?;
        let mut header = PacketHeader::new_zeroed();
        header.as_mut_bytes()[..start.len()].copy_from_slice(start);
        let agent = state.agent(header.agent)?;
        drop(state);
        let is_transfer = || agent.has_rmpp && RmppHeader::of(&Mad::from_prefix(message)).is_some();
        if message.len() < rmpp::PAYLOAD_OFFSET || message.len() > MAD_SIZE && !is_transfer() {
            return Err(Errno::INVAL);
        }
        let expect = match header.timeout_ms {
            0 => Expect::Nothing,
            timeout_ms => Expect::Response { timeout_ms, retries: header.retries },
        };
        self.client
            .send(agent.handle, header.address(self.port), expect, message)
            .map_err(errno_of)?;
        Ok(bytes.len())
    }

    fn ioctl(&self, request: u32, argument: UserAddress) -> Result<()> {
        match request {
            abi::REGISTER_AGENT => {
                self.register(argument.read::<RegisterAgent>()?.into(), argument, false)
            }
            abi::REGISTER_AGENT2 => self.register_with_flags(argument),
            abi::UNREGISTER_AGENT => self.unregister(argument.read()?),
            abi::ENABLE_PKEY => self.enable_pkey_index(),
            _ => Err(Errno::NOTTY),
        }
    }
}

fn copy_out(
    message: &Message,
    id: u32,
    (header_room, room): (&mut [u8], &mut [u8]),
) -> Result<usize> {
    let failure = Failure::of(message.kind);
    let bytes = if failure.is_some() { &message.mad.0[..COMMON_HEADER] } else { message.bytes() };
    let mut header = PacketHeader::of(&message.address);
    header.agent = id;
    header.status = failure.map_or(0, |failure| failure.errno().raw_os_error() as u32);
    header.length = (header_room.len() + bytes.len()) as u32;
    header_room.copy_from_slice(&header.as_bytes()[..header_room.len()]);
    let Some(room) = room.get_mut(..bytes.len()) else {
        room[..MAD_SIZE].copy_from_slice(&message.mad.0);
        return Err(Errno::NOSPC);
    };
    room.copy_from_slice(bytes);
    Ok(header.length as usize)
}

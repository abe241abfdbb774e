//! Each command of the device, as a call to the CM server.

use std::mem::offset_of;
use std::sync::MutexGuard;

use softib_cm_protocol::{
    self as cm, Address, Call, Details, EventKind, IdHandle, IdOption, Notice, Parameters, Path,
    PortSpace, RejectReason,
};
use softib_sdk::protocol::{EventKind as AdapterEvent, QueuePairState};
use softib_wire::sa::PathRecord;
use softib_wire::{Layout, QKey, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::abi::{self, Command, Order, Question};
use super::failure::{Failure, Result};
use super::session::Known;
use super::{Channel, address, responses};
use crate::user_memory::UserAddress;
use crate::{Errno, descriptors};

/// Linux takes options of up to this size.
const LONGEST_OPTION: u32 = 4 << 20;

/// One command while it runs.
pub struct Invocation<'a> {
    channel: &'a Channel,
    known: MutexGuard<'a, Known>,
    command: Command,
    input: &'a [u8],
    /// The size of the caller's buffer for the response.
    room: usize,
}

/// A buffer for a response, found large enough before anything has changed.
struct Response(UserAddress, usize);

impl Response {
    fn write(self, value: &(impl IntoBytes + Immutable + ?Sized)) -> Result<()> {
        let bytes = value.as_bytes();
        Ok(self.0.write(&bytes[..bytes.len().min(self.1)])?)
    }
}

impl<'a> Invocation<'a> {
    pub fn parse(channel: &'a Channel, bytes: &'a [u8]) -> Result<Self> {
        let short = || Failure::invalid(format!("its {} bytes are too few", bytes.len()));
        let (header, rest) = abi::Header::read_from_prefix(bytes).map_err(|_| short())?;
        let unknown = |_| Failure::invalid(format!("there is no command {}", header.command));
        let command = Command::try_from(header.command).map_err(unknown)?;
        let input = rest.get(..header.input.into()).ok_or_else(short)?;
        Ok(Self {
            channel,
            known: channel.session.known(),
            command,
            input,
            room: header.output.into(),
        })
    }

    pub fn run(mut self) -> Result<()> {
        match self.command {
            Command::CreateId => self.create_id(self.read()?),
            Command::DestroyId => self.destroy_id(self.read()?),
            Command::MigrateId => self.migrate(self.read()?),
            Command::GetEvent => self.get_event(self.read()?),
            Command::BindIp => {
                let abi::BindIp { id, address, .. } = self.read()?;
                self.bind(id, address::parse(&address)?)
            }
            Command::Bind => {
                let abi::Bind { id, size, reserved, address } = self.read()?;
                must_be_zero(reserved.into())?;
                self.bind(id, address::parse_sized(&address, size)?)
            }
            Command::ResolveIp => {
                let abi::ResolveIp { id, source, destination, .. } = self.read()?;
                let source = (!address::is_absent(&source)).then(|| address::parse(&source));
                self.resolve(id, source.transpose()?, address::parse(&destination)?)
            }
            Command::ResolveAddress => self.resolve_sized(&self.read()?),
            Command::ResolveRoute => {
                let Order { id, argument: timeout_milliseconds } = self.read()?;
                self.call(cm::ResolveRoute { id: self.id(id)?, timeout_milliseconds })
            }
            Command::Listen => {
                let Order { id, argument: backlog } = self.read()?;
                let id = self.id(id)?;
                self.learn(id, cm::Listen { id, backlog })
            }
            Command::QueryRoute => {
                let Question { response, id, .. } = self.read()?;
                let response = self.response(response, offset_of!(abi::Route, device_index))?;
                response.write(&responses::route(&self.details(id)?))
            }
            Command::Query => self.query(self.read()?),
            Command::Connect => self.connect(&self.read()?),
            Command::Accept => self.accept(&self.read()?),
            Command::Reject => self.reject(&self.read()?),
            Command::Disconnect => {
                let id = self.changing(self.read()?)?;
                self.call(cm::Disconnect { id })
            }
            Command::InitQueuePairAttributes => self.plan_transition(self.read()?),
            Command::Notify => self.notify(self.read()?),
            Command::SetOption => self.set_option(self.read()?),
            Command::GetOption => {
                Err(Failure::Malformed(Errno::NOSYS, "options cannot be read".into()))
            }
            Command::JoinIpMulticast => {
                let abi::JoinIp { response, user_data, address, id } = self.read()?;
                self.join(response, id, user_data, address::parse(&address)?, abi::JOIN_FULL_MEMBER)
            }
            Command::JoinMulticast => {
                let abi::Join { response, user_data, id, size, flags, address } = self.read()?;
                self.join(response, id, user_data, address::parse_sized(&address, size)?, flags)
            }
            Command::LeaveMulticast => self.leave(self.read()?),
        }
    }

    fn read<T: FromBytes>(&self) -> Result<T> {
        let (command, have, need) = (self.command, self.input.len(), size_of::<T>());
        let short = |_| Failure::invalid(format!("{command:?} has {have} bytes; it needs {need}"));
        Ok(T::read_from_prefix(self.input).map_err(short)?.0)
    }

    fn response(&self, address: UserAddress, least: usize) -> Result<Response> {
        let (command, room) = (self.command, self.room);
        if room < least {
            let text = format!("{command:?} has room for {room} bytes; its response has {least}");
            return Err(Failure::Malformed(Errno::NOSPC, text));
        }
        address.read::<u8>()?;
        Ok(Response(address, room))
    }

    fn call<C: Call>(&self, call: C) -> Result<C::Output> {
        Ok(self.channel.session.client.call(call)?)
    }

    fn learn(&mut self, id: IdHandle, call: impl Call<Output = Details>) -> Result<()> {
        let details = self.call(call)?;
        self.known.set_details(id, details, Vec::new());
        Ok(())
    }

    fn id(&self, number: u32) -> Result<IdHandle> {
        self.id_on(self.channel, number)
    }

    /// For a command that changes the identifier: what was known of it is forgotten.
    fn changing(&mut self, number: u32) -> Result<IdHandle> {
        let handle = self.id(number)?;
        self.known
            .ids
            .entry(number)
            .and_modify(|id| (id.details, id.transitions) = (None, Vec::new()));
        Ok(handle)
    }

    fn id_on(&self, channel: &Channel, number: u32) -> Result<IdHandle> {
        let id = self.known.ids.get(&number).ok_or_else(|| not_held("identifier", number))?;
        if id.channel != channel.events.handle() {
            return Err(Failure::invalid(format!("identifier {number} is on another channel")));
        }
        Ok(id.handle)
    }

    fn details(&self, number: u32) -> Result<Details> {
        let id = self.id(number)?;
        let known = self.known.ids.get(&number).and_then(|id| id.details);
        known.map_or_else(|| self.call(cm::Query { id }), Ok)
    }

    fn create_id(&mut self, command: abi::CreateId) -> Result<()> {
        let response = self.response(command.response, size_of::<u32>())?;
        let channel = self.channel.events.handle();
        let id = self.call(cm::CreateId {
            channel,
            user_data: command.user_data,
            space: PortSpace(command.space),
            transport: command.transport.into(),
            on_behalf_of: None,
        })?;
        self.known.add_id(id, channel);
        response.write(&(id.0 as u32))
    }

    fn destroy_id(&mut self, Question { response, id, .. }: Question) -> Result<()> {
        let response = self.response(response, size_of::<u32>())?;
        let reported = self.call(cm::DestroyId { id: self.id(id)? })?;
        self.known.forget_id(id);
        response.write(&reported)
    }

    fn migrate(&mut self, Question { response, id, argument }: Question) -> Result<()> {
        let response = self.response(response, size_of::<u32>())?;
        let from = descriptors::device::<Channel>(argument as i32).ok_or_else(|| {
            Failure::invalid(format!("descriptor {argument} is no event channel"))
        })?;
        let channel = self.channel.events.handle();
        let reported = self.call(cm::Migrate { id: self.id_on(&from, id)?, channel })?;
        self.known.ids.entry(id).and_modify(|id| id.channel = channel);
        response.write(&reported)
    }

    fn get_event(&mut self, response: UserAddress) -> Result<()> {
        let response = self.response(response, offset_of!(abi::Event, reserved))?;
        let event = self.channel.events.try_next()?.ok_or(Errno::AGAIN)?;
        if event.kind == EventKind::CONNECT_REQUEST {
            self.known.add_id(event.id, self.channel.events.handle());
        }
        let written = response.write(&responses::event(&event));
        self.known.set_details(event.id, event.details, event.transitions);
        written
    }

    fn bind(&mut self, id: u32, address: Address) -> Result<()> {
        let id = self.id(id)?;
        self.learn(id, cm::Bind { id, address })
    }

    fn resolve_sized(&mut self, command: &abi::ResolveAddress) -> Result<()> {
        must_be_zero(command.reserved)?;
        let source = (command.source_size != 0)
            .then(|| address::parse_sized(&command.source, command.source_size));
        let destination = address::parse_sized(&command.destination, command.destination_size)?;
        self.resolve(command.id, source.transpose()?, destination)
    }

    fn resolve(&mut self, id: u32, source: Option<Address>, destination: Address) -> Result<()> {
        let id = self.id(id)?;
        self.learn(id, cm::ResolveAddress { id, source, destination })
    }

    fn query(&self, Question { response, id, argument }: Question) -> Result<()> {
        let details = self.details(id)?;
        let addresses = || self.response(response, offset_of!(abi::Addresses, device_index));
        match argument {
            abi::QUERY_ADDRESS => addresses()?.write(&responses::addresses(&details)),
            abi::QUERY_GID => addresses()?.write(&responses::gids(&details)),
            abi::QUERY_PATH => self.response(response, 8)?.write(&responses::paths(&details)[..]),
            _ => Err(Failure::Malformed(Errno::NOSYS, format!("there is no query {argument}"))),
        }
    }

    fn connect(&mut self, command: &abi::Connect) -> Result<()> {
        let (parameters, private_data) = parameters(&command.parameters)
            .ok_or_else(|| Failure::invalid("Connect has no parameters".into()))?;
        let id = self.changing(command.id)?;
        self.call(cm::Connect { id, parameters, private_data })
    }

    fn accept(&mut self, &abi::Accept { user_data, ref connect }: &abi::Accept) -> Result<()> {
        let id = self.changing(connect.id)?;
        match parameters(&connect.parameters) {
            Some((parameters, private_data)) => {
                self.call(cm::Accept { id, user_data, parameters, private_data })
            }
            None => self.call(cm::Confirm { id }),
        }
    }

    fn reject(&mut self, command: &abi::Reject) -> Result<()> {
        let reason = match command.reason {
            0 => RejectReason::CONSUMER,
            reason => RejectReason(reason.into()),
        };
        let private_data = command.private_data[..command.length.into()].to_vec();
        let id = self.changing(command.id)?;
        self.call(cm::Reject { id, reason, private_data })
    }

    fn plan_transition(&self, Question { response, id, argument }: Question) -> Result<()> {
        let response = self.response(response, size_of::<abi::QueuePairAttributes>())?;
        let state = u8::try_from(argument).ok().and_then(|it| QueuePairState::try_from(it).ok());
        let state =
            state.ok_or_else(|| Failure::invalid(format!("there is no state {argument}")))?;
        let handle = self.id(id)?;
        let mut known = self.known.ids.get(&id).into_iter().flat_map(|id| &id.transitions);
        let known = known.find(|transition| transition.attributes.state == state).copied();
        let transition =
            known.map_or_else(|| self.call(cm::PlanTransition { id: handle, state }), Ok)?;
        response.write(&responses::transition(&transition))
    }

    fn notify(&mut self, Order { id, argument }: Order) -> Result<()> {
        let notice = match u8::try_from(argument).map(AdapterEvent::try_from) {
            Ok(Ok(AdapterEvent::CommunicationEstablished)) => Notice::DataArrived,
            Ok(Ok(AdapterEvent::PathMigrated)) => Notice::PathMigrated,
            _ => return Err(Failure::invalid(format!("event {argument} concerns no connection"))),
        };
        let id = self.changing(id)?;
        self.call(cm::Notify { id, notice })
    }

    fn set_option(&mut self, command: abi::SetOption) -> Result<()> {
        let option = match (command.level, command.name) {
            abi::TYPE_OF_SERVICE => IdOption::TypeOfService(value(&command)?),
            abi::REUSE_ADDRESS => IdOption::ReuseAddress(value::<i32>(&command)? != 0),
            abi::OWN_FAMILY_ONLY => IdOption::OwnFamilyOnly(value::<i32>(&command)? != 0),
            abi::ACK_TIMEOUT => IdOption::AckTimeout(value(&command)?),
            abi::PATH => IdOption::Path(primary_path(&command)?),
            (level, name) => {
                let text = format!("there is no option {name} at level {level}");
                return Err(Failure::Malformed(Errno::NOSYS, text));
            }
        };
        let id = self.changing(command.id)?;
        self.call(cm::SetOption { id, option })
    }

    fn join(
        &mut self,
        response: UserAddress,
        number: u32,
        user_data: u64,
        group: Address,
        flags: u16,
    ) -> Result<()> {
        let response = self.response(response, size_of::<u32>())?;
        if flags > abi::JOIN_SEND_ONLY {
            return Err(Failure::invalid(format!("there is no way to join numbered {flags}")));
        }
        let (id, send_only) = (self.id(number)?, flags == abi::JOIN_SEND_ONLY);
        let membership = self.call(cm::JoinMulticast { id, user_data, group, send_only })?;
        self.known.add_membership(number, membership);
        response.write(&(membership.0 as u32))
    }

    fn leave(&mut self, Question { response, id: number, .. }: Question) -> Result<()> {
        let response = self.response(response, size_of::<u32>())?;
        let membership = self.known.forget_membership(number);
        let membership = membership.ok_or_else(|| not_held("membership", number))?;
        response.write(&self.call(cm::LeaveMulticast { membership })?)
    }
}

fn not_held(kind: &str, number: u32) -> Failure {
    Failure::Malformed(Errno::NOENT, format!("this process has no {kind} {number}"))
}

fn must_be_zero(reserved: u32) -> Result<()> {
    match reserved {
        0 => Ok(()),
        _ => Err(Failure::invalid(format!("a reserved field is {reserved:#x}"))),
    }
}

fn parameters(given: &abi::ConnectionParameters) -> Option<(Parameters, Vec<u8>)> {
    let parameters = Parameters {
        queue_pair: Qpn(given.queue_pair),
        // The library leaves a Q_Key to the port space.
        qkey: QKey(0),
        responder_resources: given.responder_resources,
        initiator_depth: given.initiator_depth,
        retry_count: given.retry_count,
        rnr_retry_count: given.rnr_retry_count,
        flow_control: given.flow_control != 0,
        shared_receive_queue: given.shared_receive_queue != 0,
    };
    (given.valid != 0).then(|| (parameters, given.private_data[..given.length.into()].to_vec()))
}

fn value<T: FromBytes>(option: &abi::SetOption) -> Result<T> {
    let (have, need) = (option.length as usize, size_of::<T>());
    if have != need {
        return Err(Failure::invalid(format!("the option has {have} bytes; it needs {need}")));
    }
    Ok(option.value.read()?)
}

fn primary_path(option: &abi::SetOption) -> Result<Path> {
    let (length, size) = (option.length as usize, size_of::<abi::PathData>());
    if option.length <= LONGEST_OPTION && length.is_multiple_of(size) {
        for offset in (0..length).step_by(size) {
            let data: abi::PathData = option.value.offset(offset).read()?;
            if let (abi::PRIMARY_PATH, Ok(record)) = (data.flags, PathRecord::parse(&data.record)) {
                return Ok(Path::from(&record));
            }
        }
    }
    Err(Failure::invalid(format!("the {length} bytes of paths hold no primary one for both ways")))
}

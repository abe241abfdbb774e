//! The subnet management agent (IBA vol. 1, 14.2.5).

mod node;
mod port_info;
mod tables;

use softib_subnet::Port;
use softib_wire::mad::smp::{self, *};
use softib_wire::mad::{Attribute, Mad, Part, Status};

use super::is_set;

/// An attribute as the agent serves it. The request came into its node by `entry`.
trait Served: Part + Attribute {
    fn get(entry: Port<'_>, modifier: u32) -> Result<Self, Status>;

    fn set(&self, _entry: Port<'_>, _modifier: u32) -> Result<(), Status> {
        Err(Status::UNSUPPORTED_ATTRIBUTE)
    }
}

/// The response to a request that has passed the M_Key check.
pub fn answer(entry: Port<'_>, request: &Mad) -> Mad {
    let serve: fn(Port<'_>, &mut Mad) -> Result<(), Status> = match request.header().attribute {
        NodeDescription::ID => serve::<NodeDescription>,
        NodeInfo::ID => serve::<NodeInfo>,
        SwitchInfo::ID => serve::<SwitchInfo>,
        GuidInfo::ID => serve::<GuidInfo>,
        PortInfo::ID => serve::<PortInfo>,
        PKeyTable::ID => serve::<PKeyTable>,
        LaneMappingTable::ID => serve::<LaneMappingTable>,
        ArbitrationTable::ID => serve::<ArbitrationTable>,
        LinearForwardingTable::ID => serve::<LinearForwardingTable>,
        MulticastForwardingTable::ID => serve::<MulticastForwardingTable>,
        MellanoxPortInfo::ID => serve::<MellanoxPortInfo>,
        _ => |_, mad| is_set(&mad.header()).and(Err(Status::UNSUPPORTED_ATTRIBUTE)),
    };
    let mut mad = *request;
    let status = serve(entry, &mut mad).err().unwrap_or_default();
    mad.response(status)
}

/// Leaves the attribute's present value in `mad`, also after a Set that failed.
fn serve<A: Served>(entry: Port<'_>, mad: &mut Mad) -> Result<(), Status> {
    let header = mad.header();
    let outcome =
        if is_set(&header)? { mad.get::<A>().set(entry, header.modifier) } else { Ok(()) };
    let value = A::get(entry, header.modifier)?;
    mad.0[smp::DATA].fill(0);
    mad.set(&value);
    outcome
}

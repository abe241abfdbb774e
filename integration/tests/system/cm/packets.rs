//! CM packets from a sender that is not the CM server.

use softib_mad_protocol::{Expect, Outgoing, Ports, Registration, Role};
use softib_sdk::cm::raw::{EventKind, PortSpace};
use softib_wire::cm::{Message, Packet, Request};
use softib_wire::mad::{Class, Mad};

use super::rig::*;

#[test]
fn malformed_packets_are_dropped_or_rejected_and_the_server_goes_on() {
    let rig = Rig::new("");
    let (server, client) = rig.server_and_client();
    let id = client.id();
    let path = client.resolve(id, rig.address("host1", PORT)).path;
    let mads = rig.mads("host2");
    let port = mads.find_port(None, 1).unwrap();
    let registration = Registration::new(Ports::One(port), Class::COMMUNICATION, Role::REQUESTER);
    let agent = mads.register(&registration).unwrap().agent;
    let address = softib_mad_protocol::Address::general_services(port, path.remote_lid);
    let send = |mad| mads.send_all([Outgoing::new(agent, address, Expect::Nothing, mad)]).unwrap();

    let (service, primary) = (PortSpace::TCP.service(PORT), path.describe());
    let request = Request { local_id: 0xbad, service, primary, mtu: 7, ..Request::default() };
    let request = Packet { transaction: 1, message: Message::Request(request) }.emit();
    send(request);
    rig.explanation("invalid-connection-request").mentions("reason 26").mentions("MTU 7");

    let with_attribute = |mut mad: Mad, attribute| {
        mad.0[17] = attribute;
        mad
    };
    send(with_attribute(request, 0x7f));
    rig.explanation("malformed-cm-packet").mentions("0x007f");
    for (attribute, filler) in
        (0x10..=0x1a).flat_map(|it| [0, 1, 0x55, 0xff].map(|byte| (it, byte)))
    {
        let mut mad = with_attribute(request, attribute);
        mad.0[24..].fill(filler);
        send(mad);
    }
    mads.statistics(None).unwrap();

    let accepted = client.establish(id, &server, 5);
    drop(client);
    assert_eq!(server.expect(EventKind::DISCONNECTED).id, accepted);
    assert_eq!(rig.service("cm").restarts, 0);
}

//! CM packets from a sender that is not the CM server.

use softib_mad_protocol::{Client, Expect, Outgoing, Ports, Registration, Role};
use softib_sdk::cm::raw::{DestroyId, EventKind, PortSpace};
use softib_wire::cm::{IpHeader, Message, Packet, Request};
use softib_wire::mad::{Class, Mad};
use softib_wire::{Layout, Lid, Qpn};

use super::rig::*;

/// Sends from `host2` to the port with `lid`, and returns once the packet has been delivered.
fn sender(rig: &Rig, lid: Lid) -> impl Fn(Mad) {
    let broker = rig.sdk.location().broker_socket();
    let mads = Client::connect(&broker, rig.host("host2").index()).unwrap();
    let port = mads.find_port(None, 1).unwrap();
    let registration = Registration::new(Ports::One(port), Class::COMMUNICATION, Role::REQUESTER);
    let agent = mads.register(&registration).unwrap().agent;
    let address = softib_mad_protocol::Address::general_services(port, lid);
    move |mad| {
        mads.send_all([Outgoing::new(agent, address, Expect::Nothing, mad)]).unwrap();
        mads.statistics(None).unwrap();
    }
}

#[test]
fn malformed_packets_are_dropped_or_rejected_and_the_server_goes_on() {
    let rig = Rig::new("");
    let (server, client) = rig.server_and_client();
    let id = client.id();
    let path = client.resolve(id, rig.address("host1", PORT)).path;
    let send = sender(&rig, path.remote_lid);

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

    let accepted = client.establish(id, &server, 5);
    drop(client);
    assert_eq!(server.expect(EventKind::DISCONNECTED).id, accepted);
    assert_eq!(rig.service("cm").restarts, 0);
}

#[test]
fn connections_that_linger_stay_within_their_quota() {
    let rig = Rig::with_quota(2);
    let (server, client) = rig.server_and_client();
    let details = client.resolve(client.id(), rig.address("host1", PORT));
    let (path, [from, to]) =
        (details.path, [details.local, details.remote].map(|it| it.socket().unwrap()));
    let send = sender(&rig, path.remote_lid);
    let mut request = Request {
        service: PortSpace::TCP.service(PORT),
        primary: path.describe(),
        pkey: path.pkey,
        mtu: path.mtu,
        ..Request::default()
    };
    request.private_data[..IpHeader::SIZE]
        .copy_from_slice(&IpHeader::new(from, to.ip()).to_bytes());

    // A rejected request that is still remembered would be rejected again, without an event.
    for number in [1, 2, 3, 1, 2] {
        let request =
            Request { local_id: 0xbad0 + number, local_queue_pair: Qpn(number), ..request };
        send(Packet { transaction: 1, message: Message::Request(request) }.emit());
        let event = server.expect(EventKind::CONNECT_REQUEST);
        assert_eq!(event.parameters.queue_pair, Qpn(number));
        server.call(DestroyId { id: event.id }).unwrap();
        if number == 3 {
            rig.kill("cm");
        }
    }
}

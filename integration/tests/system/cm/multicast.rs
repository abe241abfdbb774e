//! Joining and leaving groups.

use softib_integration::{DEADLINE, wait_until};
use softib_sdk::cm::raw::*;
use softib_sdk::{
    CompletionQueue, Lid, Membership, ProtectionDomain, Qpn, QueuePair, QueuePairKind, Request,
};

use super::rig::*;

const GLOBAL_HEADER: usize = 40;

struct Member {
    end: End,
    membership: MembershipHandle,
    joined: Event,
    _attachment: Membership,
    queue_pair: QueuePair,
    sends: CompletionQueue,
    receives: CompletionQueue,
    domain: ProtectionDomain,
}

impl Member {
    fn join(rig: &Rig, host: &str, group: &str) -> Self {
        let end = rig.end(host);
        let id = end.0.create_id(PortSpace::UDP, 0).unwrap();
        end.call(Bind { id, address: rig.address(host, 0) }).unwrap();
        let context = rig.host(host).open().unwrap();
        let [sends, receives] = [(); 2].map(|()| context.completion_queue(64).unwrap());
        let domain = context.protection_domain().unwrap();
        let builder = domain.queue_pair(QueuePairKind::UnreliableDatagram, &sends);
        let queue_pair = builder.receive_completions(&receives).build().unwrap();
        end.call(Lend { id, ticket: queue_pair.lend().unwrap(), hold_notifications: true })
            .unwrap();

        let join = JoinMulticast { id, user_data: 7, group: address(group), send_only: false };
        let membership = end.call(join).unwrap();
        let joined = end.expect(EventKind::MULTICAST_JOINED);
        assert_eq!(joined.user_data, 7);
        let route = joined.route;
        let _attachment = queue_pair.attach(route.destination_gid, route.destination_lid).unwrap();
        Self { end, membership, joined, _attachment, queue_pair, sends, receives, domain }
    }

    fn lid(&self) -> Lid {
        self.joined.route.destination_lid
    }

    fn leave(&self) {
        assert_eq!(self.end.call(LeaveMulticast { membership: self.membership }).unwrap(), 1);
    }

    fn reaches(&self, other: &Self, message: &[u8]) {
        other.queue_pair.post_receive(other.domain.buffer(256).unwrap()).unwrap();
        let group = self.domain.address(self.joined.route).unwrap();
        let send = Request::send(message).to(&group, Qpn::MULTICAST, self.joined.parameters.qkey);
        self.queue_pair.post(send).unwrap();
        // Until then it may still reach a member that posts a receive for the next message.
        let _ = self.sends.wait(DEADLINE).unwrap().ok().unwrap();
        assert_eq!(&other.receives.wait(DEADLINE).unwrap().bytes()[GLOBAL_HEADER..], message);
    }
}

/// Whether the switch forwards packets for `lid` anywhere.
fn is_forwarded(rig: &Rig, lid: Lid) -> bool {
    let subnet = rig.subnet();
    subnet
        .nodes()
        .any(|node| node.multicast_ports(lid).is_some_and(|ports| ports != Default::default()))
}

/// Scenario 16.
#[test]
fn a_group_serves_those_who_stay_and_its_lid_is_free_after_the_last() {
    let rig = Rig::new("");
    let sender = Member::join(&rig, "host1", "239.1.2.3:0");
    let [leaver, stayer] = [(); 2].map(|()| Member::join(&rig, "host2", "239.1.2.3:0"));
    let lid = sender.lid();
    assert!(lid.is_multicast() && leaver.lid() == lid && is_forwarded(&rig, lid));
    sender.reaches(&leaver, b"to both");
    leaver.leave();
    sender.reaches(&stayer, b"to the one that stays");

    stayer.leave();
    // A client that goes without a word leaves too.
    drop(sender);
    wait_until("the switch to forget the group", || !is_forwarded(&rig, lid));
    assert_eq!(Member::join(&rig, "host1", "239.9.9.9:0").lid(), lid);
}

#[test]
fn an_ipv6_group_is_kept_whole() {
    let group = "[ff15:a01b:1:2:3:4:5:6]:0";
    for link in LINKS {
        let rig = Rig::new(link);
        let [sender, receiver] = ["host1", "host2"].map(|host| Member::join(&rig, host, group));
        assert_eq!(sender.joined.route.destination_gid, address(group).gid);
        sender.reaches(&receiver, b"hello");
    }
}

#[test]
fn memberships_outlive_the_servers() {
    let rig = Rig::new("");
    let [sender, receiver] = ["host1", "host2"].map(|host| Member::join(&rig, host, "239.1.2.3:0"));
    rig.kill("cm");
    rig.kill("sm");
    let late = Member::join(&rig, "host2", "239.1.2.3:0");
    sender.reaches(&receiver, b"still here");
    [&sender, &receiver, &late].into_iter().for_each(Member::leave);
    wait_until("the switch to forget the group", || !is_forwarded(&rig, sender.lid()));
}

#[test]
fn a_new_manager_is_told_of_the_members() {
    let rig = Rig::new("--sm none");
    let first = start_opensm(&rig);
    let [sender, receiver] = ["host1", "host2"].map(|host| Member::join(&rig, host, "239.1.2.3:0"));
    drop(first);
    let subnet = rig.subnet();
    subnet.nodes().for_each(|node| node.set_multicast_ports(sender.lid(), Default::default()));

    let _second = start_opensm(&rig);
    let ports = || subnet.nodes().find_map(|node| node.multicast_ports(sender.lid())).unwrap();
    wait_until("both ports to be members", || {
        (0..=u8::MAX).filter(|&it| ports().contains(it)).count() == 2
    });
    sender.reaches(&receiver, b"again");
}

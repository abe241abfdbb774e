//! MADs between QP1 and an application's own datagram queue pair.

use softib_integration::{DEADLINE, Fabric};
use softib_sdk::mad::wire::{Class, ClassPortInfo, Header, MAD_SIZE, Mad, Method, Status};
use softib_sdk::{
    Address, CompletionQueue, Location, ProtectionDomain, QKey, Qpn, QueuePair, QueuePairKind,
    Request,
};

const GLOBAL_HEADER: usize = 40;

/// A queue pair on the first host that talks to QP1 of the second.
struct Asker {
    queue_pair: QueuePair,
    address: Address,
    completions: CompletionQueue,
    domain: ProtectionDomain,
}

impl Asker {
    fn new(fabric: &Fabric) -> Self {
        let hosts = softib_sdk::Fabric::at(Location::at(fabric.directory())).unwrap();
        let [(domain, completions, queue_pair), (.., far)] = ["host1", "host2"].map(|name| {
            let context = hosts.host(name).unwrap().open().unwrap();
            let (domain, completions) =
                (context.protection_domain().unwrap(), context.completion_queue(8).unwrap());
            let queue_pair =
                domain.queue_pair(QueuePairKind::UnreliableDatagram, &completions).build().unwrap();
            queue_pair.activate(QKey::GENERAL_SERVICES).unwrap();
            (domain, completions, queue_pair)
        });
        let address = domain
            .address(queue_pair.endpoint().unwrap().route_to(&far.endpoint().unwrap()))
            .unwrap();
        Self { queue_pair, address, completions, domain }
    }

    fn send(&self, bytes: &[u8]) {
        let request = Request::send(self.domain.buffer_from(bytes).unwrap());
        self.queue_pair
            .post(request.to(&self.address, Qpn::GENERAL_SERVICES, QKey::GENERAL_SERVICES))
            .unwrap();
    }

    /// Asks the far port's performance agent, and checks that this very request is answered.
    fn ask(&self, transaction: u64) {
        let request = Header::new(Class::PERFORMANCE, Method::GET, 1, transaction);
        self.queue_pair
            .post_receive(self.domain.buffer(GLOBAL_HEADER + MAD_SIZE).unwrap())
            .unwrap();
        self.send(&Mad::new(request).0);
        let both = [(); 2].map(|()| self.completions.wait(DEADLINE).unwrap().ok().unwrap());
        let received = both
            .iter()
            .find(|completion| completion.source.queue_pair == Qpn::GENERAL_SERVICES)
            .unwrap();
        let response = Mad::from_prefix(&received.bytes()[GLOBAL_HEADER..]);
        assert_eq!(response.header(), request.response(Status::SUCCESS));
        assert_eq!(response.data::<ClassPortInfo>().class_version, 1);
    }
}

#[test]
fn qp1_answers_on_both_link_layers_and_drops_what_is_no_mad() {
    for options in ["", "--link roce"] {
        let fabric = Fabric::for_this_process(options);
        let asker = Asker::new(&fabric);
        for length in [3, 4096] {
            asker.send(&vec![1; length]);
            let _ = asker.completions.wait(DEADLINE).unwrap().ok().unwrap();
        }
        asker.ask(7);
        fabric.explanation("mad-malformed").mentions("3 bytes");
    }
}

#[test]
fn qp1_answers_each_request_once_while_the_servers_are_killed() {
    let fabric = Fabric::for_this_process("");
    let asker = Asker::new(&fabric);
    let killer = fabric.keep_killing(&["mad", "mad", "hca"]);
    let mut asked = 0;
    while killer.kills() < 12 {
        asker.ask(asked);
        asked += 1;
    }
    killer.stop();
    // More requests than QP1 has buffers.
    (asked..asked + 600).for_each(|number| asker.ask(number));
}

#[test]
fn the_adapters_limits_leave_qp1_alone() {
    let limits = "[limits]\nwork_requests = 256\ninline_bytes = 64\ncompletion_entries = 16";
    Asker::new(&Fabric::configured(limits)).ask(1);
}

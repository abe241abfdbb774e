//! The kinds of memory region.
#![allow(unsafe_code)]

use softib_sdk::*;

use super::pages::Pages;
use super::rig::*;

/// Writes and reads back all of `remote`, and returns what was written.
fn round_trip(requester: &End, remote: RemoteSlice) -> Vec<u8> {
    let message = pattern(remote.length as usize, remote.key.into());
    let _ = requester.run(Request::write(requester.node.filled(&message), remote));
    assert!(
        requester.run(Request::read(requester.node.buffer(message.len()), remote)).bytes()
            == message
    );
    message
}

fn areas(node: &Node) -> [Area; 3] {
    [100, 8192, 3000].map(|bytes| node.context.allocate(bytes).unwrap())
}

fn joined(areas: &[Area]) -> Vec<u8> {
    areas.iter().flat_map(Area::to_vec).collect()
}

#[test]
fn a_region_answers_to_its_iova_at_both_ends() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let area = responder.node.context.allocate(5000).unwrap();
    let region = responder.node.domain.register(&area, Some(0x7000), ALL_RIGHTS).unwrap();
    assert_eq!((region.query().unwrap(), region.remote().address), (*region.attributes(), 0x7000));
    assert_eq!(round_trip(&requester, region.remote()), area.to_vec());
    region.sync(..).unwrap();

    for range in [10..20, 100..400] {
        requester.expect_message(range.len());
        let _ = responder.run(Request::send(region.slice(range.clone())));
        assert_eq!(requester.node.succeeded().bytes(), area.part(range.clone()).to_vec());
        responder.post_receive(region.slice(range.clone())).unwrap();
        let _ = requester.run(Request::send(requester.node.filled(&pattern(range.len(), 5))));
        let _ = responder.node.succeeded();
        assert_eq!(area.part(range.clone()).to_vec(), pattern(range.len(), 5));
    }
}

#[test]
fn reregistering_changes_the_memory_the_rights_and_the_domain() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let elsewhere = responder.node.context.protection_domain().unwrap();
    let mut region = elsewhere.region(16, Access::empty()).unwrap();
    let larger = responder.node.context.allocate(6000).unwrap();
    region
        .reregister(
            Some(&responder.node.domain),
            Some(NewMemory::Area(&larger, None)),
            Some(ALL_RIGHTS),
        )
        .unwrap();
    assert_eq!(round_trip(&requester, region.remote()), larger.to_vec());

    if is_simulated() {
        let areas = areas(&responder.node);
        region.reregister(None, Some(NewMemory::List(&areas, 0x2000)), None).unwrap();
        assert_eq!(round_trip(&requester, region.remote()), joined(&areas));
    }

    let (before, slice) = (region.query().unwrap(), region.slice(..));
    refused(region.reregister(None, None, Some(Access::empty())), "in-use");
    drop(slice);
    assert!(region.reregister(None, None, Some(Access::REMOTE_WRITE)).is_err());
    assert_eq!(region.query().unwrap(), before);
    region.reregister(None, None, Some(Access::REMOTE_READ)).unwrap();
    requester.fails(Request::write(b"no", region.remote()), Status::RemoteAccess);
}

#[test]
fn a_shared_region_has_its_own_keys_over_the_same_memory() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let first = responder
        .node
        .context
        .protection_domain()
        .unwrap()
        .region(5000, Access::LOCAL_WRITE)
        .unwrap();
    let shared = responder.node.domain.share(&first, Some(0x1000), ALL_RIGHTS).unwrap();
    assert_ne!(shared.remote().key, first.remote().key);
    assert_eq!(round_trip(&requester, shared.remote()), first.area().to_vec());
}

#[test]
fn a_buffer_list_looks_like_one_range() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let areas = areas(&responder.node);
    let region = responder.node.domain.register_list(&areas, 0x10_0000, ALL_RIGHTS).unwrap();
    assert_eq!(round_trip(&requester, region.remote()), joined(&areas));

    responder.post_receive(region.slice(95..105)).unwrap();
    let _ = (requester.run(Request::send(b"0123456789")), responder.node.succeeded());
    assert_eq!(&joined(&areas)[95..105], b"0123456789");
}

#[test]
fn strict_mode_does_not_take_a_region_in_segments_for_unmapped() {
    let rig = Rig::new("--strict");
    let node = rig.node("host1");
    drop(node.domain.register_list(&areas(&node), 0x10_0000, ALL_RIGHTS).unwrap());
    drop(node.domain.region(5000, ALL_RIGHTS).unwrap());
    let explanations = rig.explanations();
    assert!(explanations.is_empty(), "{explanations:#?}");
}

#[test]
fn a_write_arrives_whole_at_any_distance_from_its_source() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let message = pattern(10_000, 1);
    let source = requester.node.domain.region(1 << 16, ALL_RIGHTS).unwrap();
    source.area().part(..message.len()).write(0, &message);
    for lead in [0, 1, 16, 31, 32] {
        let target = responder.node.domain.region(1 << 16, ALL_RIGHTS).unwrap();
        let write = Request::write(source.slice(..message.len()), target.remote().slice(lead..));
        let _ = requester.run(write);
        let arrived = target.area().to_vec();
        assert!(arrived[lead..][..message.len()] == message, "{lead} bytes on");
        assert!(arrived[lead + message.len()..].iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_fast_registration_lasts_until_it_is_invalidated() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let key = responder.node.domain.reserve_key(4).unwrap();
    let mut last = None;
    for remotely in [false, true] {
        assert!(!key.query().unwrap().valid);
        let areas = areas(&responder.node);
        let (register, remote) = key.register(&areas, 0x4000, ALL_RIGHTS).unwrap();
        assert_eq!(responder.run(register).opcode, CompletionOpcode::FastRegister);
        assert_eq!(round_trip(&requester, remote), joined(&areas));

        responder.post_receive(key.slice(0x4000, 4)).unwrap();
        if remotely {
            let _ = requester.run(Request::send_and_invalidate(b"done", remote.key));
            assert_eq!(responder.node.succeeded().invalidated, Some(remote.key));
        } else {
            let _ = (requester.run(Request::send(b"done")), responder.node.succeeded());
            let _ = responder.run(Request::invalidate(remote.key));
        }
        assert_eq!(areas[0].part(..4).to_vec(), b"done");
        assert_ne!(last.replace(remote), Some(remote));
    }
    requester.fails(Request::write(b"late", last.unwrap()), Status::RemoteAccess);
}

#[test]
fn a_pooled_region_works_until_its_pool_is_flushed() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let pool = responder.node.domain.region_pool(2, 4, 2, ALL_RIGHTS).unwrap();
    let areas = areas(&responder.node);
    for _ in 0..5 {
        assert_eq!(
            round_trip(&requester, pool.map(&areas, 0x8000).unwrap().remote()),
            joined(&areas)
        );
    }
    pool.flush().unwrap();
    let (kept, returned) = (pool.map(&areas, 0).unwrap(), pool.map(&areas, 0).unwrap());
    refused(pool.map(&areas, 0), "region-pool-empty");
    let dirty = returned.remote();
    drop(returned);
    round_trip(&requester, dirty);
    pool.flush().unwrap();
    round_trip(&requester, kept.remote());
    requester.fails(Request::write(b"late", dirty), Status::RemoteAccess);
}

#[test]
fn whole_address_space_regions_reach_any_mapped_byte() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let (pages, domain) = (Pages::new(5000), &responder.node.domain);
    // SAFETY: the test uses the keys only on `pages`.
    let regions = unsafe {
        [
            domain.register_address_space(ALL_RIGHTS),
            domain.register_foreign(0, u64::MAX, None, ALL_RIGHTS | Access::ON_DEMAND),
        ]
    };
    for region in regions.map(Result::unwrap) {
        let place = pages.address() as usize..pages.address() as usize + 5000;
        assert_eq!(
            round_trip(&requester, region.remote().slice(place.clone())),
            pages.read(0, 5000)
        );
        responder.post_receive(region.slice(place)).unwrap();
        let _ = (requester.run(Request::send(b"small")), responder.node.succeeded());
        assert_eq!(pages.read(0, 5), b"small");
    }
}

#[test]
fn only_an_on_demand_region_may_cover_what_is_not_mapped() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let (present, absent, domain) = (Pages::new(8192), Pages::new(8192), &responder.node.domain);
    let region = present.register(domain, ALL_RIGHTS | Access::ON_DEMAND);
    region.prefetch(.., true).unwrap();
    assert_eq!(round_trip(&requester, region.remote()), present.read(0, 8192));

    absent.withdraw();
    assert_eq!(
        absent.register_part(domain, 8192, ALL_RIGHTS).unwrap_err().errno(),
        rustix::io::Errno::FAULT
    );
    let region = absent.register(domain, ALL_RIGHTS | Access::ON_DEMAND);
    assert!(region.prefetch(.., false).is_err());
    let cause = requester.fails(Request::write(b"nowhere", region.remote()), Status::RemoteAccess);
    assert!(matches!(cause, Cause::Unmapped { .. }), "{cause}");
}

#[test]
fn freed_memory_comes_back_zeroed_and_large_blocks_cost_nothing_until_touched() {
    let rig = Rig::new("");
    let context = rig.host("host1").open().unwrap();
    for bytes in [1, 100, 4096, 10_000, 5 << 20] {
        let neighbour = context.allocate(bytes).unwrap();
        neighbour.fill(1);
        let area = context.allocate(bytes).unwrap();
        let address = area.address();
        area.fill(0xff);
        drop(area);
        let again = context.allocate(bytes).unwrap();
        assert_eq!(again.address(), address);
        assert!(again.to_vec() == vec![0; bytes] && neighbour.to_vec() == vec![1; bytes]);
    }
    let huge = context.allocate(8 << 30).unwrap();
    huge.write(huge.len() - 2, b"ok");
    assert_eq!(huge.part(huge.len() - 3..).to_vec(), b"\0ok");
    refused(context.allocate(usize::MAX), "out-of-range");
}

use super::*;

fn tap(seed: u64) -> Tap {
    Tap::open(Tap::create_file(seed).unwrap()).unwrap()
}

fn packet(source: u32, destination: u32, index: u64) -> Sighting<'static> {
    Sighting { hosts: [Some(source), Some(destination)], index, bytes: 1000, ..Sighting::default() }
}

fn dropped(tap: &Tap, indices: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut dropped: Vec<_> =
        indices.filter(|&index| tap.judge(&packet(0, 1, index), 1).dropped_by.is_some()).collect();
    dropped.sort_unstable();
    dropped
}

#[test]
fn chance_depends_on_the_seed_and_the_packet_but_not_on_the_order() {
    let taps = [tap(1), tap(1), tap(2)];
    let mut rule = Rule::new(Effect::Drop, HostAim::Any);
    rule.chance = (1 << 32) / 10;
    assert!(taps.iter().all(|tap| tap.add(1, &rule, [])));
    let forwards = dropped(&taps[0], 0..10_000);
    assert!((900..1100).contains(&forwards.len()), "{}", forwards.len());
    assert_eq!(forwards, dropped(&taps[1], (0..10_000).rev()));
    assert_ne!(forwards, dropped(&taps[2], 0..10_000));
}

#[test]
fn a_rule_acts_from_its_nth_match_and_until_it_is_removed() {
    let (tap, mut rule) = (tap(0), Rule::new(Effect::Drop, HostAim::Any));
    (rule.first, rule.times) = (3, 2);
    assert!(!tap.is_active() && tap.add(7, &rule, []) && tap.is_active());
    assert_eq!(dropped(&tap, 1..10), [3, 4]);
    assert_eq!(tap.tally(7), Some(Tally { matches: 9, hits: 2 }));
    tap.remove(7);
    assert!(!tap.is_active());
}

#[test]
fn a_partition_drops_only_what_crosses_it() {
    let tap = tap(0);
    tap.add(1, &Rule::new(Effect::Drop, HostAim::Crossing), [0, 100]);
    let drops =
        |source, destination| tap.judge(&packet(source, destination, 0), 1).dropped_by.is_some();
    assert_eq!(
        [drops(0, 100), drops(1, 2), drops(0, 1), drops(2, 100)],
        [false, false, true, true]
    );
}

#[test]
fn a_cap_spaces_packets_out() {
    let (tap, mut rule) = (tap(0), Rule::new(Effect::Cap, HostAim::Any));
    rule.amount = 1_000_000;
    tap.add(1, &rule, []);
    assert_eq!(
        [0, 1, 2].map(|index| tap.judge(&packet(0, 1, index), 5).delay),
        [1_000_000, 2_000_000, 3_000_000]
    );
}

#[test]
fn captured_frames_come_out_whole_across_the_end_of_the_ring() {
    let tap = tap(0);
    tap.set_capturing(true);
    for round in 0..5000 {
        let frame = vec![round as u8; 4000 + round % 100];
        tap.capture(Feed::Data, &packet(3, 4, 0), &frame);
        let [(captured, bytes)] = &tap.drain()[..] else { panic!("not one frame") };
        assert_eq!((captured.hosts().collect(), bytes), (vec![3, 4], &frame));
    }
    assert_eq!(tap.frames_lost(), 0);
}

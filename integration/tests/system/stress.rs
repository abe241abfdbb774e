//! Short runs of the fault-injection runner. `scripts/stress` makes the long ones.

use softib_stress::{Bug, Kind, Setting, Storm, sweep};

use crate::sdk::rig::Rig;

fn storm(kills: u32, loss: f64) -> Storm {
    Storm { seed: 1, kills, loss, workloads: Kind::all().to_vec(), bug: None }
}

#[test]
fn every_workload_survives_kills_of_every_server() {
    let rig = Rig::new("");
    let tally = storm(20, 0.0).run(&rig.fabric).unwrap();
    assert_eq!(tally.kills.len(), rig.services().len(), "{tally}");
    assert!(tally.rounds.values().all(|&rounds| rounds >= 3), "{tally}");
}

#[test]
fn every_workload_survives_kills_while_packets_are_lost() {
    let rig = Rig::new("--seed 1");
    let tally = storm(10, 0.02).run(&rig.fabric).unwrap();
    assert!(tally.faults.values().any(|&hits| hits > 0), "{tally}");
}

#[test]
fn the_checker_finds_each_planted_bug() {
    let rig = Rig::new("");
    for (bug, words) in [
        (Bug::FlippedBit, "byte 1000 of a message"),
        (Bug::LostWrite, "byte"),
        (Bug::RepeatedAtomic, "counter"),
        (Bug::SwappedMessages, "was due"),
    ] {
        let mut workload =
            Kind::Rc.start(&Setting { bug: Some(bug), ..Setting::calm(&rig.fabric) }).unwrap();
        let mut dice = fastrand::Rng::with_seed(1);
        let violation = (0..100).find_map(|_| workload.round(&mut dice).err());
        let violation = violation.unwrap_or_else(|| panic!("{bug:?} went unnoticed")).to_string();
        assert!(violation.contains(words), "{bug:?}: {violation}");
    }
}

#[test]
fn the_hca_server_may_die_at_each_crash_point_of_a_round() {
    let rig = Rig::new("");
    let mut workload = Kind::Rc.start(&Setting::calm(&rig.fabric)).unwrap();
    assert!(sweep(&rig.fabric, "hca", &mut *workload, 1).unwrap() >= 10);
}

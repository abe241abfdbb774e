//! Each target accepts its seeds, and so reaches the code behind the first checks.

use softib_fuzz::*;

#[track_caller]
fn accepts_its_seeds<T: Target>() {
    let target = T::start();
    for (number, seed) in target.seeds().iter().enumerate() {
        assert!(target.run(seed), "seed {number} was refused");
    }
}

#[test]
fn files() {
    accepts_its_seeds::<Topologies>();
    accepts_its_seeds::<Configurations>();
    accepts_its_seeds::<FaultPlans>();
    accepts_its_seeds::<Profiles>();
}

#[test]
fn packets() {
    accepts_its_seeds::<Packets>();
    accepts_its_seeds::<CmMessages>();
}

#[test]
fn mads() {
    accepts_its_seeds::<Smps>();
    accepts_its_seeds::<Mads>();
}

#[test]
fn ring_entries() {
    accepts_its_seeds::<RingEntries>();
}

#[test]
fn calls() {
    accepts_its_seeds::<HcaCalls>();
    accepts_its_seeds::<MadCalls>();
    accepts_its_seeds::<CmCalls>();
    accepts_its_seeds::<DaplCalls>();
}

use softib_ipc::capability::{
    Capabilities, CapabilityError, Handle, Kind, MAX_DESCENDANTS, Rights, Ticket,
};
use softib_ipc::channel::ClientId;
use softib_ipc::store::{Key, Step, Store};

enum Door {}
enum Window {}

impl Kind for Door {
    const ID: u32 = 1;
    const NAME: &'static str = "door";
}

impl Kind for Window {
    const ID: u32 = 2;
    const NAME: &'static str = "window";
}

const ANN: ClientId = Key::new(0, 1);
const BOB: ClientId = Key::new(1, 1);
const EVE: ClientId = Key::new(2, 1);
const READ: Rights = Rights(1);
const WRITE: Rights = Rights(2);
const OBJECT: Key<u8> = Key::new(5, 1);

/// Runs `test` on a table in which Ann holds one door.
fn with_door(quota: u32, test: impl FnOnce(&Capabilities, &Step, Handle<Door>)) {
    let (store, table) =
        Store::private(1, |layout| Capabilities::new(layout, 10_000, quota)).unwrap();
    let mut journal = store.journal(0);
    let step = journal.step();
    test(&table, &step, table.create(&step, ANN, OBJECT, READ.union(WRITE)).unwrap());
    step.commit();
}

fn is_held<K: Kind>(table: &Capabilities, holder: ClientId, handle: Handle<K>) -> bool {
    table.check(holder, handle, Rights::NONE).is_ok()
}

/// Passes a door on, which makes two descendants: a ticket and a handle.
fn give(
    table: &Capabilities,
    step: &Step,
    (giver, door): (ClientId, Handle<Door>),
    recipient: ClientId,
) -> Handle<Door> {
    table.share(step, recipient, table.offer(step, giver, door, READ).unwrap()).unwrap()
}

#[test]
fn a_foreign_forged_mistyped_or_stale_handle_names_nothing() {
    with_door(9, |table, step, door| {
        assert_eq!(table.check(ANN, door, WRITE).unwrap().key(), OBJECT);
        assert!(!is_held(table, BOB, door));
        assert!(!is_held(table, Key::new(ANN.index(), 3), door));
        assert!(!is_held(table, ANN, Handle::<Door>::from_bits(u64::MAX)));
        assert!(!is_held(table, ANN, Handle::<Window>::from_bits(door.to_bits())));
        assert!(table.revoke(step, ANN, door).unwrap().is_original);
        table.create::<Door, _>(step, ANN, OBJECT, READ).unwrap();
        assert!(!is_held(table, ANN, door));
    });
}

#[test]
fn rights_only_ever_shrink() {
    with_door(9, |table, step, door| {
        let weak = give(table, step, (ANN, door), BOB);
        let refusal = CapabilityError::Rights { kind: "door".into(), held: 1, needed: 2 };
        assert!(!table.check(BOB, weak, READ).unwrap().is_original);
        assert_eq!(table.check(BOB, weak, WRITE), Err(refusal.clone()));
        assert_eq!(table.offer(step, BOB, weak, WRITE), Err(refusal));
    });
}

#[test]
fn a_ticket_needs_its_secret_and_serves_until_it_is_revoked() {
    with_door(9, |table, step, door| {
        let ticket = table.offer(step, ANN, door, READ).unwrap();
        for guess in
            [ticket.to_bits() ^ 1 << 100, (ticket.to_bits() as u64).into(), door.to_bits().into()]
        {
            assert!(table.share(step, EVE, Ticket::<Door>::from_bits(guess)).is_err());
        }
        for holder in [BOB, EVE] {
            assert!(is_held(table, holder, table.share(step, holder, ticket).unwrap()));
        }
        assert_eq!([ANN, BOB, EVE].map(|holder| table.count(holder)), [2, 1, 1]);
        table.revoke_descendants(step, ANN, door).unwrap();
        assert!(table.share(step, EVE, ticket).is_err());
    });
}

#[test]
fn revoking_takes_the_descendants_and_spares_the_siblings() {
    with_door(9, |table, step, door| {
        let [child, sibling] = [(); 2].map(|()| give(table, step, (ANN, door), BOB));
        let grandchild = give(table, step, (BOB, child), EVE);
        table.revoke(step, BOB, child).unwrap();
        assert!(!is_held(table, EVE, grandchild) && is_held(table, BOB, sibling));
        table.revoke_descendants(step, ANN, door).unwrap();
        assert!(is_held(table, ANN, door) && table.len() == 1);
    });
}

#[test]
fn a_dead_holder_loses_its_newest_first_and_its_gifts_with_them() {
    with_door(9, |table, step, door| {
        give(table, step, (ANN, door), BOB);
        table.create::<Window, _>(step, ANN, OBJECT, READ).unwrap();
        let kinds =
            std::iter::from_fn(|| table.release_newest(step, ANN)).map(|released| released.kind);
        assert!(kinds.eq([Window::ID, Door::ID, Door::ID]), "the window, the ticket, the door");
        assert!(table.is_empty() && table.count(BOB) == 0);
    });
}

#[test]
fn a_quota_binds_only_its_holder() {
    with_door(1, |table, step, door| {
        assert_eq!(table.offer(step, ANN, door, READ), Err(CapabilityError::Quota { max: 1 }));
        assert!(table.create::<Door, _>(step, BOB, OBJECT, READ).is_ok());
    });
}

#[test]
fn the_longest_chain_is_revoked_in_one_step() {
    with_door(u32::MAX, |table, step, door| {
        let last =
            (0..MAX_DESCENDANTS / 2).fold(door, |parent, _| give(table, step, (ANN, parent), ANN));
        assert!(matches!(
            table.offer(step, ANN, last, READ),
            Err(CapabilityError::Descendants { .. })
        ));
        step.checkpoint();
        table.revoke(step, ANN, door).unwrap();
        assert!(table.is_empty());
    });
}

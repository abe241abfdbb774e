//! The checks that stand between a client's numbers and an object, in tables of many entries.

use std::hint::black_box;

use criterion::Criterion;
use softib_hca_protocol::queues::{Access, Side};
use softib_hca_server::{MemoryKey, Purpose};
use softib_ipc::capability::{Capabilities, Handle, Kind, Rights};
use softib_ipc::channel::ClientId;
use softib_ipc::store::{Key, Store};

const ENTRIES: u32 = 4096;

enum Thing {}

impl Kind for Thing {
    const ID: u32 = 1;
    const NAME: &'static str = "thing";
}

pub fn capability(criterion: &mut Criterion) {
    const HOLDER: ClientId = Key::new(0, 1);
    let (store, table) =
        Store::private(1, |layout| Capabilities::new(layout, ENTRIES, ENTRIES)).unwrap();
    let mut journal = store.journal(0);
    let step = journal.step();
    let create = |index| table.create(&step, HOLDER, Key::<u8>::new(index, 1), Rights(1)).unwrap();
    let handles: Vec<Handle<Thing>> = (0..ENTRIES).map(create).collect();
    let mut handles = handles.iter().cycle();
    criterion.bench_function("lookup/capability", |bencher| {
        bencher.iter(|| table.check(HOLDER, *handles.next().unwrap(), Rights(1)).unwrap())
    });
}

pub fn key(criterion: &mut Criterion) {
    let (store, table) = Store::private(1, |layout| layout.table(ENTRIES)).unwrap();
    let mut journal = store.journal(0);
    let step = journal.step();
    let (domain, access) = (1, Access::REMOTE_WRITE);
    let region = MemoryKey { domain, length: 1 << 20, access, valid: 1, ..MemoryKey::default() };
    let register = |_| MemoryKey::number(table.insert(&step, &region).unwrap().index(), 0);
    let keys: Vec<u32> = (0..ENTRIES).map(register).collect();
    let mut keys = keys.iter().cycle();
    let purpose = Purpose { side: Side::Remote, domain, queue_pair: Key::NONE, needed: access };
    criterion.bench_function("lookup/key", |bencher| {
        bencher.iter(|| purpose.check(&table, *keys.next().unwrap(), black_box(4096), 64).unwrap())
    });
}

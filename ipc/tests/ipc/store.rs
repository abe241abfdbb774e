use std::os::fd::OwnedFd;
use std::sync::mpsc;

use softib_ipc::field;
use softib_ipc::store::{Key, Links, List, ListHead, Store, StoreError, Table, TableFull, Value};
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Row {
    number: u64,
    links: Links,
}

fn row(number: u64) -> Row {
    Row { number, ..Row::default() }
}

fn open(file: &OwnedFd) -> (Store, (Table<Row>, Value<ListHead>)) {
    Store::open(file, 2, |layout| (layout.table(4), layout.value())).unwrap()
}

fn numbers(table: &Table<Row>) -> Vec<u64> {
    table.iter().map(|(_, row)| row.number).collect()
}

#[test]
fn a_key_names_its_row_and_no_later_one() {
    let (store, (table, _)) = open(&Store::create_file("test").unwrap());
    let mut journal = store.journal(0);
    let step = journal.step();
    let keys = [0, 1, 2, 3].map(|number| table.insert(&step, &row(number)).unwrap());
    assert_eq!(table.insert(&step, &row(4)), Err(TableFull { capacity: 4 }));
    assert_eq!([1, 2].map(|index| table.remove(&step, keys[index])), [Some(row(1)), Some(row(2))]);
    [5, 6].into_iter().for_each(|number| _ = table.insert(&step, &row(number)).unwrap());
    for stale in [keys[1], Key::NONE, Key::new(9, 1), Key::new(u32::MAX, u32::MAX)] {
        assert_eq!(table.get(stale), None);
        assert!(!table.set(&step, stale, &row(9)));
    }
    assert_eq!(numbers(&table), [0, 6, 5, 3]);
}

#[test]
fn recovery_undoes_the_unfinished_step_of_each_journal() {
    let file = Store::create_file("test").unwrap();
    let (store, (table, _)) = open(&file);
    let (mut first, mut second) = (store.journal(0), store.journal(1));
    let step = first.step();
    let keys = [1, 2].map(|number| table.insert(&step, &row(number)).unwrap());
    step.commit();
    let steps = [first.step(), second.step()];
    table.set_field(&steps[0], keys[0], field!(Row, number), &10);
    table.set_field(&steps[0], keys[0], field!(Row, number), &11);
    table.remove(&steps[1], keys[1]);
    std::mem::forget(steps);
    assert_eq!(numbers(&table), [11]);
    assert_eq!(numbers(&open(&file).1.0), [1, 2]);
}

#[test]
fn a_failed_attempt_takes_its_writes_and_actions_with_it() {
    let (store, (table, _)) = open(&Store::create_file("test").unwrap());
    let mut journal = store.journal(0);
    let (step, (sender, done)) = (journal.step(), mpsc::channel());
    for (number, outcome) in [(1, Ok(())), (2, Err(())), (3, Ok(()))] {
        let sender = sender.clone();
        let _ = step.attempt(|| {
            table.insert(&step, &row(number)).unwrap();
            step.after_commit(move || sender.send(number).unwrap());
            outcome
        });
    }
    assert!(done.try_recv().is_err());
    step.commit();
    assert_eq!(numbers(&table), [1, 3]);
    assert!(done.try_iter().eq([1, 3]));
}

#[test]
fn a_list_keeps_its_order_whichever_row_leaves() {
    for leaver in 0..3 {
        let (store, (table, head)) = open(&Store::create_file("test").unwrap());
        let (mut journal, list) = (store.journal(0), List::new(head, &table, field!(Row, links)));
        let step = journal.step();
        let mut keys: Vec<_> =
            (0..3).map(|number| table.insert(&step, &row(number)).unwrap()).collect();
        keys.iter().for_each(|&key| list.push_back(&step, key));
        let left = keys.remove(leaver);
        list.remove(&step, left);
        list.remove(&step, left);
        assert_eq!(list.last(), keys.last().copied());
        assert!(list.keys().eq(keys.iter().copied()));
        for key in list.keys() {
            list.remove(&step, key);
            table.remove(&step, key);
        }
        assert_eq!((list.first(), table.len()), (None, 1));
    }
}

#[test]
fn rows_never_used_cost_no_memory() {
    let file = Store::create_file("test").unwrap();
    let (store, table) = Store::open(&file, 1, |layout| layout.table::<Row>(50_000_000)).unwrap();
    let mut journal = store.journal(0);
    table.insert(&journal.step(), &row(1)).unwrap();
    assert!((1..50_000_000).step_by(10_000).all(|index| table.key_at(index).is_none()));
    let status = rustix::fs::fstat(&file).unwrap();
    assert!(status.st_blocks * 512 < status.st_size / 50);
}

#[test]
fn another_layout_is_refused() {
    let file = Store::create_file("test").unwrap();
    open(&file);
    assert!(matches!(
        Store::open(&file, 2, |layout| layout.table::<Row>(400)),
        Err(StoreError::OtherLayout { .. })
    ));
}

#[test]
fn a_trimmed_array_keeps_only_the_pages_in_use() {
    const COUNT: u32 = 1 << 17;
    let file = Store::create_file("test").unwrap();
    let (store, array) = Store::open(&file, 1, |layout| layout.array::<u64>(COUNT)).unwrap();
    let mut journal = store.journal(0);
    let step = journal.step();
    array.set(&step, 5000, &7);
    let bytes = || rustix::fs::fstat(&file).unwrap().st_blocks as usize * 512;
    let before = bytes();
    for index in (0..COUNT).step_by(64) {
        array.set(&step, index, &1);
        array.set(&step, index, &0);
        array.trim(index, index + 64);
        step.checkpoint();
    }
    assert_eq!(array.get(5000), 7);
    assert!(bytes() <= before + 4 * rustix::param::page_size());
}

#[test]
fn work_that_commits_whenever_its_step_is_long_may_exceed_the_journal() {
    let (store, page) = Store::private(1, |layout| layout.value::<[u8; 4096]>()).unwrap();
    let mut journal = store.journal(0);
    let (step, mut commits) = (journal.step(), 0);
    for _ in 0..17 * 256 {
        page.set(&step, &[1; 4096]);
        if step.is_long() {
            step.checkpoint();
            commits += 1;
        }
    }
    assert_eq!(commits, 17);
}

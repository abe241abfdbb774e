use std::sync::atomic::AtomicU64;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use softib_ipc::memory::{MemoryError, SharedMemory};

#[test]
fn a_file_that_could_shrink_is_not_mapped() {
    let file = memfd_create("test", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap();
    ftruncate(&file, 4096).unwrap();
    assert_eq!(SharedMemory::map(&file).unwrap_err(), MemoryError::NotSealed);
    let (_, sealed) = SharedMemory::create("test", 4096).unwrap();
    assert!(ftruncate(&sealed, 0).is_err());
    assert_eq!(
        SharedMemory::map_at_most(&sealed, 100).unwrap_err(),
        MemoryError::Size { size: 4096, max: 100 }
    );
}

#[test]
fn every_access_is_checked_against_its_range() {
    let (memory, file) = SharedMemory::create("test", 4096).unwrap();
    let range = memory.range(64, 16).unwrap();
    range.write(8, &7u64).unwrap();
    assert_eq!(SharedMemory::map(&file).unwrap().read(72), Ok(7u64));
    assert_eq!(
        range.read::<u64>(9),
        Err(MemoryError::OutOfBounds { offset: 9, length: 8, size: 16 })
    );
    assert!(range.range(usize::MAX, 2).is_err());
    assert!(range.slice::<AtomicU64>(0, usize::MAX / 4).is_err());
    assert_eq!(
        range.view::<AtomicU64>(4).unwrap_err(),
        MemoryError::Misaligned { offset: 4, alignment: 8 }
    );
}

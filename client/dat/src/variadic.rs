//! A C `va_list` of integers and pointers.
#![allow(unsafe_code)]

const WORD: usize = size_of::<u64>();

#[cfg(target_arch = "x86_64")]
#[repr(C)]
pub struct Arguments {
    register_offset: u32,
    _float_offset: u32,
    stack: *const u8,
    registers: *const u8,
}

#[cfg(target_arch = "aarch64")]
#[repr(C)]
pub struct Arguments {
    stack: *const u8,
    registers_end: *const u8,
    _floats_end: *const u8,
    register_offset: i32,
    _float_offset: i32,
}

impl Arguments {
    /// # Safety
    /// The next argument is a `T`, which is an integer or a pointer or wraps one.
    pub unsafe fn next<T>(&mut self) -> T {
        const { assert!(size_of::<T>() <= WORD && cfg!(target_endian = "little")) };
        let place = self.next_register().unwrap_or_else(|| {
            let next = self.stack.wrapping_add(WORD);
            std::mem::replace(&mut self.stack, next)
        });
        // SAFETY: the caller's promise. Each argument has a word to itself.
        unsafe { place.cast::<T>().read() }
    }

    #[cfg(target_arch = "x86_64")]
    fn next_register(&mut self) -> Option<*const u8> {
        let offset = Some(self.register_offset as usize).filter(|&offset| offset < 6 * WORD)?;
        self.register_offset += WORD as u32;
        Some(self.registers.wrapping_add(offset))
    }

    #[cfg(target_arch = "aarch64")]
    fn next_register(&mut self) -> Option<*const u8> {
        let offset = Some(self.register_offset as isize).filter(|&offset| offset < 0)?;
        self.register_offset += WORD as i32;
        Some(self.registers_end.wrapping_offset(offset))
    }
}

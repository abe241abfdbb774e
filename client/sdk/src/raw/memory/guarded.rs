//! A copy that fails, instead of crashing the program, when it meets memory that is gone.
//!
//! The C library unmaps freed memory without telling, and a check before each copy would cost a
//! system call. So the copy is one small routine, and a handler of `SIGSEGV` that finds a thread
//! inside it has it return `false`.
#![allow(unsafe_code)]

pub use implementation::{catch_faults_of_copies, copy};

#[cfg(target_arch = "x86_64")]
mod implementation {
    use std::arch::naked_asm;
    use std::ffi::{c_int, c_void};
    use std::sync::Once;
    use std::{mem, ptr};

    /// The size to which the code of [`copy`] is padded.
    const CODE_BYTES: usize = 224;

    /// Tells whether all was copied. It does not touch the stack, so it can be left at any point.
    ///
    /// # Safety
    /// The ranges do not overlap, and whatever is mapped at `target` may be overwritten. They are
    /// mapped, unless [`catch_faults_of_copies`] has taken effect.
    #[unsafe(naked)]
    pub unsafe extern "C" fn copy(target: *mut u8, source: *const u8, length: usize) -> bool {
        naked_asm!(
            "2: cmp rdx, 16",
            "   jae 6f",
            "   cmp edx, 8",
            "   jb 3f",
            // 8 to 15 bytes, and below 4 to 7: two moves that may overlap.
            "   mov rax, [rsi]",
            "   mov rcx, [rsi + rdx - 8]",
            "   mov [rdi + rdx - 8], rcx",
            "   mov [rdi], rax",
            "   mov al, 1",
            "   ret",
            "3: cmp edx, 4",
            "   jb 4f",
            "   mov eax, [rsi]",
            "   mov ecx, [rsi + rdx - 4]",
            "   mov [rdi + rdx - 4], ecx",
            "   mov [rdi], eax",
            "5: mov al, 1",
            "   ret",
            // Up to 3 bytes, one at a time.
            "4: sub rdx, 1",
            "   jb 5b",
            "   movzx eax, byte ptr [rsi + rdx]",
            "   mov [rdi + rdx], al",
            "   jmp 4b",
            // 16 to 64 bytes: two moves, or four.
            "6: cmp rdx, 64",
            "   ja 8f",
            "   cmp edx, 32",
            "   jbe 7f",
            "   movups xmm0, [rsi + 16]",
            "   movups xmm1, [rsi + rdx - 32]",
            "   movups [rdi + 16], xmm0",
            "   movups [rdi + rdx - 32], xmm1",
            "7: movups xmm0, [rsi]",
            "   movups xmm1, [rsi + rdx - 16]",
            "   movups [rdi], xmm0",
            "   movups [rdi + rdx - 16], xmm1",
            "   mov al, 1",
            "   ret",
            // Up to 256 bytes: the last 32, and then the rest.
            "8: cmp rdx, 256",
            "   ja 9f",
            "   movups xmm0, [rsi + rdx - 32]",
            "   movups xmm1, [rsi + rdx - 16]",
            "   movups [rdi + rdx - 32], xmm0",
            "   movups [rdi + rdx - 16], xmm1",
            "   sub edx, 32",
            "   jmp 6b",
            "9: mov rcx, rdx",
            "   rep movsb",
            "   jmp 5b",
            ".org 2b + {code_bytes}, 0xcc",
            code_bytes = const CODE_BYTES,
        )
    }

    /// Where a thread goes on that has faulted in [`copy`].
    extern "C" fn give_up() -> bool {
        false
    }

    /// Has the library's own short copies fail their requests when registered memory is gone. It
    /// takes `SIGSEGV` for that, unless the program has a handler; every other fault ends the
    /// program as before.
    pub fn catch_faults_of_copies() {
        static ONCE: Once = Once::new();
        // SAFETY: all zeroes are a valid action, and the handler is never unloaded while in use.
        ONCE.call_once(|| unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGSEGV, ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = (handle_fault as *const ()).addr();
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
                libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
            }
        });
    }

    /// A program may save this handler, and put it back with `signal`, which passes no details.
    fn passes_details() -> bool {
        // SAFETY: all zeroes are a valid action, and the call only reads the present one.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGSEGV, ptr::null(), &mut action);
            action.sa_flags & libc::SA_SIGINFO != 0
        }
    }

    extern "C" fn handle_fault(signal: c_int, details: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: under `SA_SIGINFO` the kernel passes the signal's details and the thread's
        // registers. All calls here are safe in a handler.
        unsafe {
            let is_fault = passes_details() && (*details).si_code > 0;
            if is_fault {
                let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
                let place = &mut registers[libc::REG_RIP as usize];
                if (*place as usize).wrapping_sub((copy as *const ()).addr()) < CODE_BYTES {
                    *place = (give_up as *const ()).addr() as i64;
                    return;
                }
            }
            // A fault happens again on return, now with its default effect.
            libc::signal(signal, libc::SIG_DFL);
            if !is_fault {
                libc::raise(signal);
            }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod implementation {
    /// # Safety
    /// The ranges are mapped and do not overlap, and `target` may be overwritten.
    #[inline]
    pub unsafe fn copy(target: *mut u8, source: *const u8, length: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { target.copy_from_nonoverlapping(source, length) };
        true
    }

    /// Does nothing: only on x86-64 can a copy be abandoned.
    pub fn catch_faults_of_copies() {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_length_is_copied_exactly() {
        let source: Vec<u8> = (1..=250).cycle().take(300).collect();
        for length in 0..=source.len() {
            let mut target = [0; 302];
            // SAFETY: both ranges lie in their arrays.
            assert!(unsafe { copy(target[1..].as_mut_ptr(), source.as_ptr(), length) });
            assert_eq!(target[..], [&[0], &source[..length], &vec![0; 301 - length]].concat());
        }
    }
}

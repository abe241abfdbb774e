//! Joining and leaving libdat2's registry.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::sync::Mutex;

use crate::pointers::In;
use crate::table::Table;
use crate::{Code, lock};

/// `DAT_PROVIDER_INFO`.
#[repr(C)]
pub struct Info {
    name: [u8; 256],
    _version: [u32; 2],
    is_thread_safe: u32,
}

/// One line of the registry. It is never freed, since handles point to its table.
pub struct Provider {
    pub table: Table,
    pub name: &'static CStr,
    /// The line's parameter: which of the host's adapters to open.
    pub adapter: Option<String>,
    /// What the line says. libdat2 needs to hear it again, to find the line when an adapter closes.
    pub is_thread_safe: bool,
}

// SAFETY: the table's pointers are to functions and to a name that never change.
unsafe impl Sync for Provider {}

/// The one that was registered last comes last.
static PROVIDERS: Mutex<Vec<&'static Provider>> = Mutex::new(Vec::new());

impl Provider {
    pub fn named(name: &CStr) -> Option<&'static Self> {
        lock(&PROVIDERS).iter().rev().find(|provider| provider.name == name).copied()
    }

    fn take(providers: &mut Vec<&'static Self>, info: &Info) -> Option<&'static Self> {
        let is_same =
            |it: &&Self| it.name == info.name() && it.is_thread_safe == (info.is_thread_safe != 0);
        Some(providers.remove(providers.iter().position(is_same)?))
    }
}

impl Info {
    fn name(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.name).unwrap_or_default()
    }
}

#[unsafe(no_mangle)]
extern "C" fn dat_provider_init(info: In<Info>, parameter: In<c_char>) {
    let Ok(info) = info.get(1) else { return };
    let mut providers = lock(&PROVIDERS);
    let provider = Provider::take(&mut providers, info).unwrap_or_else(|| {
        let name = Box::leak(CString::from(info.name()).into_boxed_c_str());
        let parameter = parameter.text(2).unwrap_or_default().to_string_lossy();
        let adapter = parameter.split_whitespace().next().map(Into::into);
        let is_thread_safe = info.is_thread_safe != 0;
        Box::leak(Box::new(Provider { table: Table::new(name), name, adapter, is_thread_safe }))
    });
    providers.push(provider);
    tell_registry(c"dat_registry_add_provider", provider, info);
}

#[unsafe(no_mangle)]
extern "C" fn dat_provider_fini(info: In<Info>) {
    let Ok(info) = info.get(1) else { return };
    let mut providers = lock(&PROVIDERS);
    if let Some(provider) = Provider::take(&mut providers, info) {
        tell_registry(c"dat_registry_remove_provider", provider, info);
        providers.insert(0, provider);
    }
}

/// The function is looked up, so that building needs no libdat2. If this fails, libdat2 tells the
/// program that the provider was not found.
fn tell_registry(function: &CStr, provider: &Provider, info: &Info) {
    type Function = extern "C" fn(&Table, &Info) -> Code;
    // SAFETY: both of the registry's functions have this type. A null handle, if libdat2 is linked
    // statically, searches the whole program.
    unsafe {
        let library = libc::dlopen(c"libdat2.so.2".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = libc::dlsym(library, function.as_ptr());
        if let Some(function) = std::mem::transmute::<*mut libc::c_void, Option<Function>>(symbol) {
            function(&provider.table, info);
        }
        if !library.is_null() {
            libc::dlclose(library);
        }
    }
}

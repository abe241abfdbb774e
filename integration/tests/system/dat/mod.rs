//! DAT: Debian's test programs, our own C programs, and the SDK.

mod rules;
mod sdk;
mod stock;

use softib_integration::Fabric;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("programs/", $name, ".c")))),*] };
}

/// Compiles one of the C programs, and returns its path.
fn compile(fabric: &Fabric, name: &str) -> String {
    let sources = sources![
        "connections",
        "creation",
        "dispatchers",
        "memory",
        "states",
        "victim",
        "watermarks"
    ];
    let (_, source) = sources.iter().find(|(known, _)| *known == name).expect("a known program");
    fabric.write("common.h", include_str!("programs/common.h"));
    fabric.compile(name, source, "-ldat2 -lrdmacm -pthread")
}

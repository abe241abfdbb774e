//! What kind of adapters a fabric has: profiles, strict mode, and `softib device`.

mod devices;
mod profiles;
mod strict;

use softib_integration::Sandbox;

/// Compiles the program that does one questionable thing, named by its argument.
fn habits(sandbox: &Sandbox) -> String {
    sandbox.compile("habits", include_str!("habits.c"), "-libverbs")
}

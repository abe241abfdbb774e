//! Keeps the library loaded after libdat2 lets go of it: a freed handle still points into it.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}

//! What the command line says when `--device` cannot be had.

use softib_integration::{Sandbox, softib_binary};

#[test]
fn a_default_build_links_no_rdma_library_and_says_how_to_get_the_option() {
    // `scripts/test` keeps the binary that it builds before it turns the feature on.
    let name = if cfg!(feature = "hardware") { "softib-default" } else { "softib" };
    let (binary, sandbox) = (softib_binary().with_file_name(name), Sandbox::as_own_user());
    let binary = binary.to_str().unwrap();
    let libraries = sandbox.program(["ldd", binary]).succeeds().stdout;
    assert!(libraries.contains("libc.so"), "{libraries}");
    assert!(!libraries.contains("libibverbs") && !libraries.contains("librdmacm"), "{libraries}");
    sandbox
        .program([binary])
        .args("run --device mlx5_0 -- true")
        .fails()
        .says("--features hardware");
}

#[test]
fn options_of_the_simulation_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.softib("run --device mlx5_0 --strict -- true").fails().says("cannot be used with");
    let config = sandbox.write("a.toml", "version = 1\n[limits]\nqueue_pairs = 1\n");
    sandbox
        .softib(["run", "--device", "mlx5_0", "--config", &config, "true"])
        .fails()
        .says("sets `limits`");
}

#[cfg(feature = "hardware")]
#[test]
fn a_missing_device_is_named_with_those_that_exist() {
    let inner = softib_integration::run("", "softib run --device nonesuch0 -- true").fails();
    inner.says("no RDMA adapter `nonesuch0`: it has softib0");
}

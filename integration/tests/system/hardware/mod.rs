//! `--device`. The adapter is the one that `$SOFTIB_TEST_DEVICE` names, or else one of an outer,
//! simulated fabric, which the system's libibverbs takes for a real one.

#[cfg(feature = "hardware")]
mod failures;
#[cfg(feature = "hardware")]
mod identifiers;
mod options;
#[cfg(feature = "hardware")]
mod suite;
#[cfg(feature = "hardware")]
mod verbs;

#[cfg(feature = "hardware")]
fn device() -> String {
    softib_integration::device_under_test().unwrap_or(softib_integration::SIMULATED_DEVICE.into())
}

#[cfg(feature = "hardware")]
fn rig() -> crate::sdk::rig::Rig {
    crate::sdk::rig::Rig::of(softib_integration::Fabric::on_device(&device(), ""))
}

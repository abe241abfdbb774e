# shellcheck shell=sh
# Shared by the scripts, which read it from the root of the checkout.

cargo_binaries=${CARGO_HOME:-$HOME/.cargo}/bin
if [ -x "$cargo_binaries/cargo" ]; then PATH=$cargo_binaries:$PATH; else PATH=$PATH:$cargo_binaries; fi

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# need_crate NAME: installs that program into the target directory, unless the machine has it.
need_crate() {
    PATH=$PATH:$target/tools/bin
    command -v "$1" >/dev/null || cargo install --locked --root "$target/tools" "$1"
}

# build debug|release [CARGO ARGUMENTS]: the client libraries, then the binary that embeds them.
build() {
    SOFTIB_CLIENT_LIBRARIES=$target/$1
    export SOFTIB_CLIENT_LIBRARIES
    if [ "$1" = release ]; then profile=release; else profile=dev; fi
    shift
    cargo build --locked --profile "$profile" --workspace --lib
    cargo build --locked --profile "$profile" --workspace "$@"
}

# rdma-sys, which the feature `hardware` needs, cannot read the headers with a newer libclang.
if [ -d /usr/lib/llvm-14/lib ]; then export LIBCLANG_PATH="${LIBCLANG_PATH:-/usr/lib/llvm-14/lib}"; fi

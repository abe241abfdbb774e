//! InfiniBand, and the fabric under it, in user space.

//! Stands in for the kernel's RDMA interface under stock rdma-core.

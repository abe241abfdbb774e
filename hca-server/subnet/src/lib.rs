//! The subnet's nodes, ports, links and forwarding tables.

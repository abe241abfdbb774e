//! Routes, between the clients' numbering of GIDs and the adapter's.

use softib_hca_protocol::QueuePairAttributes;
use softib_hca_protocol::queues::Route;
use softib_runtime::RealAdapter;

/// A client's route as the adapter takes it, or the reverse.
pub fn translate_route(adapter: &RealAdapter, mut route: Route) -> Route {
    if route.is_global() {
        route.source_gid_index = adapter.swap_gid_index(route.port, route.source_gid_index);
    }
    route
}

/// The same for both routes of a queue pair.
pub fn translate_routes(
    adapter: &RealAdapter,
    mut attributes: QueuePairAttributes,
) -> QueuePairAttributes {
    attributes.route = translate_route(adapter, attributes.route);
    attributes.alternate.route = translate_route(adapter, attributes.alternate.route);
    attributes
}

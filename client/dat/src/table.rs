//! `DAT_PROVIDER`.

use std::ffi::{CStr, c_char};

use crate::calls::{
    adapter, any, dispatcher, endpoint, extension, memory, notifier, request, service_point,
    shared_queue, transfer, unsupported,
};

#[repr(C)]
pub struct Table {
    name: *const c_char,
    extension: *const (),
    functions: [*const (); 79],
}

macro_rules! functions {
    ($($function:path,)*) => { [$($function as *const ()),*] };
}

impl Table {
    pub fn new(name: &'static CStr) -> Self {
        let functions = functions![
            adapter::open,
            adapter::query,
            adapter::close,
            any::set_context,
            any::get_context,
            any::get_kind,
            notifier::create,
            notifier::modify_agent,
            notifier::query,
            notifier::free,
            notifier::wait,
            request::query,
            request::accept,
            request::reject,
            request::hand_off,
            dispatcher::create,
            dispatcher::query,
            dispatcher::set_notifier,
            dispatcher::enable,
            dispatcher::disable,
            dispatcher::wait,
            dispatcher::resize,
            dispatcher::post,
            dispatcher::dequeue,
            dispatcher::free,
            endpoint::create,
            endpoint::query,
            endpoint::modify,
            endpoint::connect,
            endpoint::connect_like,
            endpoint::disconnect,
            transfer::send,
            transfer::receive,
            transfer::read,
            transfer::write,
            endpoint::get_status,
            endpoint::free,
            memory::create_local,
            memory::query_local,
            memory::free_local,
            memory::create_remote,
            memory::query_remote,
            memory::bind,
            memory::free_remote,
            service_point::create_public,
            service_point::query_public,
            service_point::free_public,
            service_point::create_reserved,
            service_point::query_reserved,
            service_point::free_reserved,
            adapter::create_zone,
            adapter::query_zone,
            adapter::free_zone,
            service_point::create_any,
            endpoint::reset,
            dispatcher::set_unwaitable,
            dispatcher::clear_unwaitable,
            memory::synchronise,
            memory::synchronise,
            endpoint::create_with_shared_queue,
            endpoint::query_receives,
            endpoint::set_watermarks,
            shared_queue::create,
            shared_queue::free,
            shared_queue::receive,
            shared_queue::query,
            shared_queue::resize,
            shared_queue::set_low_watermark,
            unsupported::common_service_point,
            unsupported::common_service_point,
            unsupported::common_service_point,
            unsupported::common_service_point,
            unsupported::endpoint_region,
            unsupported::send_with_invalidate,
            unsupported::read_to_remote_region,
            unsupported::notifier_descriptor,
            unsupported::notifier_descriptor,
            adapter::is_related,
            extension::dispatch,
        ];
        Self { name: name.as_ptr(), extension: std::ptr::null(), functions }
    }
}

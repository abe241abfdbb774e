//! Which side of its class an unsolicited MAD is meant for.

use softib_mad_protocol::Role;
use softib_wire::mad::smp::ManagerInfo;
use softib_wire::mad::{Attribute, Class, Header, Method};

/// The role that takes a MAD which is no response. A class without sides gives [`Role::BOTH`],
/// which an agent of either role takes.
pub fn role_for(header: &Header) -> Role {
    let is_for_manager = match header.class {
        class if class.is_subnet_management() => {
            header.method == Method::TRAP || header.attribute == ManagerInfo::ID
        }
        // The administrator is the agent, and those who query it or subscribe are managers.
        Class::SUBNET_ADMINISTRATION => header.method == Method::REPORT,
        Class::PERFORMANCE => false,
        Class::BASEBOARD | Class::DEVICE_MANAGEMENT => header.method == Method::TRAP,
        _ => return Role::BOTH,
    };
    if is_for_manager { Role::MANAGER } else { Role::AGENT }
}

/// Whether every port must answer the class, so that it is busy while its agent starts.
pub fn is_mandatory(class: Class) -> bool {
    matches!(class, Class::PERFORMANCE | Class::BASEBOARD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_divides_its_methods_between_agent_and_manager() {
        for (class, method, attribute, role) in [
            (Class::SUBNET_DIRECTED_ROUTE, Method::SET, 0x15, Role::AGENT),
            (Class::SUBNET_DIRECTED_ROUTE, Method::GET, ManagerInfo::ID, Role::MANAGER),
            (Class::SUBNET_LID_ROUTED, Method::TRAP, 2, Role::MANAGER),
            (Class::SUBNET_ADMINISTRATION, Method::GET_TABLE, 0x11, Role::AGENT),
            (Class::SUBNET_ADMINISTRATION, Method::REPORT, 2, Role::MANAGER),
            (Class::PERFORMANCE, Method::GET, 0x12, Role::AGENT),
            (Class::BASEBOARD, Method::SEND, 0x20, Role::AGENT),
            (Class::DEVICE_MANAGEMENT, Method::TRAP, 2, Role::MANAGER),
            (Class::COMMUNICATION, Method::SEND, 0x10, Role::BOTH),
            (Class(0x32), Method::GET, 0, Role::BOTH),
        ] {
            assert_eq!(
                role_for(&Header::new(class, method, attribute, 0)),
                role,
                "{class} {method}"
            );
        }
    }
}

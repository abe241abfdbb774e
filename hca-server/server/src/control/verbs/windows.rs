//! Memory windows. Work requests bind them.

use softib_hca_protocol::{
    CreateWindow, Features, ObjectKind, QueryWindow, Refusal, WindowAttributes, WindowHandle,
    WindowKind,
};

use crate::control::ledger::Uses;
use crate::control::objects::Held;
use crate::control::turn::Turn;
use crate::state::{KeyKind, MemoryKey};

impl Turn<'_> {
    pub fn create_window(&mut self, call: &CreateWindow) -> Result<WindowAttributes, Refusal> {
        let (feature, kind) = match call.kind {
            WindowKind::Type1 => (Features::WINDOWS, KeyKind::WINDOW_1),
            WindowKind::Type2 => (Features::WINDOWS_TYPE_2B, KeyKind::WINDOW_2),
        };
        self.require(feature)?;
        let uses = Uses::domain(self.owned(call.domain)?.key);
        Ok(self.window_attributes(&self.make_key(ObjectKind::Window, kind, uses)?))
    }

    pub fn query_window(&mut self, call: &QueryWindow) -> Result<WindowAttributes, Refusal> {
        Ok(self.window_attributes(&self.owned(call.window)?))
    }

    fn window_attributes(&self, held: &Held) -> WindowAttributes {
        let key = held.row();
        let row = self.key_row(key);
        WindowAttributes {
            handle: WindowHandle(held.handle.to_bits()),
            domain: self.domain_of(&held.record),
            kind: if row.kind == KeyKind::WINDOW_1 { WindowKind::Type1 } else { WindowKind::Type2 },
            remote_key: MemoryKey::number(key.index(), row.remote_tag),
            bound: row.valid != 0,
        }
    }
}

//! `dat_cno_*`.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use softib_sdk::dat::{Kind, Notifier, Refusal, Result};

use super::dispatcher::{EMPTY, code_unless_found};
use super::{check_query, timeout};
use crate::handles::{Handle, Open};
use crate::pointers::Out;
use crate::{Code, code, lock, refuse};

pub struct NotifierEntry {
    pub notifier: Notifier,
    /// The agent, and the flag that dismisses the thread which is to call it.
    agent: Mutex<Option<(Agent, Arc<AtomicBool>)>>,
}

/// `DAT_OS_WAIT_PROXY_AGENT`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Agent {
    data: usize,
    function: Option<extern "C" fn(usize, Handle)>,
}

/// `DAT_CNO_PARAM`.
#[repr(C)]
pub struct Parameters {
    adapter: Handle,
    has_agent: u32,
    agent: Agent,
}

impl NotifierEntry {
    /// An agent is called once, from a thread of its own, and is then no longer installed.
    fn install(self: &Arc<Self>, open: &Arc<Open>, agent: Agent) -> Result<()> {
        let mut installed = lock(&self.agent);
        installed.take().inspect(|(_, dismissed)| self.notifier.cancel(dismissed));
        let Some(function) = agent.function else { return Ok(()) };
        let (entry, open, dismissed) = (self.clone(), open.clone(), Arc::<AtomicBool>::default());
        let flag = dismissed.clone();
        let watch = move || {
            let Ok(Some(dispatcher)) = entry.notifier.wait_unless(&flag, None) else { return };
            let own = lock(&entry.agent).take_if(|(_, installed)| Arc::ptr_eq(installed, &flag));
            own.inspect(|_| function(agent.data, open.handle_of(dispatcher)));
        };
        let no_thread = |error: std::io::Error| Refusal::Exhausted {
            kind: Kind::NOTIFIER,
            reason: error.to_string(),
        };
        std::thread::Builder::new()
            .name("dat-agent".into())
            .spawn(watch)
            .map_err(no_thread)
            .map_err(refuse)?;
        *installed = Some((agent, dismissed));
        Ok(())
    }
}

fn get(handle: Handle) -> Result<(Arc<Open>, Arc<NotifierEntry>)> {
    handle.get(Kind::NOTIFIER)
}

pub extern "C" fn create(adapter: Handle, agent: Agent, created: Out<Handle>) -> Code {
    code(|| {
        let (open, created) = (adapter.adapter()?, created.required(3)?);
        let entry =
            Arc::new(NotifierEntry { notifier: open.adapter.notifier()?, agent: Mutex::default() });
        entry.install(&open, agent)?;
        created.set(open.insert(entry.notifier.id(), entry));
        Ok(())
    })
}

pub extern "C" fn modify_agent(notifier: Handle, agent: Agent) -> Code {
    code(|| get(notifier).and_then(|(open, entry)| entry.install(&open, agent)))
}

pub extern "C" fn query(notifier: Handle, mask: u32, parameters: Out<Parameters>) -> Code {
    code(|| {
        let (open, entry) = get(notifier)?;
        let agent = lock(&entry.agent).as_ref().map(|(agent, _)| *agent);
        let found = Parameters {
            adapter: open.handle(),
            has_agent: agent.is_some().into(),
            agent: agent.unwrap_or_default(),
        };
        check_query(mask, 0x7, parameters).map(|place| place.set(found))
    })
}

pub extern "C" fn wait(notifier: Handle, microseconds: u32, dispatcher: Out<Handle>) -> Code {
    code_unless_found(EMPTY, || {
        let ((open, entry), dispatcher) = (get(notifier)?, dispatcher.required(3)?);
        let triggered = entry.notifier.wait(timeout(microseconds))?;
        dispatcher.set(open.handle_of(triggered));
        Ok(triggered.map(drop))
    })
}

pub extern "C" fn free(notifier: Handle) -> Code {
    code(|| {
        let (open, entry) = get(notifier)?;
        entry.notifier.free().map(|()| open.remove(entry.notifier.id()))
    })
}

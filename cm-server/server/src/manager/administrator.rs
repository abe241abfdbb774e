//! Questions to the subnet administrator. None is stored: a new process asks them all again.

use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use softib_cm_protocol::{Path, Process};
use softib_ipc::Trace;
use softib_ipc::memory::clock;
use softib_runtime::SubnetManager;
use softib_subnet::{PortId, PortState};
use softib_wire::mad::{Header, Mad, Status};
use softib_wire::{Lid, PKey, sa};

use super::routes::Ends;
use super::{Manager, Outgoing, Resource, Way};
use crate::tables::GroupKey;

/// The built-in manager is replaced when it dies or stalls, and no client should notice that.
const BUILT_IN_PATIENCE: Duration = Duration::from_secs(60);

pub enum Question {
    Path(Ends),
    Join(GroupKey),
    Leave(GroupKey),
}

/// Why there is no record.
pub struct Failure {
    pub errno: Errno,
    pub cause: String,
}

pub struct Questions {
    /// By the low half of their transaction IDs, with the way there and who is charged.
    open: FxHashMap<u32, (Question, Way, Process)>,
    last: u32,
}

impl Questions {
    pub fn new() -> Self {
        // Answers to an earlier process's questions must not pass for answers to new ones.
        Self { open: FxHashMap::default(), last: (clock::now() / 1000) as u32 }
    }
}

impl Manager<'_> {
    /// Sends `mad` from `port`. Its answer, or its failure, may be dealt with before this returns.
    pub(super) fn ask(
        &mut self,
        process: Process,
        port: PortId,
        question: Question,
        mut mad: Mad,
        patience: Duration,
    ) {
        let way = match self.way_to_administrator(port) {
            Ok(way) => way,
            Err(cause) => {
                return self.settle(question, Err(Failure { errno: Errno::NETDOWN, cause }));
            }
        };
        let is_certain = self.settings.subnet_manager == SubnetManager::Builtin
            && self.loss_along(way).is_none();
        let patience = if is_certain { patience.max(BUILT_IN_PATIENCE) } else { patience };
        self.questions.last = self.questions.last.wrapping_add(1);
        mad.update(|header: &mut Header| header.transaction = self.questions.last.into());
        self.questions.open.insert(self.questions.last, (question, way, process));
        self.usage.add(process, Resource::Question);
        self.outbox.push_back(Outgoing {
            way,
            mad,
            patience: Some(patience),
            trace: Trace::current(),
        });
    }

    fn way_to_administrator(&self, id: PortId) -> Result<Way, String> {
        let port = self.subnet.port(id).ok_or("the port is gone")?;
        let settings = port.settings();
        if port.state() != PortState::Active || settings.sm_lid == Lid(0) {
            return Err(format!(
                "{port} is {}; no subnet manager has made it active",
                port.state()
            ));
        }
        let path = Path {
            local_lid: settings.lid,
            remote_lid: settings.sm_lid,
            service_level: settings.sm_service_level,
            pkey: PKey::DEFAULT,
            ..Path::default()
        };
        Ok(Way { port: id, path })
    }

    /// `mad` is the answer if `is_answered`, and else the question.
    pub fn handle_answer(&mut self, mad: &Mad, is_answered: bool) {
        let Header { transaction, status, .. } = mad.header();
        let Some((question, way, process)) = self.questions.open.remove(&(transaction as u32))
        else {
            return;
        };
        self.usage.remove(process, Resource::Question);
        let failure = |errno, cause: String| {
            let cause = format!("the subnet administrator at LID {} {cause}", way.path.remote_lid);
            Err(Failure { errno, cause })
        };
        let answer = match status {
            _ if !is_answered => {
                let loss = self.loss_along(way).map(|loss| format!(": {loss}"));
                failure(Errno::TIMEDOUT, format!("does not answer{}", loss.unwrap_or_default()))
            }
            Status::SUCCESS => Ok(mad),
            sa::status::NO_RECORDS => failure(Errno::INVAL, "knows of none".into()),
            _ => failure(Errno::INVAL, format!("refuses with the status {status}")),
        };
        self.settle(question, answer);
    }

    fn settle(&mut self, question: Question, answer: Result<&Mad, Failure>) {
        match question {
            Question::Path(ends) => self.path_answered(ends, answer.map(Mad::get)),
            Question::Join(group) => self.join_answered(group, answer.map(Mad::get)),
            Question::Leave(group) => self.leave_answered(group),
        }
    }
}

//! One end of a workload of verbs.

use anyhow::{Context as _, Result, ensure};
use softib_sdk::{
    Access, Completion, CompletionChannel, CompletionQueue, Context, Endpoint, PathOptions,
    ProtectionDomain, QueuePair, QueuePairBuilder, QueuePairKind,
};

use crate::{PATIENCE, Setting};

pub const ALL_RIGHTS: Access = Access::LOCAL_WRITE.union(Access::REMOTE);

/// It sleeps on its completion channel, so a lost announcement shows as a hang.
pub struct Side {
    pub context: Context,
    pub domain: ProtectionDomain,
    pub completions: CompletionQueue,
    channel: CompletionChannel,
}

impl Side {
    pub fn both(setting: &Setting) -> Result<[Self; 2]> {
        let open = |host| -> Result<Self> {
            let context = setting.fabric.host(host)?.open()?;
            let channel = context.completion_channel()?;
            let completions = context.completion_queue_builder(256).channel(&channel).build()?;
            Ok(Self { domain: context.protection_domain()?, context, completions, channel })
        };
        Ok([open("host1")?, open("host2")?])
    }

    pub fn builder(&self, kind: QueuePairKind) -> QueuePairBuilder {
        self.domain.queue_pair(kind, &self.completions)
    }

    pub fn next(&self) -> Result<Completion> {
        loop {
            let armed = || {
                self.completions.arm(false);
                self.completions.poll()
            };
            if let Some(completion) = self.completions.poll().or_else(armed) {
                return Ok(completion);
            }
            self.channel.wait(PATIENCE).context("a completion is missing")?;
        }
    }

    /// Checks that no completion has come twice.
    pub fn check_quiet(&self) -> Result<()> {
        ensure!(
            self.completions.raw().take(1, |_, _| ()) == 0,
            "a completion came that was not due"
        );
        ensure!(self.completions.strays() == 0, "a completion came twice");
        Ok(())
    }

    /// The next completion, which must be the success of request `id`.
    pub fn expect(&self, id: u64) -> Result<Completion> {
        let completion = self.next()?.ok()?;
        ensure!(completion.id == id, "request {} completed where {id} was due", completion.id);
        Ok(completion)
    }
}

/// A lost packet costs 17 ms.
pub fn path() -> PathOptions {
    PathOptions { timeout: 12, min_rnr_timer: 1, ..PathOptions::default() }
}

/// Each end's first sequence number is near the wrap.
pub fn near_wrap(endpoint: Endpoint) -> Endpoint {
    Endpoint { psn: endpoint.psn.minus(100), ..endpoint }
}

pub fn connect(one: &QueuePair, other: &QueuePair) -> Result<()> {
    let (here, there) = (near_wrap(one.endpoint()?), near_wrap(other.endpoint()?));
    one.connect_with(&here, &there, &path())?;
    Ok(other.connect_with(&there, &here, &path())?)
}

//! Starting the server, for the first time or in the place of one that died.

use std::error::Error;
use std::os::fd::{AsFd, OwnedFd};

use softib_hca_protocol::Features;
use softib_hca_protocol::queues::{Abilities, Board};
use softib_ipc::broker::{Link, Vault};
use softib_ipc::channel::{ClientId, Endpoint, Roster};
use softib_ipc::event::EventSender;
use softib_ipc::memory::{self, SharedMemory};
use softib_ipc::store::{Journal, Step, Store};
use softib_runtime::{Logbook, Settings};
use softib_subnet::{Subnet, Watch, Watcher};

use super::ledger::{Deposit, Ledger, Phase, number_of};
use super::model::Model;
use super::turn::{Change, Turn};
use super::{Caches, Chore, Fabric, NOTICES, PORT_CHANGES, Server};
use crate::engine::{self, Engines, Parts, Process};
use crate::state::State;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

impl Server {
    /// Takes up whatever the store holds. The journal is the one to [`run`](Self::run) with.
    pub fn start(
        link: Link,
        subnet: Subnet,
        settings: Settings,
        logbook: Logbook,
        tap: softib_tap::Tap,
    ) -> Result<(Self, Journal)> {
        let (store, (roster, state, ledger)) =
            Store::open(link.store_file(), 1 + engine::JOURNALS, |layout| {
                (Roster::new(layout), State::new(layout), Ledger::new(layout, &subnet))
            })?;
        let vault = link.vault().clone();
        let board = board(&vault)?;
        let model = Model::new(&settings);
        let engines = Engines::start(Parts {
            state: state.clone(),
            store: &store,
            board: &SharedMemory::map(&board)?,
            subnet: subnet.clone(),
            logbook: logbook.clone(),
            strict: settings.strict,
            tap: tap.clone(),
            binding: settings.binding.clone(),
            abilities: Abilities {
                message_bytes: model.limits.message_bytes,
                atomics: model.features.contains(Features::ATOMICS),
            },
        })?;
        let watch = Watch::start(&subnet, Watcher::HcaServer)?;
        let mut endpoint = Endpoint::new(link, roster)?;
        endpoint.watch(engines.notices_descriptor(), NOTICES)?;
        endpoint.watch(&watch, PORT_CHANGES)?;

        let fabric = Fabric { state, ledger, subnet, settings, model, logbook, tap, vault, board };
        let mut server = Self { fabric, caches: Caches::default(), endpoint, engines, watch };
        let mut journal = store.journal(0);
        server.take_up(&journal.step())?;
        Ok((server, journal))
    }

    fn take_up(&mut self, step: &Step<'_>) -> Result<()> {
        if self.fabric.ledger.has_served.get() == 0 {
            self.take_turn(step, ClientId::NONE, |turn, _| {
                turn.meet_adapters();
                turn.ledger.has_served.set(turn.step, &1);
            });
            return Ok(());
        }
        let clients: Vec<_> = self.endpoint.clients().map(|(client, _)| client).collect();
        self.take_turn(step, ClientId::NONE, |turn, _| {
            clients.into_iter().try_for_each(|client| turn.recover_client(client))?;
            turn.recover_objects()
        })?;
        self.engines.resume_after_restart();
        self.fabric.subnet.recover();
        self.caches.chores.push_back(Chore::FailOrphans(0));
        Ok(())
    }
}

fn board(vault: &Vault) -> Result<OwnedFd> {
    if let Some([board]) = vault.claim_array(Deposit::Board.key(0)) {
        return Ok(board);
    }
    let board = memory::create_file("softib-board", size_of::<Board>())?;
    vault.deposit(Deposit::Board.key(0), &[board.as_fd()])?;
    Ok(board)
}

impl Turn<'_> {
    fn recover_client(&mut self, id: ClientId) -> Result<()> {
        let (client, vault) = (self.ledger.clients.get(id.index()), &self.fabric.vault);
        if client.is_subscribed != 0 {
            let key = Deposit::Events.key(id.to_bits());
            let events = EventSender::recover(vault, key, self.ledger.event_tail(id))?;
            self.caches.subscribers.insert(id, events);
        }
        if !client.context.is_none() {
            let memory = vault.claim_array(Deposit::Memory.key(id.to_bits())).map(|[file]| file);
            let process = match client.phase {
                Phase::OPEN => Process::new(client.process, memory),
                _ => Process::new(0, None),
            };
            self.world.attach_context(client.context, process);
        }
        if !client.closer.is_none() {
            self.caches.chores.push_back(Chore::Close(id));
        }
        Ok(())
    }

    fn recover_objects(&mut self) -> Result<()> {
        let vault = &self.fabric.vault;
        let claim = |deposit: Deposit, key| {
            let file = vault.claim_array(deposit.key(key)).map(|[file]| file);
            file.ok_or_else(|| format!("the supervisor has lost the descriptor of a {deposit:?}"))
        };
        for (key, segment) in self.ledger.segments.iter() {
            let memory = SharedMemory::map(claim(Deposit::Segment, key.to_bits())?)?;
            self.world.attach_segment(number_of(key), segment.context, memory);
        }
        for key in self.ledger.channels.keys() {
            self.world.attach_channel(number_of(key), claim(Deposit::Channel, key.to_bits())?);
        }
        for key in self.ledger.xrc_domains.keys() {
            vault.claim(Deposit::XrcFile.key(key.to_bits()));
        }
        for (_, attachment) in self.state.attachments.iter() {
            let node = self.queue_pair_row(attachment.queue_pair).node;
            self.changes.push(Change::Membership { attachment, node, attached: true });
        }
        Ok(())
    }
}

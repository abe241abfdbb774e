//! Work requests that change keys. They run alone, so that no copy is under way through a key
//! that they take away.

use softib_hca_protocol::queues::{Access, Cause, KeyProblem, SendHeader, SendOpcode, Side};
use softib_ipc::store::Key;

use crate::engine::batch::Batch;
use crate::engine::queues::Request;
use crate::state::{Backing, KeyKind, MemoryKey, Purpose, QueuePair, find_key};

fn refuse(key: u32) -> impl Fn(KeyProblem) -> Cause {
    move |problem| Cause::Key { side: Side::Local, key, problem }
}

fn require(condition: bool, problem: KeyProblem) -> Result<(), KeyProblem> {
    condition.then_some(()).ok_or(problem)
}

impl Batch<'_> {
    pub(super) fn rebind(&self, request: &Request) -> Result<(), Cause> {
        let (header, row) = (&request.header, &self.pair.row);
        let key = header.immediate;
        match request.opcode {
            SendOpcode::BindWindow => self.bind(header),
            SendOpcode::FastRegister => self.fast_register(header).map_err(refuse(key)),
            _ => match self.invalidate(key, Side::Remote, row.domain, self.pair.key) {
                Err(KeyProblem::IsLocalKey { .. }) => {
                    self.invalidate(key, Side::Local, row.domain, self.pair.key)
                }
                outcome => outcome,
            }
            .map_err(refuse(key)),
        }
    }

    pub(super) fn invalidate(
        &self,
        key: u32,
        side: Side,
        domain: u64,
        through: Key<QueuePair>,
    ) -> Result<(), KeyProblem> {
        let (state, (found, row)) =
            (&self.world.state, find_key(&self.world.state.keys, key, side, domain)?);
        require(
            matches!(row.kind, KeyKind::FAST_REGION | KeyKind::WINDOW_2),
            KeyProblem::WrongKind,
        )?;
        require(row.windows == 0, KeyProblem::HasWindows { windows: row.windows })?;
        if row.kind == KeyKind::WINDOW_2 {
            require(row.valid == 0 || row.queue_pair == through, KeyProblem::OtherQueuePair)?;
            state.unbind_window(self.step, found);
        } else {
            state.keys.set(self.step, found, &MemoryKey { valid: 0, ..row });
        }
        Ok(())
    }

    fn bind(&self, header: &SendHeader) -> Result<(), Cause> {
        let (world, domain, (length, access)) =
            (self.world, self.pair.row.domain, header.described());
        let (window, mut row) =
            find_key(&world.state.keys, header.remote_key, Side::Remote, domain)
                .map_err(refuse(header.remote_key))?;
        let is_zero_based = access.contains(Access::ZERO_BASED);
        let fits = if row.kind == KeyKind::WINDOW_2 {
            length > 0
        } else {
            row.kind == KeyKind::WINDOW_1 && !is_zero_based
        };
        require(fits, KeyProblem::WrongKind)
            .and(require(row.kind == KeyKind::WINDOW_1 || row.valid == 0, KeyProblem::StillValid))
            .map_err(refuse(header.remote_key))?;
        let needed = Access::WINDOW_BIND
            | if access.lets_peers_write() { Access::LOCAL_WRITE } else { Access::empty() };
        let purpose = Purpose { side: Side::Local, domain, queue_pair: self.pair.key, needed };
        let grant = (length > 0)
            .then(|| purpose.check(&world.state.keys, header.handle, header.remote_address, length))
            .transpose()
            .map_err(refuse(header.handle))?;
        world.state.unbind_window(self.step, window);
        (row.valid, row.region, row.queue_pair) = (0, Key::NONE, Key::NONE);
        (row.local_tag, row.remote_tag) = (header.immediate as u8, header.immediate as u8);
        if let (Some(grant), Some(region)) =
            (grant, world.state.keys.key_at(MemoryKey::split(header.handle).0))
        {
            world.state.keys.update(self.step, region, |region| region.windows += 1);
            (row.valid, row.region, row.backing, row.length) = (1, region, grant.backing(), length);
            (row.iova, row.access) =
                (if is_zero_based { 0 } else { header.remote_address }, access & Access::REMOTE);
            row.queue_pair = if row.kind == KeyKind::WINDOW_2 { self.pair.key } else { Key::NONE };
        }
        world.state.keys.set(self.step, window, &row);
        Ok(())
    }

    fn fast_register(&self, header: &SendHeader) -> Result<(), KeyProblem> {
        let (keys, (index, tag)) = (&self.world.state.keys, MemoryKey::split(header.immediate));
        let key = keys.key_at(index).ok_or(KeyProblem::Unknown)?;
        let (row, (length, access), (placement, entries)) =
            (keys.rows().get(index), header.described(), header.list());
        require(row.domain == self.pair.row.domain, KeyProblem::OtherDomain)?;
        require(row.kind == KeyKind::FAST_REGION, KeyProblem::WrongKind)?;
        require(row.valid == 0, KeyProblem::StillValid)?;
        require((1..=row.backing.max_entries).contains(&entries), KeyProblem::BadList)?;
        let denied = KeyProblem::Denied { needed: Access::LOCAL_WRITE, granted: access };
        require(!access.lets_peers_write() || access.contains(Access::LOCAL_WRITE), denied)?;
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { header.remote_address };
        let backing = Backing { placement, address: 0, entries, ..row.backing };
        keys.set(
            self.step,
            key,
            &MemoryKey {
                iova,
                length,
                access,
                backing,
                valid: 1,
                local_tag: tag,
                remote_tag: tag,
                ..row
            },
        );
        Ok(())
    }
}

//! Posting work requests.

use std::ptr::null_mut;

use arrayvec::ArrayVec;
use rdma_sys::*;
use rustix::io::Errno;
use softib_hca_protocol::WindowKind;
use softib_hca_protocol::queues::{MAX_PIECES, Piece, SendFlags, SendHeader, SendOpcode};
use softib_ipc::memory::SharedMemory;

use super::{Address, Blank, Failure, QueuePair, Region, Result, SharedQueue, Window, check};

type List = ArrayVec<ibv_sge, MAX_PIECES>;

const INVALID: Failure = Failure { call: "ibv_post_send", errno: Errno::INVAL };

/// A client's request, with the objects that it names by number.
pub struct SendRequest<'a> {
    /// Comes back in its completion.
    pub tag: u64,
    pub header: &'a SendHeader,
    pub opcode: SendOpcode,
    pub data: Data<'a>,
    pub target: Target<'a>,
}

pub enum Data<'a> {
    Pieces(&'a [Piece]),
    /// The library copies these bytes during the call.
    Inline {
        memory: &'a SharedMemory,
        offset: usize,
        length: u32,
    },
}

pub enum Target<'a> {
    /// The header says all.
    Connection,
    Datagram(&'a Address),
    Window(&'a Window, &'a Region),
}

/// Some adapters take a length of zero for 2 GiB, so such pieces are left out.
fn list(pieces: &[Piece]) -> List {
    let convert =
        |piece: &Piece| ibv_sge { addr: piece.address, length: piece.length, lkey: piece.key };
    pieces.iter().take(MAX_PIECES).filter(|piece| piece.length != 0).map(convert).collect()
}

fn receive_request(tag: u64, list: &mut List) -> ibv_recv_wr {
    ibv_recv_wr {
        wr_id: tag,
        next: null_mut(),
        sg_list: list.as_mut_ptr(),
        num_sge: list.len() as _,
    }
}

impl SendRequest<'_> {
    fn list(&self) -> Result<(List, SendFlags)> {
        let flags =
            self.header.flags & (SendFlags::FENCE | SendFlags::SOLICITED) | SendFlags::SIGNALLED;
        Ok(match self.data {
            _ if self.opcode.is_local() => (List::new(), flags),
            Data::Pieces(pieces) => (list(pieces), flags),
            Data::Inline { memory, offset, length } => {
                let start = memory.pointer(offset, length as usize).map_err(|_| INVALID)?;
                let piece =
                    Piece { address: start.as_ptr().expose_provenance() as u64, length, key: 0 };
                (list(&[piece]), flags | SendFlags::INLINE)
            }
        })
    }

    /// Fills in what depends on the opcode and on the transport.
    fn aim(&self, request: &mut ibv_send_wr) -> Result<()> {
        use SendOpcode::*;
        let header = self.header;
        let (remote_addr, rkey) = (header.remote_address, header.remote_key);
        request.imm_data_invalidated_rkey_union.imm_data = match self.opcode {
            SendWithImmediate | WriteWithImmediate => header.immediate.to_be(),
            SendWithInvalidate | LocalInvalidate => header.immediate,
            // Soft-RoCE's library refuses a bind that has anything here.
            _ => 0,
        };
        match (&self.target, self.opcode) {
            (Target::Datagram(address), Send | SendWithImmediate) => {
                let (remote_qpn, remote_qkey) = (header.destination.0, header.queue_key.0);
                request.wr.ud = ud_t { ah: address.raw.get(), remote_qpn, remote_qkey };
            }
            (
                Target::Connection,
                Send | SendWithImmediate | SendWithInvalidate | LocalInvalidate,
            ) => {}
            (Target::Connection, Write | WriteWithImmediate | Read) => {
                request.wr.rdma = rdma_t { remote_addr, rkey };
            }
            (Target::Connection, CompareAndSwap | FetchAndAdd) => {
                let (compare_add, swap) = (header.compare_or_add, header.swap);
                request.wr.atomic = atomic_t { remote_addr, compare_add, swap, rkey };
            }
            (Target::Window(window, region), BindWindow) => {
                let bind_info = self.binding(region)?;
                request.bind_mw_tso_union.bind_mw =
                    bind_mw_t { mw: window.raw.get(), rkey: header.immediate, bind_info };
            }
            _ => return Err(INVALID),
        }
        Ok(())
    }

    fn binding(&self, region: &Region) -> Result<ibv_mw_bind_info> {
        let ((length, access), addr) = (self.header.described(), self.header.remote_address);
        Ok(ibv_mw_bind_info {
            mr: region.raw().ok_or(INVALID)?,
            addr,
            length,
            mw_access_flags: access.bits(),
        })
    }
}

impl QueuePair {
    /// It takes `self` exclusively because a bind writes to its window's structure.
    pub fn post_send(&mut self, send: &SendRequest<'_>) -> Result<()> {
        let (mut list, flags) = send.list()?;
        let mut request = ibv_send_wr {
            wr_id: send.tag,
            sg_list: list.as_mut_ptr(),
            num_sge: list.len() as _,
            opcode: send.opcode as _,
            send_flags: flags.bits().into(),
            ..ibv_send_wr::blank()
        };
        send.aim(&mut request)?;
        // SAFETY: the request names live objects, and a datagram queue pair gets only requests with
        // an address handle. The library reads no piece but an inline one, which is mapped.
        unsafe {
            let is_datagram = (*self.raw.get()).qp_type == ibv_qp_type::IBV_QPT_UD;
            if is_datagram != matches!(send.target, Target::Datagram(_)) {
                return Err(INVALID);
            }
            if let Target::Window(window, region) = send.target {
                // The library's idea of the key is stale after a bind that failed or was posted.
                let (old_key, new_key) = (send.header.remote_key, send.header.immediate);
                (*window.raw.get()).rkey = old_key;
                // `ibv_bind_mw` chooses the next key itself, which is the client's unless it skipped one.
                if window.kind == WindowKind::Type1
                    && ibv_inc_rkey(old_key.min(u32::MAX - 1)) == new_key
                {
                    let (wr_id, send_flags) = (request.wr_id, request.send_flags);
                    let mut bind =
                        ibv_mw_bind { wr_id, send_flags, bind_info: send.binding(region)? };
                    return check(
                        "ibv_bind_mw",
                        ibv_bind_mw(self.raw.get(), window.raw.get(), &mut bind),
                    );
                }
            }
            check("ibv_post_send", ibv_post_send(self.raw.get(), &mut request, &mut null_mut()))
        }
    }

    pub fn post_receive(&self, tag: u64, pieces: &[Piece]) -> Result<()> {
        let list = &mut list(pieces);
        // SAFETY: the queue pair is alive, and the library only copies the request.
        check("ibv_post_recv", unsafe {
            ibv_post_recv(self.raw.get(), &mut receive_request(tag, list), &mut null_mut())
        })
    }
}

impl SharedQueue {
    pub fn post_receive(&self, tag: u64, pieces: &[Piece]) -> Result<()> {
        let list = &mut list(pieces);
        // SAFETY: the queue is alive, and the library only copies the request.
        check("ibv_post_srq_recv", unsafe {
            ibv_post_srq_recv(self.raw.get(), &mut receive_request(tag, list), &mut null_mut())
        })
    }
}

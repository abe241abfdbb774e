//! The framing of a command: what is written, and where the response goes.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::kernel::{DestroyQueuePair, ExtendedHeader, Header};
use crate::user_memory::UserAddress;
use crate::{Errno, Result};

const EXTENDED: u32 = 1 << 31;

pub struct Command<'a> {
    pub number: u32,
    pub is_extended: bool,
    body: &'a [u8],
    response: UserAddress,
    /// For the core's response and the provider's together.
    room: usize,
    /// An extended command says where the core's response ends.
    pub core_room: Option<usize>,
}

impl<'a> Command<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (Header { command, in_words, out_words }, body) = split(bytes)?;
        let (number, out_words) = (command & !EXTENDED, usize::from(out_words));
        if command & EXTENDED == 0 {
            if usize::from(in_words) * 4 != bytes.len() {
                return Err(Errno::INVAL);
            }
            let response = if out_words == 0 { UserAddress::default() } else { split(body)?.0 };
            return Ok(Self {
                number,
                is_extended: false,
                body,
                response,
                room: out_words * 4,
                core_room: None,
            });
        }
        let (ExtendedHeader { response, provider_out_words, .. }, body) = split(body)?;
        let room = (out_words + usize::from(provider_out_words)) * 8;
        Ok(Self { number, is_extended: true, body, response, room, core_room: Some(out_words * 8) })
    }

    pub fn body<T: FromBytes>(&self) -> Result<T> {
        Ok(split(self.body)?.0)
    }

    /// The command's structure, and the provider's behind it.
    pub fn body_and_provider_data<T: FromBytes, P: FromBytes>(&self) -> Result<(T, P)> {
        let (body, rest) = split(self.body)?;
        Ok((body, split(rest)?.0))
    }

    /// The handle in a command that queries or destroys a queue.
    pub fn queue_handle(&self) -> Result<u32> {
        Ok(self.body::<DestroyQueuePair>()?.qp_handle)
    }

    pub fn respond(&self, core: impl IntoBytes + Immutable) -> Result<()> {
        self.respond_with_provider_data(core, ())
    }

    pub fn respond_with_provider_data(
        &self,
        core: impl IntoBytes + Immutable,
        provider: impl IntoBytes + Immutable,
    ) -> Result<()> {
        let (core, provider) = (core.as_bytes(), provider.as_bytes());
        let core_room = self.core_room.unwrap_or(core.len());
        if core_room + provider.len() > self.room {
            return Err(Errno::NOSPC);
        }
        self.response.write(&core[..core.len().min(core_room)])?;
        self.response.offset(core_room).write(provider)
    }
}

fn split<T: FromBytes>(bytes: &[u8]) -> Result<(T, &[u8])> {
    T::read_from_prefix(bytes).map_err(|_| Errno::INVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(in_words: u16, out_words: u16, response: *mut u32) -> Vec<u8> {
        [
            Header { command: 3, in_words, out_words }.as_bytes(),
            UserAddress::of(response).as_bytes(),
        ]
        .concat()
    }

    #[test]
    fn the_provider_data_follows_the_response() {
        let mut response = [0; 3];
        let bytes = plain(4, 2, response.as_mut_ptr());
        Command::parse(&bytes).unwrap().respond_with_provider_data(7u32, 8u32).unwrap();
        assert_eq!(response, [7, 8, 0]);
    }

    #[test]
    fn wrong_lengths_are_refused() {
        let mut response = 0;
        let bytes = plain(4, 1, &mut response);
        assert_eq!(Command::parse(&bytes).unwrap().respond(7u64), Err(Errno::NOSPC));
        assert_eq!(Command::parse(&bytes).unwrap().body::<[u64; 2]>(), Err(Errno::INVAL));
        assert_eq!(Command::parse(&plain(5, 1, &mut response)).err(), Some(Errno::INVAL));
        assert_eq!(Command::parse(&bytes[..7]).err(), Some(Errno::INVAL));
    }
}

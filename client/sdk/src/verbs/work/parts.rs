//! The local memory of a work request.

use arrayvec::ArrayVec;
use softib_hca_protocol::queues::{self, MAX_PIECES, Piece};

use crate::{Buffer, Context, PostError, Slice};

/// One element of a scatter or gather list.
#[derive(Debug)]
pub enum Part {
    Buffer(Buffer),
    Slice(Slice),
}

/// A scatter or gather list: made from a [`Buffer`], a [`Slice`], an array of either, an iterator,
/// or `()`. One of a single part allocates nothing.
#[derive(Debug, Default)]
pub struct Parts {
    first: Option<Part>,
    rest: Vec<Part>,
}

/// What a send or a write transmits: [`Parts`], or a `&[u8]` that is copied into the request.
#[derive(Debug)]
pub enum Data<'a> {
    Parts(Parts),
    Inline(&'a [u8]),
}

impl Part {
    #[inline]
    fn piece_in(&self, context: &Context) -> Result<Piece, PostError> {
        let (holder, piece) = match self {
            Self::Buffer(buffer) => (buffer.context(), buffer.piece()),
            Self::Slice(slice) => (&slice.context, slice.piece()),
        };
        if holder.raw().is(context.raw()) { Ok(piece) } else { Err(PostError::OtherContext) }
    }
}

impl Parts {
    pub fn iter(&self) -> impl Iterator<Item = &Part> {
        self.first.iter().chain(&self.rest)
    }

    /// The parts that are buffers.
    pub fn into_buffers(self) -> impl Iterator<Item = Buffer> {
        self.first.into_iter().chain(self.rest).filter_map(|part| match part {
            Part::Buffer(buffer) => Some(buffer),
            Part::Slice(_) => None,
        })
    }

    /// Calls `post` with the list as the adapter takes it.
    #[inline]
    pub(super) fn with_pieces(
        &self,
        context: &Context,
        post: impl FnOnce(&[Piece]) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        if let (Some(part), []) = (&self.first, &self.rest[..]) {
            return post(&[part.piece_in(context)?]);
        }
        let mut pieces = ArrayVec::<Piece, MAX_PIECES>::new();
        for part in self.iter() {
            let too_many = || queues::PostError::TooManyPieces {
                asked: self.iter().count(),
                allowed: MAX_PIECES,
            };
            pieces.try_push(part.piece_in(context)?).map_err(|_| too_many())?;
        }
        post(&pieces)
    }
}

impl From<Buffer> for Part {
    fn from(buffer: Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

impl From<Slice> for Part {
    fn from(slice: Slice) -> Self {
        Self::Slice(slice)
    }
}

impl<P: Into<Part>> From<P> for Parts {
    #[inline]
    fn from(part: P) -> Self {
        Self { first: Some(part.into()), rest: Vec::new() }
    }
}

impl From<()> for Parts {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl<P: Into<Part>, const N: usize> From<[P; N]> for Parts {
    fn from(parts: [P; N]) -> Self {
        parts.into_iter().collect()
    }
}

impl<P: Into<Part>> FromIterator<P> for Parts {
    fn from_iter<I: IntoIterator<Item = P>>(parts: I) -> Self {
        let mut parts = parts.into_iter().map(Into::into);
        Self { first: parts.next(), rest: parts.collect() }
    }
}

impl<P: Into<Parts>> From<P> for Data<'_> {
    #[inline]
    fn from(parts: P) -> Self {
        Self::Parts(parts.into())
    }
}

impl<'a> From<&'a [u8]> for Data<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Inline(bytes)
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Data<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::Inline(bytes)
    }
}

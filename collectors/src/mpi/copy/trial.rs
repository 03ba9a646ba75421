//! Sends and receives of our own, posted in a copy to see what the library makes of them.

use super::library::{Answer, Handle, Library, OUT, SECOND, STATUS, mpi};

/// Above every eager limit that we have met, and short enough to be copied at little cost.
const LONG_BYTES: i32 = 160 << 10;

/// Libraries lay out each of these in a way of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Receive,
    PersistentReceive,
    LongSend,
    ShortSend,
    /// A send of which nothing but its kind is to be read.
    AnySend,
}

impl Kind {
    pub fn is_send(self) -> bool {
        matches!(self, Self::LongSend | Self::ShortSend | Self::AnySend)
    }
}

/// An operation as a program would post it. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Trial {
    pub kind: Kind,
    pub comm: Handle,
    pub peer: Option<i32>,
    pub tag: Option<i32>,
}

impl Trial {
    /// `style` varies all that does not belong to the envelope: the buffer, its size and its type.
    pub fn post(self, library: &mut Library, style: i32) -> Answer<Handle> {
        let (any, constants) = (library.wildcards(), library.constants);
        let (function, bytes) = match self.kind {
            Kind::Receive => ("Irecv", 8),
            Kind::PersistentReceive => ("Recv_init", 8),
            Kind::LongSend => ("Isend", LONG_BYTES),
            Kind::ShortSend | Kind::AnySend => ("Issend", 8),
        };
        let (count, datatype) = match style {
            0 => (bytes, constants.byte),
            _ if self.kind.is_send() => (bytes / 4 + 1 + style % 3, constants.int),
            2 => {
                mpi!(library, "Type_vector", 2, 1, 3, constants.int, OUT)?;
                mpi!(library, "Type_commit", OUT)?;
                (3, library.handle(OUT)?)
            }
            _ => (0x1_2345 >> (8 * (style % 2)), constants.int),
        };
        let buffer = library.buffer + 64 * style as u64;
        let (peer, tag) = (
            self.peer.unwrap_or(any.any_source),
            self.tag.unwrap_or(any.any_tag),
        );
        mpi!(
            library, function, buffer, count, datatype, peer, tag, self.comm, OUT
        )?;
        if self.kind == Kind::PersistentReceive {
            mpi!(library, "Start", OUT)?;
        }
        library.handle(OUT)
    }
}

/// Whether a request is complete. It is then freed, or made inactive, and [`OUT`] holds its handle.
pub fn test(library: &mut Library, request: Handle) -> Answer<bool> {
    library.put(OUT, request)?;
    mpi!(library, "Test", OUT, SECOND, STATUS)?;
    Ok(library.int(SECOND)? != 0)
}

/// Ends a receive that has no match, and tells its kind. Nothing else can be cancelled on the spot.
pub fn cancel(library: &mut Library, request: Handle) -> Answer<Option<Kind>> {
    library.put(OUT, request)?;
    mpi!(library, "Cancel", OUT)?;
    if !(test(library, request)? || test(library, request)?) {
        return Ok(None);
    }
    let kind = match library.handle(OUT)? == request {
        true => Kind::PersistentReceive,
        false => Kind::Receive,
    };
    mpi!(library, "Test_cancelled", STATUS, SECOND)?;
    Ok((library.int(SECOND)? != 0).then_some(kind))
}

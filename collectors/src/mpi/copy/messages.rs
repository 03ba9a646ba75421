//! The messages that lie unreceived in a copy. Taking them out of it is the way to list them.

use snapshot::{Envelope, Message, Tag};

use super::communicators::Comm;
use super::library::{Answer, Library, OUT, SECOND, STATUS, mpi};
use crate::sandbox::Stop;

const MOST_MESSAGES: usize = 10_000;

/// A probe that finds nothing may still have taken in a message for the next one.
const MISSES: u32 = 2;

pub fn unreceived(library: &mut Library, comms: &[Comm]) -> Answer<Vec<Message>> {
    let (any, byte) = (library.wildcards(), library.constants.byte);
    let mut messages = Vec::new();
    for comm in comms {
        let mut misses = 0;
        while misses < MISSES {
            mpi!(
                library,
                "Improbe",
                any.any_source,
                any.any_tag,
                comm.handle,
                OUT,
                SECOND,
                STATUS
            )?;
            if library.int(OUT)? == 0 {
                misses += 1;
                continue;
            } else if messages.len() == MOST_MESSAGES {
                return Err(Stop::Spent);
            }
            let (source, tag) = library.status()?;
            mpi!(library, "Get_count", STATUS, byte, OUT)?;
            let envelope = Envelope {
                comm: Some(comm.id),
                peer: comm.peer(source),
                tag: Tag::Value(tag),
                bytes: library.int(OUT)?.try_into().ok(),
            };
            // Nothing tells whether its data has come, so a send that is pending counts as its own.
            let (internal, eager) = (false, false);
            messages.push(Message {
                envelope,
                internal,
                eager,
            });
            misses = 0;
        }
    }
    Ok(messages)
}

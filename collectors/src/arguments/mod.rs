//! Recovers the arguments of an MPI call from machine code and the stack, whatever the library.

mod algorithms;
mod chain;
mod program;

pub(crate) use chain::Chain;

use snapshot::calls::{self, Parameter};

use crate::memory::{Address, Memory};
use crate::mpi::Arguments;
use chain::Link;

/// No binding puts more frames than this between the program and the C function.
const MOST_BINDING_FRAMES: usize = 5;

/// The arguments of `call`, which the innermost `depth` frames belong to.
pub(crate) fn recover(
    chain: &Chain<'_>,
    memory: &dyn Memory,
    call: &str,
    depth: usize,
) -> Option<Arguments> {
    let parameters = Some(calls::of(call).parameters).filter(|it| !it.is_empty())?;
    let (link, has_large_counts) = c_function(chain, call, depth)?;
    let mut found = Arguments::default();
    let mut request_count = None;
    for (index, &parameter) in parameters.iter().enumerate() {
        let word = (parameter != Parameter::Other).then(|| chain.argument(link, index));
        let Some(word) = word.flatten() else {
            continue;
        };
        let (int, handle) = (Some(word.int()), Some(word.handle()));
        let pointer = word.whole().map(Address);
        let pointee = || memory.u64(pointer?).ok();
        let count = match has_large_counts {
            true => word.whole(),
            false => word.int().try_into().ok(),
        };
        let Arguments { send, receive, .. } = &mut found;
        match parameter {
            Parameter::Other => {}
            Parameter::Comm => found.comm = handle,
            Parameter::CommPointer => found.comm = pointee(),
            Parameter::PeerComm => found.peer_comm = handle,
            Parameter::Members => found.group = handle,
            Parameter::Window => found.window = handle,
            Parameter::WindowPointer => found.window = pointee(),
            Parameter::File => found.file = word.whole(),
            Parameter::FilePointer => found.file = pointee(),
            Parameter::Root => found.root = int,
            Parameter::SendCount => send.count = count,
            Parameter::SendType => send.datatype = handle,
            Parameter::Dest => send.peer = int,
            Parameter::SendTag => send.tag = int,
            Parameter::RecvCount => receive.count = count,
            Parameter::RecvType => receive.datatype = handle,
            Parameter::Source => receive.peer = int,
            Parameter::RecvTag => receive.tag = int,
            Parameter::SharedCount => (send.count, receive.count) = (count, count),
            Parameter::SharedType => (send.datatype, receive.datatype) = (handle, handle),
            Parameter::Request => found.requests = pointer.zip(Some(1)),
            Parameter::RequestCount => request_count = word.int().try_into().ok(),
            Parameter::Requests => found.requests = pointer.zip(request_count),
        }
    }
    let inner_root = || algorithms::root(chain, memory, (call, depth), found.comm?);
    found.root = found.root.or_else(inner_root);
    Some(found)
}

/// The C function under any binding, and whether it is the large-count one. A profiling tool's
/// `MPI_` function may hand other arguments to the library's, so the innermost of a run counts.
fn c_function(chain: &Chain<'_>, call: &str, depth: usize) -> Option<(Link, bool)> {
    let in_frame = |frame| {
        let entries = chain.links(frame).filter_map(|(link, symbol)| {
            let suffix = symbol.trim_start_matches('P').strip_prefix(call)?;
            matches!(suffix, "" | "_c").then_some((link, suffix == "_c"))
        });
        entries.last()
    };
    let frames = (0..depth).rev().take(MOST_BINDING_FRAMES).map(in_frame);
    let run = frames.skip_while(Option::is_none).map_while(|entry| entry);
    run.last()
}

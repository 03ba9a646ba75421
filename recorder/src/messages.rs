//! What the arguments of a send or a receive mean.
//!
//! To work that out takes three lookups, and programs repeat their arguments. So the result is kept,
//! for any call that has the same.

use std::rc::Rc;

use ledger::{Direction, Envelope, Operation, Peer, SendMode};

use crate::abi::Handle;
use crate::call::Call;
use crate::context::Context;
use crate::work::{Kind, Work};

const PLACES: usize = 1 << 9;

/// Where a call has the arguments of one message.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The datatype is next.
    pub count: usize,
    /// The tag is next.
    pub peer: usize,
    pub comm: usize,
    /// `None` for a receive.
    pub mode: Option<SendMode>,
}

#[derive(Clone, Copy)]
struct Key {
    comm: Handle,
    datatype: Handle,
    peer_and_tag: u64,
    count_and_mode: u64,
}

pub struct Messages(Box<[Option<(Key, Rc<Work>)>; PLACES]>);

impl Messages {
    pub fn new() -> Self {
        // It is not built on the program's stack, which may be small.
        let places = Box::from_iter(std::iter::repeat_n(None, PLACES));
        Self(places.try_into().unwrap_or_else(|_| unreachable!()))
    }

    /// Drops those with a communicator or a datatype whose handle MPI may now reuse.
    pub fn forget(&mut self, handle: Handle) {
        for place in self.0.iter_mut() {
            place.take_if(|(key, _)| key.comm == handle || key.datatype == handle);
        }
    }
}

impl Key {
    #[inline(always)]
    fn of(call: &Call<'_>, layout: Layout) -> Self {
        let half = |index| u64::from(call.arguments.int(index) as u32);
        let mode = layout.mode.map_or(0, |it| it as u64 + 1);
        Self {
            comm: call.handle(layout.comm),
            datatype: call.handle(layout.count + 1),
            peer_and_tag: half(layout.peer) << 32 | half(layout.peer + 1),
            count_and_mode: (call.signed_count(layout.count) as u64) << 3 | mode,
        }
    }

    #[inline(always)]
    fn position(self) -> usize {
        let handles = self.comm.0.wrapping_add(self.datatype.0);
        let sum = (handles ^ self.count_and_mode << 16).wrapping_add(self.peer_and_tag);
        (sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PLACES.ilog2())) as usize
    }

    /// Word by word, since a comparison in memory would wait for the stores.
    #[inline(always)]
    fn is(self, other: &Self) -> bool {
        self.peer_and_tag == other.peer_and_tag
            && self.count_and_mode == other.count_and_mode
            && self.comm == other.comm
            && self.datatype == other.datatype
    }
}

impl Layout {
    /// `None` for `MPI_PROC_NULL`, an unlisted communicator, and arguments that MPI will refuse.
    #[inline(always)]
    pub fn work(self, call: &Call<'_>) -> Option<Rc<Work>> {
        let key = Key::of(call, self);
        if let Some((known, work)) = &call.state.messages.borrow().0[key.position()]
            && key.is(known)
        {
            return Some(Rc::clone(work));
        }
        call.rarely(move |call| self.learn(call))
    }

    fn learn(self, call: &Call<'_>) -> Option<Rc<Work>> {
        let context = call.communicator(self.comm)?;
        // MPI is not asked about the datatype of a call that has no message.
        let mut envelope = envelope(call, &context, self.peer)?;
        envelope.bytes = call.bytes(self.count);
        let work = match (self.mode, envelope.peer, envelope.tag) {
            (Some(mode), Peer::Rank(peer), Some(tag)) => Work {
                operation: (Operation::Send(envelope, mode).pack())
                    .with_strict(call.state.strict && mode == SendMode::Standard),
                kind: Kind::Send(
                    context.counter(Direction::Sent, peer, tag),
                    tag,
                    envelope.bytes,
                ),
                context: Some(context),
            },
            (Some(_), ..) => return None,
            (None, ..) => receive(context, envelope),
        };
        if envelope.bytes.is_none() {
            return Some(Rc::new(work));
        }
        let (key, mut messages) = (Key::of(call, self), call.state.messages.borrow_mut());
        let place = &mut messages.0[key.position()];
        let kept = match place.take() {
            Some((_, mut old)) if Rc::strong_count(&old) == 1 => {
                *Rc::get_mut(&mut old)? = work;
                old
            }
            _ => Rc::new(work),
        };
        Some(Rc::clone(&place.insert((key, kept)).1))
    }
}

/// Without its size. The peer is at `index`, with the tag next.
#[inline(always)]
pub fn envelope(call: &Call<'_>, context: &Context, index: usize) -> Option<Envelope> {
    Some(Envelope {
        context: context.id,
        peer: match call.arguments.int(index) {
            rank if rank == call.abi.any_source => Peer::Any,
            rank => Peer::Rank(context.peer(rank)?),
        },
        tag: match call.arguments.int(index + 1) {
            tag if tag == call.abi.any_tag => None,
            tag => Some(tag.try_into().ok()?),
        },
        bytes: None,
        step_of: None,
    })
}

#[inline(always)]
pub fn receive(context: Rc<Context>, envelope: Envelope) -> Work {
    Work {
        operation: Operation::Receive(envelope).pack(),
        kind: match (envelope.peer, envelope.tag) {
            (Peer::Rank(peer), Some(tag)) => {
                Kind::Receive(context.counter(Direction::Received, peer, tag), tag)
            }
            _ => Kind::Wildcard,
        },
        context: Some(context),
    }
}

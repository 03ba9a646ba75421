//! What the arguments of a send or a receive mean.
//!
//! To work that out takes three lookups, and programs repeat their arguments. So the result is kept,
//! for any call that has the same.

use std::ffi::c_int;
use std::rc::Rc;

use ledger::{Direction, Envelope, Operation, Peer, SendMode};

use crate::abi::Handle;
use crate::call::Call;
use crate::context::Context;
use crate::work::{Kind, Work};

const PLACES: usize = 1 << 9;
/// A receive has them all set.
const MODE_BITS: u32 = 3;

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

type Place = Option<(Key, Rc<Work>)>;

pub struct Messages(Box<[Place; PLACES]>);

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
        let mode = layout.mode.map_or((1 << MODE_BITS) - 1, |it| it as u64);
        Self {
            comm: call.handle(layout.comm),
            datatype: call.handle(layout.count + 1),
            peer_and_tag: half(layout.peer) << 32 | half(layout.peer + 1),
            count_and_mode: (call.signed_count(layout.count) as u64) << MODE_BITS | mode,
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

    #[inline(always)]
    fn learn(self, call: &Call<'_>) -> Option<Rc<Work>> {
        use SendMode::*;
        let context = call
            .state
            .communicators
            .borrow()
            .get(self.comm.0)
            .cloned()?;
        let (rank, tag) = (
            (self.peer_and_tag >> 32) as c_int,
            self.peer_and_tag as c_int,
        );
        // MPI is not asked about the datatype of a call that has no message.
        let mut envelope = envelope(call, &context, rank, tag)?;
        envelope.bytes = call.size(self.count_and_mode as i64 >> MODE_BITS, self.datatype);
        let mode = [Standard, Synchronous, Buffered, Ready]
            .get(self.count_and_mode as usize % (1 << MODE_BITS));
        let work = match (mode, envelope.peer, envelope.tag) {
            (Some(&mode), Peer::Rank(peer), Some(tag)) => {
                let counter = context.counter(Direction::Sent, peer, tag);
                let strict = call.state.strict && mode == Standard;
                Work {
                    operation: Operation::Send(envelope, mode).pack().with_strict(strict),
                    kind: Kind::Send(counter, tag, envelope.bytes),
                    context: Some(context),
                }
            }
            (Some(_), ..) => return None,
            (None, ..) => receive(context, envelope),
        };
        // No call would tell us when that datatype is gone.
        if envelope.bytes.is_none() {
            return Some(Rc::new(work));
        }
        let mut messages = call.state.messages.borrow_mut();
        let place = &mut messages.0[self.position()];
        if let Some((key, old)) = place
            && let Some(unused) = Rc::get_mut(old)
        {
            (*key, *unused) = (self, work);
            return Some(Rc::clone(old));
        }
        Some(Rc::clone(&place.insert((self, Rc::new(work))).1))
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
        call.rarely(move |call| key.learn(call))
    }
}

/// Without its size.
#[inline(always)]
pub fn envelope(call: &Call<'_>, context: &Context, rank: c_int, tag: c_int) -> Option<Envelope> {
    Some(Envelope {
        context: context.id,
        peer: match context.peer(rank) {
            Some(peer) => Peer::Rank(peer),
            None => (rank == call.abi.any_source).then_some(Peer::Any)?,
        },
        tag: match tag.try_into() {
            Ok(tag) => Some(tag),
            Err(_) => (tag == call.abi.any_tag).then_some(None)?,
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

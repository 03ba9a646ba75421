//! What a message or a request does when it starts, and what is left to count when it ends.

use std::rc::Rc;

use ledger::{Counter, Operation, Packed, Site, Text};

use crate::call::Call;
use crate::context::{Context, Signature};
use crate::entry::Function;
use crate::pointer::Pointer;

pub struct Work {
    pub operation: Packed,
    pub kind: Kind,
    /// It stays in the ledger for as long as a request names it.
    pub context: Option<Rc<Context>>,
}

/// A tag of its own is quicker to test than one that hides in a field.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Kind {
    /// With its tag and its size.
    Send(Counter, u32, Option<u64>),
    Receive(Counter, u32),
    /// A receive of which only the status tells the sender or the tag.
    Wildcard,
    /// With the function that made the request.
    Collective(&'static Function, Signature),
    /// Its peer is `MPI_PROC_NULL`, so it is complete from the start.
    Nothing,
    /// From a window, perhaps as a poll.
    SmallRead,
    Other,
}

impl Work {
    /// Of a kind that has no context.
    pub fn opaque(kind: Kind) -> Rc<Self> {
        Rc::new(Self {
            operation: Packed::OTHER,
            kind,
            context: None,
        })
    }

    /// The next collective on a context, which is counted only if it `is_entered`.
    pub fn collective(
        call: &Call<'_>,
        context: Rc<Context>,
        function: &'static Function,
        signature: Signature,
        is_entered: bool,
    ) -> Rc<Self> {
        let enter = || {
            let collective = context.enter_collective(function, signature, call.site);
            Operation::Collective(Text::new(function.name), collective).pack()
        };
        Rc::new(Self {
            operation: if is_entered { enter() } else { Packed::OTHER },
            kind: Kind::Collective(function, signature),
            context: Some(context),
        })
    }

    #[inline(always)]
    pub fn has_wildcard(&self) -> bool {
        matches!(self.kind, Kind::Wildcard)
    }

    #[inline(always)]
    pub fn receives(&self) -> bool {
        matches!(self.kind, Kind::Receive(..) | Kind::Wildcard)
    }

    /// Comes before MPI's own start, so that no peer sees what the ledger lacks.
    #[inline(always)]
    pub fn count_sent(&self, site: Option<Site>) {
        if let Kind::Send(counter, tag, bytes) = self.kind {
            counter.add(tag, bytes, site);
        }
    }

    /// Comes when it is complete.
    #[inline(always)]
    pub fn count_received(&self, call: &Call<'_>, status: Option<Pointer>, site: Option<Site>) {
        if let Kind::Receive(counter, tag) = self.kind {
            counter.add(tag, None, site);
        } else if self.has_wildcard() {
            match self.context.as_ref().zip(status) {
                Some((it, status)) => it.count_status(call.abi, status, site, call.function.name),
                None => call.give_up(),
            }
        }
    }
}

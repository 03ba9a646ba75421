//! The short way through the calls that programs make millions of times.
//!
//! A blocking Send or Recv that repeats an earlier one's communicator, datatype, peer and lane
//! looks nothing up, and writes one event and one tally. Routes take no lock, so they are not used
//! where threads may call MPI at once.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use ledger::{Direction, Envelope, Operation, Peer, SendMode, lane_of};

use crate::abi::{Handle, Status};
use crate::arch::{Arguments, invoke};
use crate::call::{Call, Local, SUCCESS};
use crate::context::{Context, Counter};
use crate::entry::Function;
use crate::pointer::out;
use crate::sites::Pace;
use crate::state::{self, State};

const ROUTE_BITS: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    comm: Handle,
    datatype: Handle,
    /// The peer's rank, the tag's lane and the direction.
    way: u64,
}

impl Key {
    #[inline(always)]
    fn of(state: &State, arguments: Arguments, direction: Direction) -> Self {
        let lane = match u32::try_from(arguments.int(4)) {
            Ok(tag) => lane_of(tag),
            // No route serves an invalid tag in place of the wildcard.
            Err(_) => arguments.int(4) as u32,
        };
        Self {
            comm: state.abi.handle(arguments.word(5)),
            datatype: state.abi.handle(arguments.word(2)),
            way: (arguments.word(3) << 33 | u64::from(lane) << 1) + direction as u64,
        }
    }

    #[inline(always)]
    fn position(self) -> usize {
        let sum = self.comm.0 ^ self.datatype.0 << 16 ^ self.way;
        (sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ROUTE_BITS)) as usize
    }
}

struct Route {
    key: Key,
    /// As given, since the key has no room for its sign.
    rank: c_int,
    context: Rc<Context>,
    peer: Peer,
    element_bytes: u64,
    /// `None` for a receive with a wildcard.
    counter: Option<Rc<Counter>>,
}

pub struct Routes([RefCell<Option<Route>>; 1 << ROUTE_BITS]);

impl Routes {
    pub fn new() -> Self {
        Self([const { RefCell::new(None) }; _])
    }

    /// Drops the routes that use a communicator or datatype, whose handle MPI may now reuse.
    pub fn forget(&self, handle: Handle) {
        for mut route in self.0.iter().filter_map(|it| it.try_borrow_mut().ok()) {
            route.take_if(|it| it.key.comm == handle || it.key.datatype == handle);
        }
    }
}

/// Remembers what a successful Send or Recv has looked up.
pub fn learn(call: &Call<'_>, context: &Rc<Context>, envelope: &Envelope, direction: Direction) {
    let element_bytes = envelope.bytes.zip(call.count(1));
    let element_bytes = element_bytes.and_then(|(bytes, count)| bytes.checked_div(count));
    let Some(element_bytes) = element_bytes.filter(|_| !state::is_concurrent()) else {
        return;
    };
    let key = Key::of(call.state, call.arguments, direction);
    if let Ok(mut route) = call.state.routes.0[key.position()].try_borrow_mut() {
        *route = Some(Route {
            key,
            rank: call.arguments.int(3),
            context: Rc::clone(context),
            peer: envelope.peer,
            element_bytes,
            counter: match (envelope.peer, envelope.tag) {
                (Peer::Rank(peer), Some(tag)) => Some(context.counter(direction, peer, tag)),
                _ => None,
            },
        });
    }
}

/// Makes a Send with `mode`, or else a Recv, if there is a route for it.
#[inline(always)]
pub fn follow(
    local: &Local,
    state: &State,
    function: &'static Function,
    arguments: Arguments,
    mode: Option<SendMode>,
) -> Option<c_int> {
    let direction = mode.map_or(Direction::Received, |_| Direction::Sent);
    let key = Key::of(state, arguments, direction);
    let route = state.routes.0[key.position()].borrow();
    let route = route
        .as_ref()
        .filter(|it| it.key == key && it.rank == arguments.int(3))?;
    let count = u64::try_from(arguments.int(1)).ok()?;
    let (tag, bytes) = (arguments.int(4), Some(count * route.element_bytes));
    let envelope = Envelope {
        context: route.context.id,
        peer: route.peer,
        tag: tag.try_into().ok(),
        bytes,
        step_of: None,
    };
    let site = state.callers.site(arguments, Pace::Blocking, &local.stack);
    let [a, b, c, d, e, f] = std::array::from_fn(|index| arguments.word(index));

    let code = if let Some(mode) = mode {
        route.counter.as_ref()?.add(tag as u32, bytes, site);
        let operation = Operation::Send(envelope, mode);
        local.thread.block_in(
            &mut state.history.borrow_mut(),
            function.name,
            site,
            operation,
        );
        let code = invoke(function.real.address(), [a, b, c, d, e, f]);
        local.thread.unblock();
        code
    } else {
        let (mut spare, mut status) = (Status::default(), arguments.pointer(6));
        if route.counter.is_none() && status.0 == state.abi.ignored_status {
            status.0 = out(&mut spare);
        }
        let operation = Operation::Receive(envelope);
        local.thread.block_in(
            &mut state.history.borrow_mut(),
            function.name,
            site,
            operation,
        );
        let code = invoke(function.real.address(), [a, b, c, d, e, f, status.0]);
        local.thread.unblock();
        match &route.counter {
            _ if code != SUCCESS => {}
            Some(counter) => counter.add(tag as u32, None, site),
            None => route
                .context
                .count_status(state.abi, status, site, function.name),
        }
        code
    };
    if code != SUCCESS {
        state::note_unmodelled(function.name);
    }
    local.thread.note_progress();
    Some(code)
}

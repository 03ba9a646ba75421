//! A recorded call in progress: its thread, its arguments, and its way into MPI.

use std::ffi::c_int;
use std::rc::Rc;

use ledger::{Entered, Need, Origin, Packed, RequestEntry, Site, Text};

use crate::abi::{Abi, Handle, Status};
use crate::arch::{Arguments, invoke};
use crate::context::Context;
use crate::entry::Function;
use crate::loader::Real;
use crate::local::Local;
use crate::pointer::{Pointer, Word, out};
use crate::sites::Pace;
use crate::state::{self, State};
use crate::table::helpers;
use crate::turn::Turn;

pub const SUCCESS: c_int = 0;

/// A call that has no turn yet, and so must touch no cell of the state. Most polls get no further.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub state: &'static State,
    pub function: &'static Function,
    pub arguments: Arguments,
    pub local: &'a Local,
}

impl<'a> Arrival<'a> {
    /// Makes the call that the program asked for, which has at most `count` arguments.
    #[inline(always)]
    pub fn forward_first(self, count: usize) -> c_int {
        (self.arguments).pass_first(count, self.function.real.address())
    }

    /// Goes on in a function of its own, so that a poll which ends here has few registers to save.
    #[inline(always)]
    pub fn apart<T>(self, rest: impl FnOnce(Self) -> T) -> T {
        // A whole `Arrival` would be passed in memory.
        #[inline(never)]
        fn go_on<'a, T>(
            state: &'static State,
            function: &'static Function,
            arguments: Arguments,
            local: &'a Local,
            rest: impl FnOnce(Arrival<'a>) -> T,
        ) -> T {
            rest(Arrival {
                state,
                function,
                arguments,
                local,
            })
        }
        go_on(self.state, self.function, self.arguments, self.local, rest)
    }

    #[inline(always)]
    pub fn record<T>(self, pace: Pace, action: impl FnOnce(&Call<'a>) -> T) -> T {
        let Self { state, local, .. } = self;
        Turn::take(
            #[inline(always)]
            |turn| {
                action(&Call {
                    state,
                    abi: state.abi,
                    function: self.function,
                    arguments: self.arguments,
                    site: state.callers.site(self.arguments, pace, &local.stack),
                    local,
                    turn,
                })
            },
        )
    }

    /// Where MPI will put the status, unless it is ignored.
    #[inline(always)]
    pub fn status(self, index: usize) -> Option<Pointer> {
        Some(self.arguments.pointer(index)).filter(|it| it.0 != self.state.abi.ignored_status)
    }

    /// As [`Self::status`], but one that is ignored goes to `spare` if `is_needed`. This is the
    /// only argument that the recorder ever changes: nothing else tells what a wildcard has matched,
    /// or whether a cancel came in time.
    #[inline(always)]
    pub fn status_or(self, index: usize, spare: &mut [Status], is_needed: bool) -> Option<Pointer> {
        if is_needed && self.status(index).is_none() {
            self.arguments.replace(index, out(spare));
        }
        self.status(index)
    }
}

/// No cell of the state may stay borrowed across a method that calls MPI.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub state: &'static State,
    pub abi: &'static Abi,
    pub function: &'static Function,
    pub arguments: Arguments,
    pub site: Option<Site>,
    pub local: &'a Local,
    turn: Turn,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn arrival(&self) -> Arrival<'a> {
        Arrival {
            state: self.state,
            function: self.function,
            arguments: self.arguments,
            local: self.local,
        }
    }

    /// Gives a step that is seldom taken a copy of the call, so that this one can stay in registers.
    #[inline(always)]
    pub fn rarely<T>(&self, step: impl FnOnce(&Self) -> T) -> T {
        #[cold]
        #[inline(never)]
        fn apart<T>(step: impl FnOnce() -> T) -> T {
            step()
        }
        let copy = *self;
        apart(move || step(&copy))
    }

    /// Makes the call that the program asked for.
    #[inline(always)]
    pub fn forward(&self) -> c_int {
        self.forward_to(&self.function.real, usize::MAX)
    }

    /// The same, if it has at most `count` arguments.
    #[inline(always)]
    pub fn forward_first(&self, count: usize) -> c_int {
        self.forward_to(&self.function.real, count)
    }

    #[inline(always)]
    pub fn forward_to(&self, real: &Real, count: usize) -> c_int {
        self.turn.without(
            #[inline(always)]
            || self.arguments.pass_first(count, real.address()),
        )
    }

    #[inline(always)]
    pub fn mpi<const N: usize>(&self, real: &Real, words: [Word; N]) -> c_int {
        self.turn.without(|| invoke(real.address(), words))
    }

    /// Puts the call in the ledger, and among the rank's last calls.
    #[inline(always)]
    pub fn enter(&self, need: Need, operation: Packed) -> Entered {
        let order = self.note(need, operation);
        self.local.log.enter(order, self.arguments.address())
    }

    /// Puts it only among the last calls, and gives its order.
    #[inline(always)]
    pub fn note(&self, need: Need, operation: Packed) -> u64 {
        self.local.end_polls();
        (self.local.log).add(self.function.name, self.site, operation, need)
    }

    /// Takes note of a poll that found nothing, and that [`Local::skip_poll`] has not counted. An Iprobe
    /// lists what it has looked for.
    #[inline(always)]
    pub fn fail_poll(&self, operation: Packed, probe: Option<RequestEntry>) {
        if self.local.record_poll(probe) {
            (self.local.log).add(self.function.name, self.site, operation, Need::Unknown);
        }
    }

    /// Forwards a call of which only the name is recorded.
    pub fn plain(&self) -> c_int {
        let _entry = self.enter(Need::Unknown, Packed::OTHER);
        let code = self.forward();
        self.note_progress();
        code
    }

    #[inline(always)]
    pub fn note_progress(&self) {
        self.local.thread.note_progress();
    }

    /// Ends a call that communicates. After an error nobody knows what was sent or received.
    #[inline(always)]
    pub fn conclude(&self, code: c_int) -> c_int {
        if code != SUCCESS {
            self.give_up();
        }
        self.note_progress();
        code
    }

    #[inline(always)]
    pub fn give_up(&self) {
        state::note_unmodelled(self.function.name);
    }

    #[inline(always)]
    pub fn origin(&self) -> Origin {
        Origin {
            call: Some(Text::new(self.function.name)),
            site: self.site,
        }
    }

    #[inline(always)]
    pub fn handle(&self, index: usize) -> Handle {
        self.abi.handle(self.arguments.word(index))
    }

    /// The handle that an argument points to.
    #[inline(always)]
    pub fn handle_at(&self, index: usize) -> Handle {
        self.abi.handle_in(self.arguments.pointer(index), 0)
    }

    #[inline(always)]
    pub fn communicator(&self, index: usize) -> Option<Rc<Context>> {
        let communicators = self.state.communicators.borrow();
        communicators.get(self.handle(index).0).cloned()
    }

    #[inline(always)]
    pub fn signed_count(&self, index: usize) -> i64 {
        match self.function.large {
            true => self.arguments.word(index) as i64,
            false => self.arguments.int(index).into(),
        }
    }

    #[inline(always)]
    pub fn count(&self, index: usize) -> Option<u64> {
        self.signed_count(index).try_into().ok()
    }

    /// The size of the buffer whose count is at `index`, with its datatype next.
    #[inline(always)]
    pub fn bytes(&self, index: usize) -> Option<u64> {
        self.size(self.signed_count(index), self.handle(index + 1))
    }

    /// Without data, the datatype may be anything.
    #[inline(always)]
    pub fn size(&self, count: i64, datatype: Handle) -> Option<u64> {
        match u64::try_from(count).ok()? {
            0 => Some(0),
            count => count.checked_mul(self.size_of(datatype)?),
        }
    }

    #[inline(always)]
    pub fn size_of(&self, datatype: Handle) -> Option<u64> {
        let known = self.state.sizes.borrow().get(datatype.0).copied();
        known.or_else(
            #[inline(always)]
            || self.rarely(move |call| call.learn_size(datatype)),
        )
    }

    fn learn_size(&self, datatype: Handle) -> Option<u64> {
        let mut size: c_int = -1;
        if self.abi.is_datatype(datatype) {
            self.mpi(&helpers::Type_size, [datatype.0, out(&mut size)]);
        }
        let size = size.try_into().ok()?;
        self.state.sizes.borrow_mut().insert(datatype.0, size);
        Some(size)
    }
}

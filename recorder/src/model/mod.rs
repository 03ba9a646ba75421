//! What each kind of call means for the ledger. Numbers are positions of arguments, from zero.

mod batch;
mod collectives;
mod communicators;
mod completion;
mod exchange;
mod lifecycle;
mod partners;
mod point_to_point;
mod shares;
mod window_reads;
mod windows;

use std::ffi::c_int;
use std::rc::Rc;

use ledger::{Need, Packed, SendMode};

use crate::call::{Arrival, Call, SUCCESS};
use crate::loader::Real;
use crate::sites::Pace;
use crate::work::{Kind, Work};
use crate::{requests, state, turn};

pub use batch::Quorum;
pub use collectives::{Shape, shapes};
pub use communicators::Object;
pub use lifecycle::initialize;
pub use window_reads::Fetch;
pub use windows::Synchronization;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Blocking,
    Immediate,
    Persistent,
}

#[derive(Clone, Copy)]
pub enum Model {
    Init,
    SessionInit,
    Finalize,
    Abort,
    CreateHandler,

    Send(Form, SendMode),
    Receive(Form),
    Sendrecv,
    SendrecvReplace,
    Isendrecv {
        replace: bool,
    },
    Probe {
        blocks: bool,
        takes: bool,
    },

    Start,
    Startall,
    Wait(Quorum),
    Test(Quorum),
    GetStatus,
    Cancel,
    RequestFree,

    Collective(Form, Shape),
    /// A collective on the file at 0, with the position of its request if it has one.
    FileCollective(Option<usize>),
    /// A collective on the communicator at 0 that copies it to the first position. The second is
    /// that of its request.
    Duplicate(usize, Option<usize>),
    /// A collective on the communicator at the first position, which makes an object at the second.
    Create(Object, usize, usize),
    CreateGroup,
    /// Makes a communicator, which is not listed, from the groups at these positions.
    CreateFromGroups(&'static [usize]),
    CreateIntercomm,
    Connect,
    /// Frees a communicator without waiting for the other members.
    Free,
    /// Frees an object in a collective.
    Close(Object),
    SetName(Object),
    FreeDatatype,
    Window(Synchronization),
    Fetch(Form, Fetch),

    /// It may block, and cannot touch the messages or collectives of a listed communicator.
    Plain,
    /// Likewise, and it makes a request at this position.
    Opaque(Form, usize),
    /// It can, in a way that the recorder does not follow.
    Unmodelled,
}

impl Model {
    #[inline(always)]
    pub fn run(self, arrival: Arrival<'_>) -> c_int {
        match self {
            Self::Test(quorum) => completion::test(arrival, quorum),
            Self::Probe {
                blocks: false,
                takes,
            } => point_to_point::poll(arrival, takes),
            _ => arrival.record(
                self.pace(),
                #[inline(always)]
                |call| self.record(call),
            ),
        }
    }

    #[inline(always)]
    fn record(self, call: &Call<'_>) -> c_int {
        match self {
            Self::Init | Self::Abort | Self::Plain => call.plain(),
            Self::SessionInit => {
                turn::expect_concurrent_calls();
                call.give_up();
                call.plain()
            }
            Self::Finalize => lifecycle::finalize(call),
            Self::CreateHandler => {
                state::LEDGER.note_trait(ledger::Trait::OwnHandler);
                if call.abi.may_hide_errors() {
                    call.give_up();
                }
                call.forward()
            }
            Self::Send(Form::Blocking, mode) => point_to_point::send(call, mode),
            Self::Send(form, mode) => point_to_point::post(call, form, Some(mode)),
            Self::Receive(Form::Blocking) => point_to_point::receive(call),
            Self::Receive(form) => point_to_point::post(call, form, None),
            Self::Sendrecv => exchange::exchange(call, false),
            Self::SendrecvReplace => exchange::exchange(call, true),
            Self::Isendrecv { replace } => exchange::exchange_later(call, replace),
            Self::Probe { takes, .. } => point_to_point::probe(call, takes),
            Self::Start => completion::start(call, Quorum::One),
            Self::Startall => completion::start(call, Quorum::All),
            Self::Wait(quorum) => completion::wait(call, quorum),
            Self::Test(_) => unreachable!("a poll takes its own turn"),
            Self::GetStatus => completion::get_status(call),
            Self::Cancel => completion::cancel(call),
            Self::RequestFree => completion::free(call),
            Self::Collective(form, shape) => collectives::collective(call, form, shape),
            Self::FileCollective(request) => collectives::on_file(call, request),
            Self::Duplicate(result, request) => communicators::duplicate(call, result, request),
            Self::Create(object, parent, result) => {
                communicators::create(call, object, parent, result)
            }
            Self::CreateGroup => communicators::create_group(call),
            Self::CreateFromGroups(groups) => communicators::create_from_groups(call, groups),
            Self::CreateIntercomm => communicators::create_intercomm(call),
            Self::Connect => communicators::connect(call),
            Self::Free => communicators::free(call, Object::Communicator, false),
            Self::Close(object) => communicators::free(call, object, true),
            Self::SetName(object) => communicators::set_name(call, object),
            Self::FreeDatatype => {
                // Before, as another thread may soon have the handle. After, as a callback may use it.
                let datatype = call.handle_at(0);
                call.state.forget_datatype(datatype);
                let code = call.forward();
                call.state.forget_datatype(datatype);
                code
            }
            Self::Window(synchronization) => windows::synchronize(call, synchronization),
            Self::Fetch(form, what) => window_reads::fetch(call, form, what),
            Self::Opaque(form, request) => make_request(
                call,
                form,
                Work::opaque(Kind::Other),
                request,
                &call.function.real,
            ),
            Self::Unmodelled => {
                call.give_up();
                call.plain()
            }
        }
    }

    #[inline(always)]
    fn pace(self) -> Pace {
        use Model::*;
        match self {
            Send(Form::Blocking, _)
            | Receive(Form::Blocking)
            | Sendrecv
            | SendrecvReplace
            | Probe { blocks: true, .. }
            | Wait(_) => Pace::Blocking,
            Send(..)
            | Receive(_)
            | Probe { .. }
            | Start
            | Startall
            | Test(_)
            | GetStatus
            | Cancel
            | RequestFree
            | FreeDatatype
            | Window(_)
            | Fetch(..)
            | Plain
            | Opaque(..) => Pace::Quick,
            _ => Pace::Collective,
        }
    }

    /// Whether it calls the program's functions that copy and delete attributes.
    pub fn runs_callbacks(self) -> bool {
        matches!(
            self,
            Self::Finalize
                | Self::Duplicate(..)
                | Self::Free
                | Self::Close(Object::Communicator | Object::Window)
        )
    }
}

/// Calls `real`, whose last argument is the request that it makes, at position `index`.
#[inline(always)]
fn make_request(call: &Call<'_>, form: Form, work: Rc<Work>, index: usize, real: &Real) -> c_int {
    let is_persistent = form == Form::Persistent;
    let entry = if is_persistent {
        call.enter(Need::Unknown, Packed::OTHER)
    } else {
        work.count_sent(call.site);
        call.enter(Need::Post, work.operation)
    };
    let code = call.forward_to(real, index + 1);
    drop(entry);
    if !matches!(work.kind, Kind::SmallRead) {
        call.note_progress();
    }
    if code == SUCCESS {
        requests::add(call, call.handle_at(index), work, is_persistent);
    } else if work.context.is_some() {
        call.give_up();
    }
    code
}

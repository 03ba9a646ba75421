//! Collectives on communicators and files.

use std::ffi::c_int;

use ledger::{Collective, ContextKind, Entered, Need, Operation, Text};

use super::shares::{self, Counts};
use super::{Form, Object, communicators, make_request, partners};
use crate::call::{Call, SUCCESS};
use crate::context::{Context, Signature};
use crate::requests;
use crate::table;
use crate::work::{Kind, Work};

/// Where a collective's arguments are. Its info and its request follow the communicator.
#[derive(Clone, Copy)]
pub struct Shape {
    comm: usize,
    /// The root comes before the communicator.
    rooted: bool,
    /// The operation is at 4.
    reduces: bool,
    /// The count that all members agree on: where the root has it, and where the others do.
    count: Option<(usize, usize)>,
    /// The counts that may differ from member to member.
    varying: Option<Counts>,
    flow: Flow,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    /// Strict mode makes it synchronize.
    Data,
    /// Strict mode leaves it alone.
    Untouched,
    /// Likewise, and it is among neighbours.
    Neighbourly,
}

pub mod shapes {
    use super::{Counts, Flow, Shape};

    const fn shape(comm: usize, count: Option<(usize, usize)>, flow: Flow) -> Shape {
        Shape {
            comm,
            rooted: false,
            reduces: false,
            count,
            varying: None,
            flow,
        }
    }

    const fn rooted(comm: usize, count: Option<(usize, usize)>) -> Shape {
        Shape {
            rooted: true,
            ..shape(comm, count, Flow::Data)
        }
    }

    const fn reducing(shape: Shape) -> Shape {
        Shape {
            reduces: true,
            ..shape
        }
    }

    const fn varying(counts: Counts, shape: Shape) -> Shape {
        Shape {
            varying: Some(counts),
            ..shape
        }
    }

    /// Only the communicator is recorded.
    pub const fn bare(comm: usize) -> Shape {
        shape(comm, None, Flow::Untouched)
    }

    pub const fn neighbourly(comm: usize) -> Shape {
        shape(comm, None, Flow::Neighbourly)
    }

    pub const BCAST: Shape = rooted(4, Some((1, 1)));
    pub const GATHER: Shape = rooted(7, Some((4, 1)));
    pub const SCATTER: Shape = rooted(7, Some((1, 4)));
    pub const GATHERV: Shape = varying(Counts::Gatherv, rooted(8, None));
    pub const SCATTERV: Shape = varying(Counts::Scatterv, rooted(8, None));
    pub const ALL_BLOCKS: Shape = shape(6, Some((4, 4)), Flow::Data);
    pub const ALLGATHERV: Shape = varying(Counts::Allgatherv, shape(7, None, Flow::Data));
    pub const ALLTOALLV: Shape = varying(Counts::Alltoallv, shape(8, None, Flow::Data));
    pub const ALLTOALLW: Shape = varying(Counts::Alltoallw, ALLTOALLV);
    pub const REDUCE: Shape = reducing(rooted(6, Some((2, 2))));
    pub const ALLREDUCE: Shape = reducing(shape(5, Some((2, 2)), Flow::Data));
    pub const SCAN: Shape = reducing(shape(5, Some((2, 2)), Flow::Data));
    pub const REDUCE_SCATTER: Shape =
        varying(Counts::ReduceScatter, reducing(shape(5, None, Flow::Data)));
}

impl Shape {
    #[inline(always)]
    fn signature(self, call: &Call<'_>, context: &Context) -> Signature {
        // There, which arguments mean anything depends on the member's role.
        if context.members.remote.is_some() {
            return Signature::default();
        }
        let root = self
            .rooted
            .then(|| context.peer(call.arguments.int(self.comm - 1)))
            .flatten();
        let is_root = root == call.state.process.rank;
        Signature {
            root,
            reduction: self
                .reduces
                .then(|| call.abi.reduction(call.arguments.word(4))),
            bytes: match self.count {
                Some((at_root, elsewhere)) => call.bytes(if is_root { at_root } else { elsewhere }),
                None => None,
            },
        }
    }
}

/// Counts a blocking collective, and puts the call in the ledger.
#[inline(always)]
pub fn enter(call: &Call<'_>, context: &Context, signature: Signature) -> (Entered, Collective) {
    let collective = context.enter_collective(call.function, signature, call.site);
    let operation = Operation::Collective(Text::new(call.function.name), collective);
    (call.enter(Need::Collective, operation.pack()), collective)
}

#[inline(always)]
pub fn collective(call: &Call<'_>, form: Form, shape: Shape) -> c_int {
    let Some(context) = call.communicator(shape.comm) else {
        return call.rarely(Call::plain);
    };
    let signature = shape.signature(call, &context);
    let (comm, is_neighbourly) = (
        call.arguments.word(shape.comm),
        shape.flow == Flow::Neighbourly,
    );
    if is_neighbourly {
        partners::note_neighbours(&{ *call }, comm, &context);
    }
    if let Some(counts) = shape.varying.filter(|_| form != Form::Persistent) {
        shares::record(&{ *call }, &context, counts, signature.root);
    }
    if form == Form::Immediate {
        let work = Work::collective(call, context, call.function, signature, true);
        return make_request(call, form, work, shape.comm + 1, &call.function.real);
    }
    let (_entry, collective) = enter(call, &context, signature);
    if call.state.strict && form == Form::Blocking && shape.flow == Flow::Data {
        let code = call.mpi(&table::Barrier::FUNCTION.real, [comm]);
        if code != SUCCESS {
            return call.conclude(code);
        }
    }
    let code = match (form, shape.flow) {
        (Form::Blocking, Flow::Data) => call.forward_first(shape.comm + 1),
        _ => call.forward(),
    };
    if form == Form::Persistent && code == SUCCESS {
        let kind = ContextKind::PersistentCollective;
        let own = communicators::child(call, collective, context.members.clone(), kind);
        own.set_name(&context.name());
        if is_neighbourly {
            partners::note_neighbours(call, comm, &own);
        }
        let work = Work::collective(call, own, call.function, signature, false);
        requests::add(call, call.handle_at(shape.comm + 2), work, true);
    }
    call.conclude(code)
}

/// Errors of I/O are routine, and touch no message.
pub fn on_file(call: &Call<'_>, request: Option<usize>) -> c_int {
    let file = Object::File.find(call, Object::File.handle(call, 0));
    match (file, request) {
        (Some(file), None) => {
            let _entry = enter(call, &file, Signature::default());
            let code = call.forward();
            call.note_progress();
            code
        }
        (None, None) => call.plain(),
        (file, Some(index)) => {
            file.inspect(|file| {
                _ = file.enter_collective(call.function, Signature::default(), call.site)
            });
            make_request(
                call,
                Form::Immediate,
                Work::opaque(Kind::Other),
                index,
                &call.function.real,
            )
        }
    }
}

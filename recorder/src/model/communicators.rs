//! Making and freeing communicators, windows and files.
//!
//! Members agree on a context without talking: it is a hash of the parent's context and of the
//! number of the collective that made it. One that holds a process of another job is not listed.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use ledger::{Collective, ContextKind, Need, Operation, Text};

use super::{Form, collectives, make_request, partners};
use crate::abi::Handle;
use crate::call::{Call, SUCCESS};
use crate::context::{Context, Members, Signature};
use crate::loader::Real;
use crate::pointer::{Word, out};
use crate::state::mix;
use crate::table::helpers;
use crate::word_map::WordMap;
use crate::work::Work;

/// How many different sets of members `State::formed` counts.
const MAX_FORMED: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Object {
    Communicator,
    Window,
    File,
}

impl Object {
    fn table(self, call: &Call<'_>) -> &'static RefCell<WordMap<Rc<Context>>> {
        match self {
            Self::Communicator => &call.state.communicators,
            Self::Window => &call.state.windows,
            Self::File => &call.state.files,
        }
    }

    /// A file is a pointer in every ABI.
    pub fn handle(self, call: &Call<'_>, index: usize) -> Handle {
        match self {
            Self::File => Handle(call.arguments.word(index)),
            _ => call.handle(index),
        }
    }

    fn handle_at(self, call: &Call<'_>, index: usize) -> Handle {
        match self {
            Self::File => Handle(call.arguments.pointer(index).word(0)),
            _ => call.handle_at(index),
        }
    }

    pub fn find(self, call: &Call<'_>, handle: Handle) -> Option<Rc<Context>> {
        self.table(call).borrow().get(handle.0).cloned()
    }

    fn register(self, call: &Call<'_>, index: usize, context: Rc<Context>) {
        let handle = self.handle_at(call, index);
        // Another thread may have freed it, and not said so yet.
        call.state.messages.borrow_mut().forget(handle);
        self.table(call).borrow_mut().insert(handle.0, context);
    }
}

pub fn child(
    call: &Call<'_>,
    made_in: Collective,
    members: Members,
    kind: ContextKind,
) -> Rc<Context> {
    let id = mix(
        mix(made_in.context, made_in.sequence),
        members.fingerprint(),
    );
    Context::new(id, members, kind, call.origin())
}

/// The world ranks of a group, unless some member has none.
pub fn world_ranks(call: &Call<'_>, group: Word) -> Option<Rc<[u32]>> {
    call.abi.is_group(call.abi.handle(group)).then_some(())?;
    let (mut size, mut world): (u32, Word) = (0, 0);
    call.mpi(&helpers::Group_size, [group, out(&mut size)]);
    let mut ranks: Vec<u32> = (0..size).collect();
    let mut translated = vec![u32::MAX; ranks.len()];
    if size > 0 {
        call.mpi(&helpers::Comm_group, [call.abi.world.0, out(&mut world)]);
        let words = [
            group,
            size.into(),
            out(&mut ranks[..]),
            world,
            out(&mut translated[..]),
        ];
        call.mpi(&helpers::Group_translate_ranks, words);
        call.mpi(&helpers::Group_free, [out(&mut world)]);
    }
    let are_ours = translated
        .iter()
        .all(|&rank| rank < call.state.process.size);
    are_ours.then(|| translated.into())
}

/// Of the new communicator at `index`.
fn members_at(call: &Call<'_>, index: usize) -> Option<Members> {
    let comm = Some(call.handle_at(index)).filter(|&it| call.abi.is_communicator(it))?;
    let ranks_of = |get_group: &Real| {
        let mut group: Word = 0;
        (call.mpi(get_group, [comm.0, out(&mut group)]) == SUCCESS).then_some(())?;
        let ranks = world_ranks(call, group);
        call.mpi(&helpers::Group_free, [out(&mut group)]);
        ranks
    };
    let mut is_inter: c_int = 0;
    call.mpi(&helpers::Comm_test_inter, [comm.0, out(&mut is_inter)]);
    Some(Members {
        local: ranks_of(&helpers::Comm_group)?,
        remote: match is_inter {
            0 => None,
            _ => Some(ranks_of(&helpers::Comm_remote_group)?),
        },
    })
}

pub fn create(call: &Call<'_>, object: Object, parent: usize, result: usize) -> c_int {
    let Some(parent) = call.communicator(parent) else {
        return call.plain();
    };
    let (entry, collective) = collectives::enter(call, &parent, Signature::default());
    let code = call.forward();
    drop(entry);
    let made = match object {
        _ if code != SUCCESS => None,
        Object::Communicator => members_at(call, result).zip(Some(ContextKind::Communicator)),
        Object::Window => Some((parent.members.clone(), ContextKind::Window)),
        Object::File => Some((parent.members.clone(), ContextKind::File)),
    };
    if let Some((members, kind)) = made {
        let context = child(call, collective, members, kind);
        if object == Object::File {
            context.set_name(&call.arguments.pointer(1).text());
        }
        object.register(call, result, context);
    }
    call.note_progress();
    code
}

pub fn duplicate(call: &Call<'_>, result: usize, request: Option<usize>) -> c_int {
    let Some(parent) = call.communicator(0) else {
        return call.plain();
    };
    let (code, collective) = match request {
        None => {
            let (_entry, collective) = collectives::enter(call, &parent, Signature::default());
            (call.conclude(call.forward()), collective)
        }
        // Every library gives the handle at once, as its Fortran binding needs.
        Some(index) => {
            let signature = Signature::default();
            let work = Work::collective(call, Rc::clone(&parent), call.function, signature, true);
            let collective = parent.last_collective();
            let real = &call.function.real;
            (
                make_request(call, Form::Immediate, work, index, real),
                collective,
            )
        }
    };
    if code == SUCCESS {
        let context = child(
            call,
            collective,
            parent.members.clone(),
            ContextKind::Communicator,
        );
        Object::Communicator.register(call, result, context);
    }
    code
}

/// Lists a communicator whose members share no collective to number it by. They count instead
/// how many they have made with the same `seed`.
fn form(call: &Call<'_>, result: usize, seed: u64) {
    let Some(members) = members_at(call, result) else {
        return;
    };
    let key = mix(seed, members.fingerprint());
    let mut formed = call.state.formed.borrow_mut();
    if formed.len() == MAX_FORMED && !formed.contains_key(&key) {
        return call.give_up();
    }
    let sequence = *formed
        .entry(key)
        .and_modify(|count| *count += 1)
        .or_default();
    let made_in = Collective {
        context: key,
        sequence,
        root: None,
    };
    let context = child(call, made_in, members, ContextKind::Communicator);
    Object::Communicator.register(call, result, context);
}

pub fn create_group(call: &Call<'_>) -> c_int {
    let parent = call.communicator(0);
    let tag = Some(call.arguments.int(2));
    let code = match parent.as_ref().zip(own_group(call, &[1])) {
        Some((parent, members)) => partners::among(call, parent, &members, tag),
        None => call.plain(),
    };
    if let Some(parent) = parent.filter(|_| code == SUCCESS) {
        form(call, 3, mix(parent.id, call.arguments.int(2) as u64));
    }
    code
}

pub fn create_from_groups(call: &Call<'_>, groups: &[usize]) -> c_int {
    let world = Object::Communicator.find(call, call.abi.world);
    match world.and_then(|world| Some((world, own_group(call, groups)?))) {
        Some((world, members)) => partners::among(call, &world, &members, None),
        None => call.plain(),
    }
}

/// The members of the groups at these positions. A call waits for them only if the rank is one.
fn own_group(call: &Call<'_>, groups: &[usize]) -> Option<Vec<u32>> {
    let ranks = |&index: &usize| world_ranks(call, call.arguments.word(index));
    let members = Option::<Vec<_>>::from_iter(groups.iter().map(ranks))?.concat();
    members
        .contains(&call.state.process.rank?)
        .then_some(members)
}

pub fn create_intercomm(call: &Call<'_>) -> c_int {
    let local = call.communicator(0);
    let leader = local.as_ref().and_then(|it| it.peer(call.arguments.int(1)));
    let led = local.as_ref().filter(|_| leader == call.state.process.rank);
    let _other = led.and_then(|it| partners::note_other_leader(call, it));
    join_groups(call, local.as_deref(), leader, 5)
}

/// `MPI_Comm_accept` or `MPI_Comm_connect`.
pub fn connect(call: &Call<'_>) -> c_int {
    let local = call.communicator(3);
    let root = local.as_ref().and_then(|it| it.peer(call.arguments.int(2)));
    join_groups(call, local.as_deref(), root, 4)
}

/// A collective on `local` that makes an intercommunicator at `result`.
fn join_groups(
    call: &Call<'_>,
    local: Option<&Context>,
    root: Option<u32>,
    result: usize,
) -> c_int {
    let joining = &call.state.joining;
    // Two at once may finish in a different order on each member.
    if joining.replace(joining.get() + 1) > 0 {
        call.give_up();
    }
    let signature = Signature {
        root,
        ..Signature::default()
    };
    let entry = local.map(|it| collectives::enter(call, it, signature));
    let code = call.forward();
    drop(entry);
    if code == SUCCESS {
        form(call, result, 0);
    }
    joining.set(joining.get() - 1);
    call.conclude(code)
}

pub fn free(call: &Call<'_>, object: Object, waits: bool) -> c_int {
    let handle = object.handle_at(call, 0);
    let Some(context) = object.find(call, handle) else {
        return call.plain();
    };
    let code = if waits {
        let _entry = collectives::enter(call, &context, Signature::default());
        let code = call.forward();
        call.note_progress();
        code
    } else {
        // The count goes with the communicator, so it is left among the last calls.
        let count = Operation::Collective(Text::new(call.function.name), context.last_collective());
        let _entry = call.enter(Need::Unknown, count.pack());
        let code = call.forward();
        call.note_progress();
        code
    };
    call.state.messages.borrow_mut().forget(handle);
    // Not sooner, since callbacks may use it. By now another thread may have been given the handle.
    let mut table = object.table(call).borrow_mut();
    let is_freed = code == SUCCESS || object.handle_at(call, 0) != handle;
    table.remove_if(handle.0, |it| is_freed && Rc::ptr_eq(it, &context));
    code
}

pub fn set_name(call: &Call<'_>, object: Object) -> c_int {
    let code = call.forward();
    if let Some(context) = object
        .find(call, object.handle(call, 0))
        .filter(|_| code == SUCCESS)
    {
        context.set_name(&call.arguments.pointer(1).text());
    }
    code
}

//! Init and Finalize.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use ledger::{ContextKind, Origin, Phase, Posture, Process, Text, Thread, ThreadLevel, Wait};

use super::{Model, collectives};
use crate::abi::{self, Abi};
use crate::arch::{Arguments, invoke};
use crate::call::{Call, SUCCESS};
use crate::context::{Context, Members, Signature};
use crate::entry::Function;
use crate::messages::Messages;
use crate::pointer::out;
use crate::redirect;
use crate::sites::Callers;
use crate::state::{self, LEDGER, State};
use crate::table::{self, helpers};
use crate::turn;
use crate::word_map::WordMap;

const WORLD_CONTEXT: u64 = 0;
const SELF_CONTEXT: u64 = 1;

/// Kept apart, so that its large frame is not every call's.
#[cold]
#[inline(never)]
pub fn initialize(function: &'static Function, arguments: Arguments) -> c_int {
    static FIRST: std::sync::Once = std::sync::Once::new();
    let real = function.real.address();
    let mut is_first = false;
    match function.model {
        // Each session has a thread level of its own.
        Model::SessionInit => turn::expect_concurrent_calls(),
        _ => FIRST.call_once(|| is_first = true),
    }
    if !is_first {
        return arguments.pass_to(real);
    }
    let Some(abi) = abi::get() else {
        table::ALL.iter().for_each(|it| it.stand_aside());
        return arguments.pass_to(real);
    };
    if redirect::has_gaps() {
        state::note_unmodelled("every way into MPI");
    }
    let process = Process {
        library: Text::new(abi.library),
        library_version: Text::new(abi.version),
        pid: std::process::id(),
        phase: Phase::Initializing,
        rank: None,
        size: 0,
        thread_level: None,
        doorbell: None,
        lists_messages: false,
    };
    state::publish_notes();
    LEDGER.describe_process(&process);
    let thread = Thread::new(&LEDGER, state::thread_id());
    let _entry = thread.enter(function.name, Wait::Unknown, Posture::Working);
    let code = arguments.pass_to(real);
    if code == SUCCESS {
        start(abi, process, Callers::survey(real));
        thread.note_progress();
    }
    code
}

fn start(abi: &'static Abi, process: Process, callers: Callers) {
    let (mut rank, mut size, mut provided) = (0u32, 0u32, -1);
    invoke(helpers::Comm_rank.address(), [abi.world.0, out(&mut rank)]);
    invoke(helpers::Comm_size.address(), [abi.world.0, out(&mut size)]);
    invoke(helpers::Query_thread.address(), [out(&mut provided)]);
    if abi.thread_level(provided) == ThreadLevel::Multiple {
        turn::expect_concurrent_calls();
    }
    let process = Process {
        phase: Phase::Running,
        rank: Some(rank),
        size,
        thread_level: Some(match turn::is_concurrent() {
            true => ThreadLevel::Multiple,
            false => abi.thread_level(provided),
        }),
        ..process
    };
    let predefined = |id, local: Rc<[u32]>, name| {
        let members = Members {
            local,
            remote: None,
        };
        let context = Context::new(id, members, ContextKind::Communicator, Origin::default());
        context.set_name(name);
        context
    };
    let mut communicators = WordMap::default();
    let world = predefined(WORLD_CONTEXT, (0..size).collect(), "MPI_COMM_WORLD");
    communicators.insert(abi.world.0, world);
    let own = predefined(SELF_CONTEXT, [rank].into(), "MPI_COMM_SELF");
    communicators.insert(abi.own.0, own);
    LEDGER.describe_handles(abi.requests);
    state::start(State {
        abi,
        strict: ledger::strict_is_requested(),
        callers,
        process,
        messages: RefCell::new(Messages::new()),
        sizes: RefCell::default(),
        shares: RefCell::default(),
        communicators: RefCell::new(communicators),
        windows: RefCell::default(),
        files: RefCell::default(),
        requests: RefCell::default(),
        lists_complete: false.into(),
        formed: RefCell::default(),
        joining: 0.into(),
    });
    LEDGER.describe_process(&process);
    ledger::check_in(&process, Phase::Running);
}

pub fn finalize(call: &Call<'_>) -> c_int {
    let enter_phase = |phase| {
        LEDGER.describe_process(&Process {
            phase,
            ..call.state.process
        })
    };
    let world = call
        .state
        .communicators
        .borrow()
        .get(call.abi.world.0)
        .cloned();
    let Some(world) = world else {
        return call.plain();
    };
    enter_phase(Phase::Finalizing);
    let (_entry, _) = collectives::enter(call, &world, Signature::default());
    let code = call.forward();
    state::stop();
    enter_phase(Phase::Finalized);
    ledger::check_in(&call.state.process, Phase::Finalized);
    call.conclude(code)
}

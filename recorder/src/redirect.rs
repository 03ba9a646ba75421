//! Leading every call of an MPI function to the recorder.
//!
//! The recorder exports no MPI function. A program would take an export for an MPI that is not
//! there, and a plugin opened with `RTLD_DEEPBIND` or a `dlsym` on the library's handle would pass
//! it by. Instead the library's own table of symbols is changed to name the recorder's stubs, so
//! that every later lookup finds them. So are the addresses that the loader has already handed out.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::loader::{self, Definition, Object};
use crate::{arch, extensions, state, table};

static HAS_GAPS: AtomicBool = AtomicBool::new(false);

/// For an executable built with `-pg`, whose own `__gmon_start__` hides ours.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_START: extern "C" fn() = on_start;

extern "C" fn on_start() {
    on_load(on_start as *const () as usize);
}

/// The C library's start-up code in each object calls a function of this name, if there is one:
/// after all objects that are loaded together have been relocated, and before its constructors.
#[unsafe(export_name = "__gmon_start__")]
#[unsafe(naked)]
extern "C" fn hook() {
    arch::pass_return_address!(on_load)
}

/// Whether no other thread can be loading an object. That holds at the first call, before any
/// constructor, and within `dlopen`, which has the loader's lock. It does not hold while the
/// objects that the process started with are initialized.
fn has_the_loader(caller: usize) -> bool {
    static OBJECTS_AT_START: AtomicUsize = AtomicUsize::new(0);
    let (at_start, mut count) = (OBJECTS_AT_START.load(Relaxed), 0);
    Object::find(|object| {
        count += 1;
        at_start > 0 && object.span().contains(&caller)
    });
    if at_start == 0 {
        OBJECTS_AT_START.store(count, Relaxed);
    }
    count > at_start
}

/// It runs in every process of a job, so until it finds a new MPI it allocates nothing.
// Kept apart from the hook, whose symbol the executable may take over.
#[inline(never)]
extern "C" fn on_load(caller: usize) {
    static LOADS: AtomicU64 = AtomicU64::new(0);
    let (earlier, loads) = (LOADS.load(Relaxed), loader::count_of_loads());
    if earlier == loads || !has_the_loader(caller) {
        return;
    }
    LOADS.store(loads, Relaxed);
    // An executable's calls to an MPI that is linked into it go through no table.
    let is_mpi = |it: &Object| {
        let mut marks = [c"PMPI_Init", c"PMPI_Get_library_version"].into_iter();
        marks.all(|mark| it.address_of(mark).is_some()) && !it.is_executable()
    };
    let is_untouched = |it: &Object| {
        let init = it.address_of(c"PMPI_Init");
        init.is_some_and(|address| it.span().contains(&address))
    };
    let keeps_no_ledger = |it: &Object| it.address_of(c"mpiwhy_runtime_ledger").is_none();
    if let Some(library) = Object::find(is_mpi).filter(|it| is_untouched(it) && keeps_no_ledger(it))
    {
        // Any earlier library has been unloaded.
        state::stop();
        loader::set_library(&library);
        // Otherwise the program may have had time to look its functions up.
        let is_in_time = earlier == 0 || announces_itself(&library);
        HAS_GAPS.store(redirect(&library) != Some(true) || !is_in_time, Relaxed);
    }
}

/// Whether its own start-up code calls the [`hook`].
fn announces_itself(library: &Object) -> bool {
    let hook = hook as *const () as usize;
    let symbols = library.symbols();
    symbols.is_some_and(|it| !it.references(&(hook..hook + 1)).is_empty())
}

/// Whether some way into the library still passes the recorder by.
pub fn has_gaps() -> bool {
    HAS_GAPS.load(Relaxed)
}

/// A symbol of the library, and the stub that is to take its place.
struct Change {
    place: usize,
    real: usize,
    stub: usize,
}

/// Says whether it has left no gap.
fn redirect(library: &Object) -> Option<bool> {
    let (span, symbols) = (library.span(), library.symbols()?);
    let (changes, mut is_whole) = plan(library, symbols.definitions());
    let words = changes.values();
    let words = words.map(|it| (it.place, it.stub.wrapping_sub(library.bias)));
    // SAFETY: the loader adds the bias again, and a stub does what its function does.
    is_whole &= unsafe { library.write(words.collect()) };

    Object::each(|object| {
        let references = object.symbols().map(|it| it.references(&span));
        let words = references.into_iter().flatten().filter_map(|reference| {
            let is_meant = |it: &&Change| it.real == reference.address;
            let change = match reference.name {
                Some(name) => changes.get(name).filter(is_meant),
                None => changes.values().find(is_meant),
            };
            Some((reference.place, change?.stub))
        });
        // SAFETY: objects are relocated before any is started, and each word named that function.
        is_whole &= unsafe { object.write(words.collect()) };
    });
    Some(is_whole)
}

/// Gives each function a stub, and says whether there was one for all that need it.
fn plan(
    library: &Object,
    definitions: impl Iterator<Item = Definition>,
) -> (BTreeMap<&'static CStr, Change>, bool) {
    let span = library.span();
    let mut modelled = BTreeMap::new();
    for function in table::ALL {
        // MPICH's standard ABI has a few old functions with no profiling name.
        let [plain, profiling] = function.symbols().map(|it| library.address_of(it));
        let real = profiling.or(plain);
        // An earlier try may have got halfway.
        if real.is_none_or(|it| span.contains(&it)) {
            function.stand_before(real.unwrap_or(0));
        }
        let stub = real.map(|_| function.stub as usize);
        modelled.extend(function.symbols().map(|symbol| (symbol, stub)));
    }
    let (mut changes, mut is_whole) = (BTreeMap::new(), true);
    let mut spares = extensions::spares();
    for Definition {
        name,
        address,
        place,
    } in definitions
    {
        let stub = match modelled.get(name) {
            Some(&stub) => stub,
            None if extensions::may_communicate(name) => {
                let real = address.filter(|it| span.contains(it));
                real.and_then(|real| Some(spares.next()?.assign(name, real)))
            }
            None => continue,
        };
        match address.zip(stub) {
            Some((real, stub)) => _ = changes.insert(name, Change { place, real, stub }),
            None => is_whole = false,
        }
    }
    (changes, is_whole)
}

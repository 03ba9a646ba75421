//! Who made a call: the program, one of MPI's language bindings, or MPI itself.
//!
//! Unwinding costs microseconds. So the unwinder is asked once for each return address in a
//! binding, and the shape of that frame is remembered.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ledger::Site;

use crate::arch::{self, Arguments, Shape, UNKNOWN};
use crate::loader::Object;
use crate::pointer::{Pointer, Word};

const BINDINGS: [&str; 7] = [
    "libmpi_mpifh",
    "libmpi_usempi",
    "libmpi_cxx",
    "libmpifort",
    "libmpicxx",
    "libmpichfort",
    "libmpichcxx",
];
/// Open MPI's components, some of which call MPI.
const COMPONENTS: [&str; 2] = ["mca_", "libmca_"];
const MAX_BINDING_FRAMES: usize = 4;

/// Each is a return address above 16 bits of [`Shape`].
static SHAPES: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

pub struct Callers {
    bindings: Vec<Range<usize>>,
    library: Vec<Range<usize>>,
}

impl Callers {
    /// `inside` is an address in the MPI library.
    pub fn survey(inside: usize) -> Self {
        let (mut bindings, mut library) = (Vec::new(), Vec::new());
        Object::each(|object| {
            let is_named = |prefix: &&str| object.file_name().starts_with(prefix.as_bytes());
            if BINDINGS.iter().any(is_named) {
                bindings.push(object.span());
            } else if COMPONENTS.iter().any(is_named) || object.span().contains(&inside) {
                library.push(object.span());
            }
        });
        Self { bindings, library }
    }

    pub fn is_library(&self, arguments: Arguments) -> bool {
        holds(&self.library, arguments.caller().0.word(0))
    }

    #[inline(always)]
    pub fn site(&self, arguments: Arguments) -> Option<Site> {
        let (place, frame_pointer) = arguments.caller();
        match place.word(0) {
            address if holds(&self.bindings, address) => self.beyond_bindings(place, frame_pointer),
            address => Site::new(address),
        }
    }

    #[inline(never)]
    fn beyond_bindings(&self, mut place: Pointer, frame_pointer: Word) -> Option<Site> {
        // Lost at a frame that is free to use the register for something else.
        let mut frame_pointer = Some(frame_pointer);
        for _ in 0..MAX_BINDING_FRAMES {
            (place, frame_pointer) = arch::next_return(shape_at(place), place, frame_pointer)?;
            if !holds(&self.bindings, place.word(0)) {
                return Site::new(place.word(0));
            }
        }
        None
    }
}

#[inline(always)]
fn holds(spans: &[Range<usize>], address: Word) -> bool {
    spans.iter().any(|span| span.contains(&(address as usize)))
}

/// The shape of the frame that the return address at `place` returns to.
fn shape_at(place: Pointer) -> Shape {
    let address = place.word(0);
    let first = crate::state::mix(0, address) as usize;
    for probe in 0..8 {
        let slot = &SHAPES[first.wrapping_add(probe) % SHAPES.len()];
        match slot.load(Relaxed) {
            0 => {
                let shape = measure(place);
                slot.store(address << 16 | Word::from(shape), Relaxed);
                return shape;
            }
            known if known >> 16 == address => return known as Shape,
            _ => {}
        }
    }
    UNKNOWN
}

type Visit = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
type Backtrace = unsafe extern "C" fn(Visit, *mut c_void) -> c_int;
type Stack = unsafe extern "C" fn(*mut c_void) -> Word;
type Register = unsafe extern "C" fn(*mut c_void, c_int) -> Word;

/// The one that the program has loaded, as every Fortran and C++ runtime does.
struct Unwinder {
    backtrace: Backtrace,
    stack: Stack,
    register: Register,
}

impl Unwinder {
    fn find() -> Option<Self> {
        let library = Object::find(|it| it.file_name().starts_with(b"libgcc_s"))?;
        let find = |name| library.address_of(name);
        // SAFETY: the ABI gives the functions of these names these types.
        unsafe {
            Some(Self {
                backtrace: transmute::<usize, Backtrace>(find(c"_Unwind_Backtrace")?),
                stack: transmute::<usize, Stack>(find(c"_Unwind_GetCFA")?),
                register: transmute::<usize, Register>(find(c"_Unwind_GetGR")?),
            })
        }
    }
}

struct Walk {
    unwinder: Unwinder,
    /// The stack pointer of the frame to measure.
    bottom: Word,
    frame_pointer: Option<Word>,
    /// That of its caller.
    top: Option<Word>,
}

#[cold]
fn measure(place: Pointer) -> Shape {
    unsafe extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its context and our walk. It knows the frame pointer in every
        // frame, since it starts by saving the registers that calls preserve.
        unsafe {
            let walk = &mut *walk.cast::<Walk>();
            let stack = (walk.unwinder.stack)(context);
            if walk.frame_pointer.is_some() {
                walk.top = Some(stack);
            } else if stack == walk.bottom {
                walk.frame_pointer = Some((walk.unwinder.register)(context, arch::FRAME_POINTER));
            }
            (stack > walk.bottom).into()
        }
    }
    let Some(unwinder) = Unwinder::find() else {
        return UNKNOWN;
    };
    let mut walk = Walk {
        unwinder,
        bottom: arch::stack_pointer_after(place),
        frame_pointer: None,
        top: None,
    };
    // SAFETY: `visit` takes the walk that it is given.
    unsafe { (walk.unwinder.backtrace)(visit, (&raw mut walk).cast()) };
    let Some((base, top)) = walk.frame_pointer.zip(walk.top) else {
        return UNKNOWN;
    };
    arch::shape_of(walk.bottom, base, top)
}

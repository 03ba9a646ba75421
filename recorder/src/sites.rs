//! Who made a call: the program, one of MPI's language bindings, or MPI itself.

use std::cell::{LazyCell, RefCell};
use std::ops::Range;

use ledger::{PathId, Site};

use crate::arch::{Arguments, Caller};
use crate::loader::Object;
use crate::paths::{Paths, ThreadStack};
use crate::pointer::{Pointer, Word};
use crate::unwind::Unwinder;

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

/// The faster a call can be, the less a walk of the stack is worth.
#[derive(Clone, Copy)]
pub enum Pace {
    /// Its path is compared with the other members'.
    Collective,
    /// A rank may hang in it, and the user's line is then wanted.
    Blocking,
    Quick,
}

pub struct Callers {
    executable: Range<usize>,
    bindings: Vec<Range<usize>>,
    library: Vec<Range<usize>>,
    mpi4py: Range<usize>,
    unwinder: RefCell<Unwinder>,
    paths: RefCell<Paths>,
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
        let mpi4py = Object::find(|it| it.address_of(c"PyInit_MPI").is_some());
        Self {
            executable: Object::find(Object::is_executable).map_or(0..0, |it| it.span()),
            bindings,
            library,
            mpi4py: mpi4py.map_or(0..0, |it| it.span()),
            unwinder: RefCell::default(),
            paths: Paths::new().into(),
        }
    }

    pub fn is_library(&self, arguments: Arguments) -> bool {
        holds(&self.library, arguments.caller().address)
    }

    /// The site, with the path of its callers where that is worth its cost.
    #[inline(always)]
    pub fn site(
        &self,
        arguments: Arguments,
        pace: Pace,
        stack: &LazyCell<ThreadStack>,
    ) -> Option<Site> {
        let address = arguments.caller().address;
        match pace {
            Pace::Blocking | Pace::Quick if self.executable.contains(&(address as usize)) => {
                Site::new(address)
            }
            _ => self.site_with_callers(arguments, pace, stack),
        }
    }

    #[inline(never)]
    fn site_with_callers(
        &self,
        arguments: Arguments,
        pace: Pace,
        stack: &LazyCell<ThreadStack>,
    ) -> Option<Site> {
        let caller = self.caller(arguments)?;
        let (site, address) = (Site::new(caller.address)?, caller.address as usize);
        let wants_path = match pace {
            Pace::Collective => true,
            Pace::Blocking => !self.executable.contains(&address),
            Pace::Quick => self.mpi4py.contains(&address),
        };
        let path_to = || stack.recall(caller).or_else(|| self.path_to(caller, stack));
        let path = wants_path.then(path_to).flatten();
        Some(path.map_or(site, |it| site.called_from(it)))
    }

    #[inline(never)]
    fn path_to(&self, caller: Caller, stack: &ThreadStack) -> Option<PathId> {
        // A signal handler may call MPI.
        let mut unwinder = self.unwinder.try_borrow_mut().ok()?;
        Some(
            self.paths
                .try_borrow_mut()
                .ok()?
                .callers_of(caller, stack, &mut unwinder),
        )
    }

    #[inline(always)]
    fn caller(&self, arguments: Arguments) -> Option<Caller> {
        match arguments.caller() {
            frame if holds(&self.bindings, frame.address) => self.beyond_bindings(frame),
            frame => Some(frame),
        }
    }

    /// Bindings are never unloaded, so their rules hold on any stack.
    #[inline(never)]
    fn beyond_bindings(&self, mut frame: Caller) -> Option<Caller> {
        let mut unwinder = self.unwinder.try_borrow_mut().ok()?;
        for _ in 0..MAX_BINDING_FRAMES {
            let rule = unwinder.rule_for(frame);
            frame = rule.caller_of(frame, Word::MAX, |at| Pointer(at).word(0))?;
            if !holds(&self.bindings, frame.address) {
                return Some(frame);
            }
        }
        None
    }
}

#[inline(always)]
fn holds(spans: &[Range<usize>], address: Word) -> bool {
    spans.iter().any(|span| span.contains(&(address as usize)))
}

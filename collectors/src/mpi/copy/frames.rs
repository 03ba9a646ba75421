//! Finds the objects that a call's frames hold, for where the code has dropped its arguments. A
//! stack also keeps what earlier calls left there.

use itertools::Itertools;

use super::communicators::Comm;
use super::library::{Handle, Library};
use super::trial::{Kind, Trial};
use crate::arch::WORD;
use crate::memory::Address;
use crate::mpi::ThreadView;
use crate::sandbox::Origin;

/// How much of one frame is searched.
const MOST_WORDS: usize = 512;

/// The bits of one of MPICH's handles that make it a request's, and what they are then.
const REQUEST_BITS: (u64, u64) = (0xbc00_0000, 0xac00_0000);
/// What each of ROMIO's files starts with.
const FILE_COOKIE: i32 = 2_487_376;

/// All that is on the call's part of the stack, or in its registers.
pub struct Frames(Vec<u64>);

impl Frames {
    pub fn of(library: &mut Library, thread: &ThreadView<'_>) -> Self {
        let mut words = Vec::new();
        for frame in &thread.frames {
            let slots = (frame.stack.start.0..frame.stack.end.0).step_by(WORD as usize);
            let slots = slots.take(MOST_WORDS).map(Address);
            words.extend(slots.filter_map(|it| Some(library.pointer(it).ok()?.0)));
            words.extend(&frame.saved_registers);
        }
        Self(words.into_iter().unique().collect())
    }

    fn pointers(&self, library: &Library) -> Vec<Address> {
        let aligned = self
            .0
            .iter()
            .filter(|&it| it % WORD == 0)
            .copied()
            .map(Address);
        aligned
            .filter(|&it| library.sandbox.origin(it) == Some(Origin::Private))
            .collect()
    }

    /// A request of Open MPI's starts with its class, and one of MPICH's with its handle.
    pub fn requests(&self, library: &mut Library) -> Vec<Handle> {
        let sample = Trial {
            kind: Kind::Receive,
            comm: library.constants.world,
            peer: None,
            tag: None,
        };
        let class_of_sample = |it: &mut Library| sample.post(it, 0).and_then(|at| it.pointer(at));
        let class = library
            .is_open_mpi()
            .then(|| library.experiment(class_of_sample));
        let handles = self.pointers(library).into_iter().filter_map(|address| {
            let handle = library.handle_of(address).ok()?;
            let is_request = match class {
                Some(class) => class == Some(library.pointer(address).ok()?),
                None => {
                    handle.0 & REQUEST_BITS.0 == REQUEST_BITS.1
                        && library.object(handle) == Ok(address)
                }
            };
            is_request.then_some(handle)
        });
        handles.collect()
    }

    /// ROMIO needs its file until the call ends, so if there is one, it is the call's.
    pub fn only_file(&self, library: &mut Library) -> Option<Handle> {
        let files = self
            .pointers(library)
            .into_iter()
            .filter(|&it| library.int(it) == Ok(FILE_COOKIE));
        Some(Handle(files.exactly_one().ok()?.0))
    }

    /// The world is often there for the sake of its error handler, so any other goes before it.
    pub fn likely_comm<'a>(&self, library: &mut Library, comms: &[&'a Comm]) -> Option<&'a Comm> {
        let is_held = |comm: &&Comm| {
            let object = library.object(comm.handle).ok();
            self.0
                .iter()
                .any(|&it| library.handle_in(it) == comm.handle || Some(Address(it)) == object)
        };
        match comms.iter().copied().filter(is_held).collect_vec()[..] {
            [only] => Some(only),
            [first, other] if first.handle == library.constants.world => Some(other),
            _ => None,
        }
    }
}

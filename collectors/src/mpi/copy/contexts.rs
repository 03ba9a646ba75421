//! Tells apart communicators that have the same members. No function does that across ranks, so
//! this finds the field that holds a communicator's context, by its value in the predefined ones.

use super::library::{Handle, Library};
use crate::memory::Address;
use crate::mpi::abi::Family;

const SEARCHED_BYTES: u64 = 320;

/// In MPICH, the low bits of a context mark the communicators that the library derives from it.
const DERIVED: u16 = 0xf;

/// Without a field, communicators with the same members count as one, which errs in the job's favour.
#[derive(Default)]
pub struct Contexts {
    /// MPICH has two, which an intercommunicator's groups have the other way round.
    offsets: Vec<u64>,
}

fn field(library: &mut Library, object: Address, offset: u64) -> Option<u16> {
    library
        .sandbox
        .read(object + offset)
        .ok()
        .map(u16::from_ne_bytes)
}

impl Contexts {
    pub fn learn(library: &mut Library) -> Self {
        let constants = library.constants;
        let mut objects = [constants.world, constants.own]
            .map(|handle| {
                library.attempt(|it| {
                    it.number("Comm_test_inter", handle)
                        .and_then(|_| it.object(handle))
                })
            })
            .to_vec();
        let (values, count): (&[u16], _) = match constants.family {
            Family::Mpich => (&[0, DERIVED + 1], 2),
            Family::OpenMpi => {
                // `MPI_COMM_NULL`.
                objects.push(library.evaluate("Comm_f2c", &[2.into()]).ok().map(Address));
                (&[0, 1, 2], 1)
            }
            Family::Standard => return Self::default(),
        };
        let holds_contexts = |&offset: &u64| {
            let mut pairs = objects.iter().zip(values);
            pairs.all(|(object, &value)| {
                object.and_then(|it| field(library, it, offset)) == Some(value)
            })
        };
        let offsets = (0..SEARCHED_BYTES).step_by(2).filter(holds_contexts);
        Self {
            offsets: offsets.take(count).collect(),
        }
    }

    /// `None` for a communicator that is the library's own.
    pub fn of(&self, library: &mut Library, handle: Handle) -> Option<u64> {
        let object = library.object(handle).ok();
        let values = self
            .offsets
            .iter()
            .map(|&offset| field(library, object?, offset));
        let context = values.min().unwrap_or(Some(0))?;
        (library.is_open_mpi() || context & DERIVED == 0).then_some(context.into())
    }
}

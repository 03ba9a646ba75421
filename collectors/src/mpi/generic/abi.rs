//! What handles and constants mean in each family of MPI libraries.

use crate::memory::{Address, Memory};
use crate::mpi::Target;
use crate::mpi::abi::{Family, Wildcards};

const MPICH_WORLD: u32 = 0x4400_0000;
const STANDARD_WORLD: u64 = 0x101;

/// How far into Open MPI's datatype its size may lie.
const MOST_HEADER_BYTES: u64 = 128;

/// What the library's symbols say about its family.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    open_mpi: Option<OpenMpi>,
    /// Libraries of the other families may have this function too.
    may_be_standard: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenMpi {
    world: Address,
    size_in_datatype: Option<u64>,
}

/// A [`Family`], with what it takes to read its handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    Standard,
    OpenMpi(OpenMpi),
}

impl Evidence {
    pub fn gather(target: &Target<'_>) -> Self {
        let symbol = |name| target.address_of(name);
        Self {
            open_mpi: symbol("ompi_mpi_comm_world").map(|world| OpenMpi {
                world,
                size_in_datatype: size_in_datatype(target),
            }),
            may_be_standard: symbol("MPI_Abi_get_version").is_some(),
        }
    }

    /// The family of a call on this communicator. One process can hold two, if one library is
    /// layered on another.
    pub fn abi_of(self, comm: Option<u64>) -> Option<Abi> {
        match (self.open_mpi, comm) {
            (_, Some(STANDARD_WORLD)) if self.may_be_standard => Some(Abi::Standard),
            (Some(open_mpi), _) if comm == Some(open_mpi.world.0) || !self.may_be_standard => {
                Some(Abi::OpenMpi(open_mpi))
            }
            (None, Some(comm)) if is_mpich_communicator(comm) => Some(Abi::Mpich),
            _ => None,
        }
    }
}

/// The top two bits say where the object is kept, and the next four that it is a communicator.
/// A pointer could have those too, but hardly with nothing above and a small index below.
fn is_mpich_communicator(handle: u64) -> bool {
    let is_int = matches!(handle >> 32, 0 | 0xffff_ffff);
    let handle = handle as u32;
    handle == MPICH_WORLD || (is_int && handle >> 30 != 0 && handle & 0x3fff_0000 == 0x0400_0000)
}

/// The first field in which three predefined types hold their sizes. Their bounds come after it.
fn size_in_datatype(target: &Target<'_>) -> Option<u64> {
    let holds = |name, offset, size| {
        let datatype = target.address_of(name);
        datatype.is_some_and(|datatype| target.memory.u64(datatype + offset) == Ok(size))
    };
    (0..MOST_HEADER_BYTES).step_by(8).find(|&offset| {
        holds("ompi_mpi_char", offset, 1)
            && holds("ompi_mpi_int", offset, 4)
            && holds("ompi_mpi_double", offset, 8)
    })
}

impl Abi {
    pub fn is_world(self, comm: u64) -> bool {
        match self {
            Self::Mpich => comm as u32 == MPICH_WORLD,
            Self::Standard => comm == STANDARD_WORLD,
            Self::OpenMpi(open_mpi) => comm == open_mpi.world.0,
        }
    }

    pub fn wildcards(self) -> Wildcards {
        let family = match self {
            Self::Mpich => Family::Mpich,
            Self::Standard => Family::Standard,
            Self::OpenMpi(_) => Family::OpenMpi,
        };
        family.wildcards()
    }

    pub fn size_of(self, datatype: u64, memory: &dyn Memory) -> Option<u64> {
        match self {
            Self::Mpich => {
                let is_builtin = datatype as u32 >> 16 == 0x4c00;
                Some(datatype >> 8 & 0xff).filter(|&size| is_builtin && size > 0)
            }
            Self::Standard => match datatype {
                0x208 | 0x20c => Some(2),
                0x209 | 0x20d | 0x210 => Some(4),
                0x20a | 0x20b | 0x20e | 0x20f | 0x214 => Some(8),
                // Types of a fixed size have its logarithm in three bits.
                0x240..0x280 | 0x2c0..0x300 => Some(1 << (datatype >> 3 & 7)),
                _ => None,
            },
            Self::OpenMpi(open_mpi) => {
                (memory.u64(Address(datatype) + open_mpi.size_in_datatype?)).ok()
            }
        }
    }
}

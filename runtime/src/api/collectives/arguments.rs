//! The groups of arguments that describe a collective's data. Each is checked only on the ranks
//! where the standard gives it a meaning.

use std::ffi::c_int;

use crate::abi::DatatypeHandle;
use crate::comm::Comm;
use crate::error::{Class, Result};
use crate::memory::{Array, Pointer};
use crate::region::Region;

/// An array of counts or displacements, of either width.
pub enum Numbers {
    Small(Array<c_int>),
    Large(Array<i64>),
}

impl From<Array<c_int>> for Numbers {
    fn from(array: Array<c_int>) -> Self {
        Self::Small(array)
    }
}

impl From<Array<i64>> for Numbers {
    fn from(array: Array<i64>) -> Self {
        Self::Large(array)
    }
}

impl Numbers {
    pub fn get(&self, index: usize) -> Result<i64> {
        Ok(match self {
            Self::Small(array) => array.items(index + 1)?[index].into(),
            Self::Large(array) => array.items(index + 1)?[index],
        })
    }
}

/// A rank's own data.
pub struct Block(Pointer, i64, DatatypeHandle);

impl Block {
    pub fn new(data: Pointer, count: impl Into<i64>, datatype: DatatypeHandle) -> Self {
        Self(data, count.into(), datatype)
    }

    pub fn is_in_place(&self, comm: &Comm) -> bool {
        is_in_place(self.0, comm)
    }

    pub fn region(&self) -> Result<Region> {
        Region::new(self.0, self.1, self.2)
    }
}

/// One block for each peer.
pub struct Blocks(Pointer, Layout);

enum Layout {
    Even(i64, DatatypeHandle),
    /// Counts, and displacements in elements.
    Listed(Numbers, Numbers, DatatypeHandle),
    /// Counts, and displacements in bytes.
    Typed(Numbers, Numbers, Array<DatatypeHandle>),
}

impl Blocks {
    pub fn even(data: Pointer, count: impl Into<i64>, datatype: DatatypeHandle) -> Self {
        Self(data, Layout::Even(count.into(), datatype))
    }

    pub fn listed(
        data: Pointer,
        counts: impl Into<Numbers>,
        starts: impl Into<Numbers>,
        datatype: DatatypeHandle,
    ) -> Self {
        Self(data, Layout::Listed(counts.into(), starts.into(), datatype))
    }

    pub fn typed(
        data: Pointer,
        counts: impl Into<Numbers>,
        starts: impl Into<Numbers>,
        datatypes: Array<DatatypeHandle>,
    ) -> Self {
        Self(data, Layout::Typed(counts.into(), starts.into(), datatypes))
    }

    pub fn is_in_place(&self, comm: &Comm) -> bool {
        is_in_place(self.0, comm)
    }

    pub fn regions(&self, peers: usize) -> Result<Vec<Region>> {
        (0..peers).map(|peer| self.region(peer)).collect()
    }

    pub fn region(&self, peer: usize) -> Result<Region> {
        self.locate(peer).map_err(|error| match self.1 {
            Layout::Even(..) => error,
            _ => error.under(format_args!("block {peer}")),
        })
    }

    fn locate(&self, peer: usize) -> Result<Region> {
        let data = self.0;
        match &self.1 {
            &Layout::Even(count, datatype) => {
                let start = count.checked_mul(peer as i64).ok_or_else(too_many)?;
                Region::at_element(data, start as isize, count, datatype)
            }
            Layout::Listed(counts, starts, datatype) => {
                let start = starts.get(peer)? as isize;
                Region::at_element(data, start, counts.get(peer)?, *datatype)
            }
            // Programs leave the datatype unset for a peer that gets nothing.
            Layout::Typed(counts, ..) if counts.get(peer)? == 0 => Ok(Region::EMPTY),
            Layout::Typed(counts, starts, datatypes) => {
                let datatype = datatypes.items(peer + 1)?[peer];
                let start = starts.get(peer)? as isize;
                Region::at_byte(data, start, counts.get(peer)?, datatype)
            }
        }
    }
}

/// An intercommunicator has no such form, so there `MPI_IN_PLACE` is left for [`Region`] to refuse.
pub fn is_in_place(data: Pointer, comm: &Comm) -> bool {
    data.is_in_place() && comm.remote.is_none()
}

pub fn too_many() -> crate::error::Error {
    Class::Count.because("the counts add up to more than MPI_Count holds")
}

//! The arguments that a type was made with, as `MPI_Type_get_contents` gives them back.

use std::ffi::c_int;

use super::Datatype;
use crate::abi::DatatypeHandle;

#[derive(Clone, Copy, Default)]
pub enum Combiner {
    #[default]
    Named = 101,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    Resized = 116,
}

#[derive(Default)]
pub struct Recipe {
    pub combiner: Combiner,
    pub integers: Vec<c_int>,
    pub addresses: Vec<isize>,
    pub large_counts: Vec<i64>,
    pub datatypes: Vec<Datatype>,
    /// The handle of a predefined type.
    pub(super) named: Option<DatatypeHandle>,
    /// A large-count constructor lists its counts and addresses together, apart from integers.
    large: bool,
}

impl Recipe {
    /// For a constructor whose counts are of type `Count`.
    pub fn new<Count>(combiner: Combiner, datatypes: Vec<Datatype>) -> Self {
        Self {
            combiner,
            datatypes,
            large: size_of::<Count>() > size_of::<c_int>(),
            ..Self::default()
        }
    }

    pub(super) fn named(handle: DatatypeHandle) -> Self {
        Self {
            named: Some(handle),
            ..Self::default()
        }
    }

    pub fn integers(mut self, values: &[c_int]) -> Self {
        self.integers.extend(values);
        self
    }

    pub fn counts(mut self, values: &[impl Copy + Into<i64>]) -> Self {
        let values = values.iter().map(|&value| value.into());
        if self.large {
            self.large_counts.extend(values);
        } else {
            self.integers.extend(values.map(|value| value as c_int));
        }
        self
    }

    pub fn addresses(mut self, values: &[isize]) -> Self {
        if self.large {
            let values = values.iter().map(|&value| value as i64);
            self.large_counts.extend(values);
        } else {
            self.addresses.extend(values);
        }
        self
    }
}

//! Typed data in the program's memory, and the packed bytes that stand for it in a message.

use std::ops::ControlFlow;

use crate::abi::DatatypeHandle;
use crate::datatype::{Datatype, exact};
use crate::error::{Class, Result};
use crate::memory::{Buffer, Origin, Pointer, Scratch, length};

/// Linux maps nothing below this address, so data there comes of a null buffer, not `MPI_BOTTOM`.
const LOWEST_ADDRESS: isize = 0x10000;

/// A buffer, a count and a datatype, all checked. It stays valid if the datatype is freed.
#[derive(Clone)]
pub struct Region(Place);

#[derive(Clone)]
enum Place {
    Dense(Buffer),
    Scattered(Origin, usize, Datatype),
}

impl Region {
    pub const EMPTY: Self = Self(Place::Dense(Buffer::EMPTY));

    pub fn new(data: Pointer, count: impl Into<i64>, datatype: DatatypeHandle) -> Result<Self> {
        Self::at_byte(data, 0, count, datatype)
    }

    /// Starts `displacement` extents into `data`.
    pub fn at_element(
        data: Pointer,
        displacement: isize,
        count: impl Into<i64>,
        datatype: DatatypeHandle,
    ) -> Result<Self> {
        let extent = Datatype::of(datatype)?.extent;
        let bytes = exact(displacement.checked_mul(extent))?;
        Self::at_byte(data, bytes, count, datatype)
    }

    /// Starts `displacement` bytes into `data`.
    pub fn at_byte(
        data: Pointer,
        displacement: isize,
        count: impl Into<i64>,
        datatype: DatatypeHandle,
    ) -> Result<Self> {
        let count = length(count)?;
        let datatype = Datatype::committed(datatype)?;
        if datatype.packed_len(count)? == 0 {
            return Ok(Self::EMPTY);
        }
        datatype.footprint(count)?;
        let first = exact(displacement.checked_add(datatype.data.start))?;
        if data.is_null() && first < LOWEST_ADDRESS {
            return Err(Class::Buffer.because("the buffer is null"));
        }
        if data.is_in_place() {
            return Err(Class::Buffer.because("MPI_IN_PLACE is not allowed for this buffer"));
        }
        Ok(Self::at(data.offset(displacement), count, datatype))
    }

    fn at(data: Pointer, count: usize, datatype: Datatype) -> Self {
        let origin = data.origin();
        Self(if datatype.is_dense(count) {
            Place::Dense(origin.run(datatype.data.start, count * datatype.size))
        } else {
            Place::Scattered(origin, count, datatype)
        })
    }

    /// The length of its data when packed.
    pub fn len(&self) -> usize {
        match &self.0 {
            Place::Dense(buffer) => buffer.len(),
            Place::Scattered(_, count, datatype) => count * datatype.size,
        }
    }

    /// Packs as much of its data as fits.
    pub fn pack(&self, packed: Buffer) {
        self.pair_with(packed, |run, part| part.copy_from(run));
    }

    /// Fills as much of its data as `packed` covers.
    pub fn unpack(&self, packed: Buffer) {
        self.pair_with(packed, |run, part| run.copy_from(part));
    }

    /// Gives `copy` each run of the data, and what is left of `packed` at that run's place.
    fn pair_with(&self, mut packed: Buffer, copy: impl Fn(Buffer, Buffer)) {
        match &self.0 {
            Place::Dense(buffer) => copy(*buffer, packed),
            Place::Scattered(origin, count, datatype) => datatype.runs(*count, |offset, len| {
                copy(origin.run(offset, len), packed);
                packed = packed.part(len, usize::MAX);
                match packed.len() {
                    0 => ControlFlow::Break(()),
                    _ => ControlFlow::Continue(()),
                }
            }),
        }
    }

    /// Its data, packed.
    pub fn to_send(&self) -> Staged {
        let staged = self.to_receive();
        if staged.copy.is_some() {
            self.pack(staged.buffer);
        }
        staged
    }

    /// Room for its packed data, which [`Staged::deliver`] then puts in place.
    pub fn to_receive(&self) -> Staged {
        match self.0 {
            Place::Dense(buffer) => Staged { buffer, copy: None },
            Place::Scattered(..) => {
                let mut scratch = Scratch::new(self.len());
                Staged {
                    buffer: scratch.buffer(),
                    copy: Some(Box::new((scratch, self.clone()))),
                }
            }
        }
    }
}

/// A region's packed bytes: its own memory if that is dense, otherwise a copy that this owns.
pub struct Staged {
    buffer: Buffer,
    copy: Option<Box<(Scratch, Region)>>,
}

impl Staged {
    /// Valid for as long as `self` lives, wherever it moves.
    pub fn buffer(&self) -> Buffer {
        self.buffer
    }

    /// Makes the first `bytes` of the buffer the region's data.
    pub fn deliver(&self, bytes: usize) {
        if let Some((_, region)) = self.copy.as_deref() {
            region.unpack(self.buffer.part(0, bytes));
        }
    }
}

/// The library's own memory, laid out as items of a type, for a function of the program to use.
pub struct Unpacked {
    _scratch: Scratch,
    origin: Origin,
    region: Region,
}

impl Unpacked {
    /// The whole items in `packed`.
    pub fn new(datatype: &Datatype, packed: Buffer) -> Result<Self> {
        let count = packed.len().checked_div(datatype.size).unwrap_or(0);
        let footprint = datatype.footprint(count)?;
        // The origin is aligned for any C type, as the allocation is.
        let slack = footprint
            .start
            .rem_euclid(align_of::<libc::max_align_t>() as isize);
        let mut scratch = Scratch::try_new(footprint.len()? as usize + slack as usize)?;
        let start = scratch.buffer().pointer();
        let data = start.offset(slack.wrapping_sub(footprint.start));
        let region = Region::at(data, count, datatype.clone());
        region.unpack(packed);
        Ok(Self {
            _scratch: scratch,
            origin: data.origin(),
            region,
        })
    }

    /// The buffer argument that names the items.
    pub fn pointer(&self) -> Pointer {
        self.origin.run(0, 0).pointer()
    }

    pub fn pack(&self, packed: Buffer) {
        self.region.pack(packed);
    }
}

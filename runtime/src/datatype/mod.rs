//! Datatypes. A type is a tree that mirrors how it was made, so it is as small as its description.

mod arrays;
mod build;
mod external;
mod predefined;
mod recipe;
pub mod table;
mod walk;

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::abi::DatatypeHandle;
use crate::error::{Class, Result};

pub use arrays::{Axis, Distribution};
pub use build::exact;
pub use predefined::{matching_size, value_and_index};
pub use recipe::{Combiner, Recipe};

/// Cheap to clone, and valid after its handle is freed.
#[derive(Clone)]
pub struct Datatype(Arc<Layout>);

pub struct Layout {
    /// The bytes of data in one item, which is its length when packed.
    pub size: usize,
    /// From one item to the next.
    pub extent: isize,
    /// `Opaque` for every derived type: see [`Layout::basic`].
    pub element: Element,
    pub lower_bound: isize,
    /// Where the data of one item lies.
    pub data: Span,
    /// The size in the `external32` representation.
    external_size: usize,
    pub recipe: Recipe,
    shape: Shape,
    basic: Option<DatatypeHandle>,
    /// How many values of C types one item holds.
    values: usize,
    alignment: usize,
    /// The bounds were set by hand, and so override those of the data in types made from this.
    resized: bool,
    /// The data of one item is one run of bytes, in order.
    dense: bool,
    depth: usize,
    committed: AtomicBool,
}

/// What an element is, as far as a reduction cares.
#[derive(Clone, Copy)]
pub enum Element {
    Signed,
    Unsigned,
    Real,
    Complex,
    Logical,
    Byte,
    /// A value of this size and an `int`, for `MPI_MINLOC` and `MPI_MAXLOC`.
    SignedAndIndex(usize),
    RealAndIndex(usize),
    Opaque,
}

/// Offsets in bytes. In bounds that were set by hand, `end` may be below `start`.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: isize,
    pub end: isize,
}

/// Consecutive items of a type, from an offset in bytes.
pub struct Block {
    pub offset: isize,
    pub count: usize,
    pub of: Datatype,
}

enum Shape {
    /// One value of a C type. A complex one has two parts.
    Value {
        encoding: external::Encoding,
        parts: usize,
    },
    /// The blocks, `times` times, `stride` bytes apart. None of them is empty.
    Blocks {
        blocks: Vec<Block>,
        times: usize,
        stride: isize,
    },
}

impl Deref for Datatype {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.0
    }
}

impl Datatype {
    pub fn of(handle: DatatypeHandle) -> Result<Self> {
        let found = predefined::find(handle).or_else(|| table::find(handle));
        found.ok_or_else(|| {
            Class::Type.because(match handle {
                DatatypeHandle::NULL => "the datatype is MPI_DATATYPE_NULL".to_owned(),
                DatatypeHandle(other) => format!("{other:#x} is not a datatype, or was freed"),
            })
        })
    }

    /// A type that data may be moved with.
    pub fn committed(handle: DatatypeHandle) -> Result<Self> {
        let datatype = Self::of(handle)?;
        if datatype.is_committed() {
            Ok(datatype)
        } else {
            Err(Class::Type.because("the datatype needs MPI_Type_commit before it is used"))
        }
    }

    pub fn duplicate(self) -> Result<Self> {
        let layout = Layout {
            committed: self.is_committed().into(),
            ..Layout::like(&self)?
        };
        layout.made_by(Recipe::new::<c_int>(Combiner::Dup, vec![self]))
    }
}

impl Layout {
    pub fn commit(&self) {
        self.committed.store(true, Ordering::Relaxed);
    }

    pub fn is_committed(&self) -> bool {
        self.committed.load(Ordering::Relaxed)
    }

    /// The predefined type that all of the data has, if there is one. Packed, the data is an
    /// array of it.
    pub fn basic(&self) -> Option<Datatype> {
        self.basic.and_then(predefined::find)
    }

    /// The length of `count` items when packed.
    pub fn packed_len(&self, count: usize) -> Result<usize> {
        build::total(count, self.size)
    }

    /// Whether the data of `count` items is one run of bytes, in order.
    pub fn is_dense(&self, count: usize) -> bool {
        self.dense && (count <= 1 || self.extent == self.size as isize)
    }

    /// All that `count` items cover, padding included.
    pub fn footprint(&self, count: usize) -> Result<Span> {
        let Span { start, end } = self.bounds();
        let ordered = Span {
            start: start.min(end),
            end: start.max(end),
        };
        ordered.union(self.data).repeated(count, self.extent)
    }

    fn bounds(&self) -> Span {
        Span {
            start: self.lower_bound,
            end: self.lower_bound + self.extent,
        }
    }
}

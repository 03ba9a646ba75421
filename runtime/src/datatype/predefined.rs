//! The predefined datatypes, on 64-bit Linux. Those of Fortran have its default sizes.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use super::Element::{self, *};
use super::external::Encoding::{self, *};
use super::{Block, Datatype, Layout, Recipe, Shape, Span};
use crate::abi::DatatypeHandle;

#[derive(Clone, Copy)]
enum Form {
    /// One number of this size.
    One(Element, usize, Encoding),
    /// A complex number, whose parts have this size.
    Two(Element, usize, Encoding),
    /// A value and an index, of the types with these handles.
    Pair(Element, usize, usize),
}
use Form::*;

const INT: usize = 0x209;
/// The standard has no reductions of `MPI_CHAR`, but Open MPI and MPICH do.
const CHAR: Element = if c_char::MIN == 0 { Unsigned } else { Signed };

/// In order of handle.
const TYPES: &[(usize, &str, Form)] = &[
    (0x201, "MPI_AINT", One(Signed, 8, Same)),
    (0x202, "MPI_COUNT", One(Signed, 8, Same)),
    (0x203, "MPI_OFFSET", One(Signed, 8, Same)),
    (0x207, "MPI_PACKED", One(Opaque, 1, Same)),
    (0x208, "MPI_SHORT", One(Signed, 2, Same)),
    (INT, "MPI_INT", One(Signed, 4, Same)),
    (0x20a, "MPI_LONG", One(Signed, 8, Narrowed(4))),
    (0x20b, "MPI_LONG_LONG_INT", One(Signed, 8, Same)),
    (0x20c, "MPI_UNSIGNED_SHORT", One(Unsigned, 2, Same)),
    (0x20d, "MPI_UNSIGNED", One(Unsigned, 4, Same)),
    (0x20e, "MPI_UNSIGNED_LONG", One(Unsigned, 8, Narrowed(4))),
    (0x20f, "MPI_UNSIGNED_LONG_LONG", One(Unsigned, 8, Same)),
    (0x210, "MPI_FLOAT", One(Real, 4, Same)),
    (0x212, "MPI_C_FLOAT_COMPLEX", Two(Complex, 4, Same)),
    (0x213, "MPI_CXX_FLOAT_COMPLEX", Two(Complex, 4, Same)),
    (0x214, "MPI_DOUBLE", One(Real, 8, Same)),
    (0x216, "MPI_C_DOUBLE_COMPLEX", Two(Complex, 8, Same)),
    (0x217, "MPI_CXX_DOUBLE_COMPLEX", Two(Complex, 8, Same)),
    (0x218, "MPI_LOGICAL", One(Logical, 4, Same)),
    (0x219, "MPI_INTEGER", One(Signed, 4, Same)),
    (0x21a, "MPI_REAL", One(Real, 4, Same)),
    (0x21b, "MPI_COMPLEX", Two(Complex, 4, Same)),
    (0x21c, "MPI_DOUBLE_PRECISION", One(Real, 8, Same)),
    (0x21d, "MPI_DOUBLE_COMPLEX", Two(Complex, 8, Same)),
    (0x21e, "MPI_CHARACTER", One(Opaque, 1, Same)),
    (0x220, "MPI_LONG_DOUBLE", One(Real, 16, Extended)),
    (0x224, "MPI_C_LONG_DOUBLE_COMPLEX", LONG_COMPLEX),
    (0x225, "MPI_CXX_LONG_DOUBLE_COMPLEX", LONG_COMPLEX),
    (0x228, "MPI_FLOAT_INT", Pair(RealAndIndex(4), 0x210, INT)),
    (0x229, "MPI_DOUBLE_INT", Pair(RealAndIndex(8), 0x214, INT)),
    (0x22a, "MPI_LONG_INT", Pair(SignedAndIndex(8), 0x20a, INT)),
    (0x22b, "MPI_2INT", Pair(SignedAndIndex(4), INT, INT)),
    (0x22c, "MPI_SHORT_INT", Pair(SignedAndIndex(2), 0x208, INT)),
    (0x22d, "MPI_LONG_DOUBLE_INT", LONG_PAIR),
    (0x230, "MPI_2REAL", Pair(Opaque, 0x21a, 0x21a)),
    (0x231, "MPI_2DOUBLE_PRECISION", Pair(Opaque, 0x21c, 0x21c)),
    (0x232, "MPI_2INTEGER", Pair(SignedAndIndex(4), 0x219, 0x219)),
    (0x238, "MPI_C_BOOL", One(Logical, 1, Same)),
    (0x239, "MPI_CXX_BOOL", One(Logical, 1, Same)),
    (0x23c, "MPI_WCHAR", One(Opaque, 4, Narrowed(2))),
    (0x240, "MPI_INT8_T", One(Signed, 1, Same)),
    (0x241, "MPI_UINT8_T", One(Unsigned, 1, Same)),
    (0x243, "MPI_CHAR", One(CHAR, 1, Same)),
    (0x244, "MPI_SIGNED_CHAR", One(Signed, 1, Same)),
    (0x245, "MPI_UNSIGNED_CHAR", One(Unsigned, 1, Same)),
    (0x247, "MPI_BYTE", One(Byte, 1, Same)),
    (0x248, "MPI_INT16_T", One(Signed, 2, Same)),
    (0x249, "MPI_UINT16_T", One(Unsigned, 2, Same)),
    (0x250, "MPI_INT32_T", One(Signed, 4, Same)),
    (0x251, "MPI_UINT32_T", One(Unsigned, 4, Same)),
    (0x258, "MPI_INT64_T", One(Signed, 8, Same)),
    (0x259, "MPI_UINT64_T", One(Unsigned, 8, Same)),
    (0x2c0, "MPI_LOGICAL1", One(Logical, 1, Same)),
    (0x2c1, "MPI_INTEGER1", One(Signed, 1, Same)),
    (0x2c8, "MPI_LOGICAL2", One(Logical, 2, Same)),
    (0x2c9, "MPI_INTEGER2", One(Signed, 2, Same)),
    (0x2ca, "MPI_REAL2", One(Opaque, 2, Same)),
    (0x2d0, "MPI_LOGICAL4", One(Logical, 4, Same)),
    (0x2d1, "MPI_INTEGER4", One(Signed, 4, Same)),
    (0x2d2, "MPI_REAL4", One(Real, 4, Same)),
    (0x2d3, "MPI_COMPLEX4", Two(Opaque, 2, Same)),
    (0x2d8, "MPI_LOGICAL8", One(Logical, 8, Same)),
    (0x2d9, "MPI_INTEGER8", One(Signed, 8, Same)),
    (0x2da, "MPI_REAL8", One(Real, 8, Same)),
    (0x2db, "MPI_COMPLEX8", Two(Complex, 4, Same)),
    (0x2e0, "MPI_LOGICAL16", One(Opaque, 16, Same)),
    (0x2e1, "MPI_INTEGER16", One(Opaque, 16, Same)),
    (0x2e2, "MPI_REAL16", One(Opaque, 16, Same)),
    (0x2e3, "MPI_COMPLEX16", Two(Complex, 8, Same)),
    (0x2eb, "MPI_COMPLEX32", Two(Opaque, 16, Same)),
];
const LONG_COMPLEX: Form = Two(Complex, 16, Extended);
const LONG_PAIR: Form = Pair(RealAndIndex(16), 0x220, INT);

fn position(handle: DatatypeHandle) -> Option<usize> {
    TYPES.binary_search_by_key(&handle.0, |row| row.0).ok()
}

pub(super) fn name(handle: DatatypeHandle) -> Option<&'static str> {
    match handle {
        DatatypeHandle::NULL => Some("MPI_DATATYPE_NULL"),
        _ => position(handle).map(|index| TYPES[index].1),
    }
}

pub(super) fn find(handle: DatatypeHandle) -> Option<Datatype> {
    static MADE: [OnceLock<Option<Datatype>>; TYPES.len()] = [const { OnceLock::new() }; _];
    let index = position(handle)?;
    let make = || {
        let (element, layout) = match TYPES[index].2 {
            One(element, size, encoding) => (element, value(1, size, encoding)),
            Two(element, size, encoding) => (element, value(2, size, encoding)),
            Pair(element, value, index) => (element, pair(value, index)?),
        };
        let named = Layout {
            element,
            recipe: Recipe::named(handle),
            basic: Some(handle),
            committed: true.into(),
            ..layout
        };
        Some(named.shared())
    };
    MADE[index].get_or_init(make).clone()
}

fn value(parts: usize, part_size: usize, encoding: Encoding) -> Layout {
    let size = parts * part_size;
    Layout {
        size,
        extent: size as isize,
        element: Opaque,
        lower_bound: 0,
        data: Span {
            start: 0,
            end: size as isize,
        },
        external_size: match encoding {
            Narrowed(size) => size,
            Same | Extended => size,
        },
        recipe: Recipe::default(),
        shape: Shape::Value { encoding, parts },
        basic: None,
        values: 1,
        alignment: part_size,
        resized: false,
        dense: true,
        depth: 0,
        committed: false.into(),
    }
}

fn pair(value: usize, index: usize) -> Option<Layout> {
    let (value, index) = (find(DatatypeHandle(value))?, find(DatatypeHandle(index))?);
    let offset = value.size.next_multiple_of(index.alignment) as isize;
    let blocks = vec![Block::new(0, 1, &value), Block::new(offset, 1, &index)];
    Layout::listed(blocks).and_then(Layout::padded).ok()
}

/// The predefined pair of these two types.
pub fn value_and_index(value: DatatypeHandle, index: DatatypeHandle) -> Option<DatatypeHandle> {
    let wanted = |form| matches!(form, Pair(_, v, i) if (v, i) == (value.0, index.0));
    let row = TYPES.iter().find(|row| wanted(row.2))?;
    Some(DatatypeHandle(row.0))
}

/// A type of this `MPI_TYPECLASS_` and size.
pub fn matching_size(class: c_int, size: c_int) -> Option<DatatypeHandle> {
    const INTEGER: c_int = 192;
    const REAL: c_int = 193;
    const COMPLEX: c_int = 194;
    Some(DatatypeHandle(match (class, size) {
        (INTEGER, 1) => 0x240,
        (INTEGER, 2) => 0x248,
        (INTEGER, 4) => 0x250,
        (INTEGER, 8) => 0x258,
        (INTEGER, 16) => 0x2e1,
        (REAL, 2) => 0x2ca,
        (REAL, 4) => 0x210,
        (REAL, 8) => 0x214,
        (REAL, 16) => 0x220,
        (COMPLEX, 4) => 0x2d3,
        (COMPLEX, 8) => 0x212,
        (COMPLEX, 16) => 0x216,
        (COMPLEX, 32) => 0x224,
        _ => return None,
    }))
}

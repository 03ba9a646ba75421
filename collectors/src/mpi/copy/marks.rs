//! Compares the dumps of requests, to find where an envelope leaves its marks.

use itertools::Itertools;

use super::places::{Base, Dump, Place};
use super::shape::Field;

const QUARTERS: [u64; 4] = [0xffff, 0xffff << 16, 0xffff << 32, 0xffff << 48];

/// An object of Open MPI's starts with its class.
pub const CLASS: Field = Field {
    place: Place {
        base: Base::Request,
        offset: 0,
    },
    mask: u64::MAX,
};

/// The fields that differ, leaving out what lies behind a pointer that does.
pub fn differences<'a>(one: &'a Dump, other: &'a Dump) -> impl Iterator<Item = Field> + 'a {
    let words = one.iter().filter(move |(place, _)| match place.base {
        Base::Pointee(offset) => {
            let pointer = Place {
                base: Base::Request,
                offset,
            };
            one.get(&pointer) == other.get(&pointer)
        }
        Base::Request | Base::Entry => true,
    });
    words.flat_map(|(&place, word)| {
        let other = other.get(&place).unwrap_or(word);
        // Two pointers that agree in some bits do so by chance.
        let masks = if word.is_pointer || other.is_pointer {
            &[u64::MAX][..]
        } else {
            &QUARTERS
        };
        let changed = masks
            .iter()
            .filter(move |&it| it & (word.bits ^ other.bits) != 0);
        changed.map(move |&mask| Field { place, mask })
    })
}

/// The fields of the width of `mask` that hold each dump's value, those of the request itself first.
pub fn holding<'a>(dumps: &'a [(i32, &Dump)], mask: u64) -> impl Iterator<Item = Field> + 'a {
    let places = differences(dumps[0].1, dumps[1].1)
        .map(|it| it.place)
        .dedup();
    let all = places.cartesian_product(0..=mask.leading_zeros().min(63));
    let all = all.map(move |(place, shift)| Field {
        place,
        mask: mask << shift,
    });
    all.filter(move |&field| {
        let holds =
            |(value, dump): &(i32, &Dump)| value_in(dump, field) == Some(*value as u64 & mask);
        mask != 0 && dumps.iter().all(holds)
    })
}

fn value_in(dump: &Dump, field: Field) -> Option<u64> {
    Some(field.of(dump.get(&field.place)?.bits))
}

/// Whether a field has one value in all of these.
pub fn is_steady(dumps: &[Dump], field: Field) -> bool {
    let is_pointer = dumps
        .iter()
        .any(|it| it.get(&field.place).is_some_and(|it| it.is_pointer));
    let field = Field {
        mask: if is_pointer { u64::MAX } else { field.mask },
        ..field
    };
    dumps.iter().map(|it| value_in(it, field)).all_equal()
}

/// The first field that holds one small number in a send, and another in a receive.
pub fn kind_mark(sends: &[Dump], receive: &Dump) -> Option<Field> {
    let send = sends.first()?;
    // MPICH's first word holds a count of references.
    let mut own = differences(send, receive)
        .filter(|it| it.place.base == Base::Request && it.place.offset > 0);
    own.find(|&field| {
        is_steady(sends, field)
            && [send, receive]
                .iter()
                .all(|it| matches!(value_in(it, field), Some(1..16)))
    })
}

/// Orders fields by how near they are to the tag, beside which the rest of an envelope tends to be.
pub fn distance(field: Field, tag: Option<Field>) -> impl Ord {
    let (place, tag) = (field.place, tag.map(|it| it.place));
    let beside = tag.filter(|it| it.base == place.base);
    (
        beside.is_none(),
        beside.map(|it| it.offset.abs_diff(place.offset)),
        place,
    )
}

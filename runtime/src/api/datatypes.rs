//! Committing and naming a datatype, and questions about it.

use std::ffi::{c_char, c_int};

use crate::abi::{DatatypeHandle, MAX_OBJECT_NAME, Status, UNDEFINED};
use crate::datatype::{Datatype, exact, matching_size, table, value_and_index};
use crate::error::{Class, Result};
use crate::memory::{Array, Out, length, put, required};

/// Like `counted!`, for a function whose large-count form has a second, older name.
macro_rules! counted_twice {
    ($(fn $small:ident, $large:ident, $older:ident $parameters:tt $body:block)*) => {$(
        counted!(fn $small, $large $parameters $body);
        const _: () = {
            type Count = i64;
            exports!(fn $older $parameters $body);
        };
    )*};
}

counted_twice! {
    fn MPI_Type_size, MPI_Type_size_c, MPI_Type_size_x(_, datatype: DatatypeHandle,
        size: Out<Count>) {
        put_count(size, Some(Datatype::of(datatype)?.size))
    }

    fn MPI_Get_elements, MPI_Get_elements_c, MPI_Get_elements_x(_, status: Option<&Status>,
        datatype: DatatypeHandle, count: Out<Count>) {
        put_count(count, Datatype::of(datatype)?.values_in(required(status)?.bytes()))
    }

    fn MPI_Status_set_elements, MPI_Status_set_elements_c, MPI_Status_set_elements_x(_,
        status: Out<Status>, datatype: DatatypeHandle, count: Count) {
        let datatype = Datatype::of(datatype)?;
        let values = length(count)?;
        let bytes = if datatype.size == 0 { 0 } else { exact(datatype.bytes_of(values))? };
        required(status).map(|status| status.set_bytes(bytes))
    }
}

/// `MPI_Aint` and `MPI_Count` are alike, so each form of these has the same parameters.
macro_rules! extents {
    ($($bounds:ident, $true_bounds:ident;)*) => {$(exports! {
        fn $bounds(_, datatype: DatatypeHandle, lb: Out<isize>, extent: Out<isize>) {
            let datatype = Datatype::of(datatype)?;
            put(lb, datatype.lower_bound).and(put(extent, datatype.extent))
        }

        fn $true_bounds(_, datatype: DatatypeHandle, true_lb: Out<isize>,
            true_extent: Out<isize>) {
            let data = Datatype::of(datatype)?.data;
            put(true_lb, data.start).and(put(true_extent, data.len()?))
        }
    })*};
}

extents! {
    MPI_Type_get_extent, MPI_Type_get_true_extent;
    MPI_Type_get_extent_c, MPI_Type_get_true_extent_c;
    MPI_Type_get_extent_x, MPI_Type_get_true_extent_x;
}

counted! {
    fn MPI_Get_count, MPI_Get_count_c(_, status: Option<&Status>, datatype: DatatypeHandle,
        count: Out<Count>) {
        let (bytes, size) = (required(status)?.bytes(), Datatype::of(datatype)?.size);
        put_count(count, bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
    }
}

exports! {
    fn MPI_Type_commit(_, datatype: Option<&DatatypeHandle>) {
        Datatype::of(*required(datatype)?).map(|datatype| datatype.commit())
    }

    fn MPI_Type_set_name(_, datatype: DatatypeHandle, type_name: Array<c_char>) {
        Datatype::of(datatype)?;
        table::set_name(datatype, type_name.text()?.trim_end_matches(' ').to_owned());
        Ok(())
    }

    fn MPI_Type_get_name(_, datatype: DatatypeHandle, type_name: Array<c_char>,
        resultlen: Out<c_int>) {
        if datatype != DatatypeHandle::NULL {
            Datatype::of(datatype)?;
        }
        type_name.put_text(&table::name(datatype), MAX_OBJECT_NAME, resultlen)
    }

    fn MPI_Type_match_size(_, typeclass: c_int, size: c_int, datatype: Out<DatatypeHandle>) {
        let none = || format!("no datatype of class {typeclass} has size {size}");
        let found = matching_size(typeclass, size);
        put(datatype, found.ok_or_else(|| Class::Argument.because(none()))?)
    }

    fn MPI_Type_get_value_index(_, value_type: DatatypeHandle, index_type: DatatypeHandle,
        pair_type: Out<DatatypeHandle>) {
        Datatype::of(value_type).and(Datatype::of(index_type))?;
        put(pair_type, value_and_index(value_type, index_type).unwrap_or(DatatypeHandle::NULL))
    }

    fn MPI_Type_get_envelope(_, datatype: DatatypeHandle, num_integers: Out<c_int>,
        num_addresses: Out<c_int>, num_datatypes: Out<c_int>, combiner: Out<c_int>) {
        let recipe = &without_large_counts(Datatype::of(datatype)?)?.recipe;
        put_count(num_integers, Some(recipe.integers.len()))?;
        put_count(num_addresses, Some(recipe.addresses.len()))?;
        put_count(num_datatypes, Some(recipe.datatypes.len()))?;
        put(combiner, recipe.combiner as c_int)
    }

    fn MPI_Type_get_envelope_c(_, datatype: DatatypeHandle, num_integers: Out<usize>,
        num_addresses: Out<usize>, num_large_counts: Out<usize>, num_datatypes: Out<usize>,
        combiner: Out<c_int>) {
        let recipe = &Datatype::of(datatype)?.recipe;
        put(num_integers, recipe.integers.len())?;
        put(num_addresses, recipe.addresses.len())?;
        put(num_large_counts, recipe.large_counts.len())?;
        put(num_datatypes, recipe.datatypes.len())?;
        put(combiner, recipe.combiner as c_int)
    }

    fn MPI_Type_get_contents(_, datatype: DatatypeHandle, max_integers: c_int,
        max_addresses: c_int, max_datatypes: c_int, integers: Array<c_int>,
        addresses: Array<isize>, datatypes: Array<DatatypeHandle>) {
        let recipe = &without_large_counts(derived(datatype)?)?.recipe;
        list("max_integers", max_integers.into(), integers, &recipe.integers, |&n| n)?;
        list("max_addresses", max_addresses.into(), addresses, &recipe.addresses, |&n| n)?;
        list("max_datatypes", max_datatypes.into(), datatypes, &recipe.datatypes, new_handle)
    }

    fn MPI_Type_get_contents_c(_, datatype: DatatypeHandle, max_integers: i64,
        max_addresses: i64, max_large_counts: i64, max_datatypes: i64, integers: Array<c_int>,
        addresses: Array<isize>, large_counts: Array<i64>, datatypes: Array<DatatypeHandle>) {
        let recipe = &derived(datatype)?.recipe;
        list("max_integers", max_integers, integers, &recipe.integers, |&n| n)?;
        list("max_addresses", max_addresses, addresses, &recipe.addresses, |&n| n)?;
        list("max_large_counts", max_large_counts, large_counts, &recipe.large_counts, |&n| n)?;
        list("max_datatypes", max_datatypes, datatypes, &recipe.datatypes, new_handle)
    }

    fn MPI_Get_address(_, location: usize, address: Out<usize>) {
        put(address, location)
    }
}

under_both_names! {
    fn MPI_Aint_add(base: isize, displacement: isize) -> isize {
        base.wrapping_add(displacement)
    }

    fn MPI_Aint_diff(address: isize, base: isize) -> isize {
        address.wrapping_sub(base)
    }
}

/// `MPI_UNDEFINED` stands for no count, and for one that does not fit.
pub(super) fn put_count<T>(out: Out<'_, T>, count: Option<usize>) -> Result
where
    T: TryFrom<usize> + From<c_int>,
{
    let count = count.and_then(|count| T::try_from(count).ok());
    put(out, count.unwrap_or(UNDEFINED.into()))
}

pub(super) fn derived(handle: DatatypeHandle) -> Result<Datatype> {
    let datatype = Datatype::of(handle)?;
    if handle.key().is_none() {
        let detail = format!("the datatype {} is predefined", table::name(handle));
        return Err(Class::Type.because(detail));
    }
    Ok(datatype)
}

fn without_large_counts(datatype: Datatype) -> Result<Datatype> {
    if !datatype.recipe.large_counts.is_empty() {
        let detail = "the datatype was made with large counts, so it needs this call's _c form";
        return Err(Class::Type.because(detail));
    }
    Ok(datatype)
}

fn new_handle(datatype: &Datatype) -> DatatypeHandle {
    table::handle_for(datatype.clone())
}

/// Writes `values` to an array whose `room` is the argument named `limit`.
fn list<T, U>(
    limit: &str,
    room: i64,
    mut array: Array<U>,
    values: &[T],
    convert: fn(&T) -> U,
) -> Result {
    if room < values.len() as i64 {
        let detail = format!("{limit} is {room}, but {} are needed", values.len());
        return Err(Class::Argument.because(detail));
    }
    for (place, value) in array.items_mut(values.len())?.iter_mut().zip(values) {
        *place = convert(value);
    }
    Ok(())
}

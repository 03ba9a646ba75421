//! Making and comparing groups.

use std::ffi::c_int;

use crate::abi::{CommHandle, GroupHandle, PROC_NULL, UNDEFINED};
use crate::comm::Comm;
use crate::error::{Class, Result};
use crate::group::{self, Group};
use crate::memory::{Array, Out, put, required};

/// First rank, last rank and stride.
type Range = [c_int; 3];

exports! {
    fn MPI_Group_size(_, group: GroupHandle, size: Out<c_int>) {
        put(size, group::of(group)?.len() as c_int)
    }

    fn MPI_Group_rank(_, group: GroupHandle, rank: Out<c_int>) {
        let process = Comm::of(CommHandle::SELF)?.process();
        put(rank, or_undefined(group::place_of(&group::of(group)?, process)))
    }

    fn MPI_Group_translate_ranks(_, group1: GroupHandle, n: c_int, ranks1: Array<c_int>,
        group2: GroupHandle, ranks2: Array<c_int>) {
        let (from, places) = (group::of(group1)?, group::places(&group::of(group2)?));
        let translate = |&rank| match rank {
            PROC_NULL => Ok(PROC_NULL),
            _ => Ok(or_undefined(places.get(&from[place(&from, rank)?]).copied())),
        };
        let ranks: Result<Vec<_>> = listed(&ranks1, n, "n")?.iter().map(translate).collect();
        fill(ranks2, n, "n", ranks?)
    }

    fn MPI_Group_compare(_, group1: GroupHandle, group2: GroupHandle, result: Out<c_int>) {
        put(result, group::compare(&group::of(group1)?, &group::of(group2)?) as c_int)
    }

    fn MPI_Group_union(_, group1: GroupHandle, group2: GroupHandle, newgroup: Out<GroupHandle>) {
        let (first, second) = (group::of(group1)?, group::of(group2)?);
        give(newgroup, first.iter().copied().chain(group::outside(&second, &first)).collect())
    }

    fn MPI_Group_intersection(_, group1: GroupHandle, group2: GroupHandle,
        newgroup: Out<GroupHandle>) {
        give(newgroup, group::within(&group::of(group1)?, &group::of(group2)?).collect())
    }

    fn MPI_Group_difference(_, group1: GroupHandle, group2: GroupHandle,
        newgroup: Out<GroupHandle>) {
        give(newgroup, group::outside(&group::of(group1)?, &group::of(group2)?).collect())
    }

    fn MPI_Group_incl(_, group: GroupHandle, n: c_int, ranks: Array<c_int>,
        newgroup: Out<GroupHandle>) {
        give(newgroup, choose(&group::of(group)?, listed(&ranks, n, "n")?.iter().copied())?)
    }

    fn MPI_Group_excl(_, group: GroupHandle, n: c_int, ranks: Array<c_int>,
        newgroup: Out<GroupHandle>) {
        let group = group::of(group)?;
        let chosen = choose(&group, listed(&ranks, n, "n")?.iter().copied())?;
        give(newgroup, group::outside(&group, &chosen).collect())
    }

    fn MPI_Group_range_incl(_, group: GroupHandle, n: c_int, ranges: Array<Range>,
        newgroup: Out<GroupHandle>) {
        give(newgroup, choose(&group::of(group)?, spell_out(listed(&ranges, n, "n")?)?)?)
    }

    fn MPI_Group_range_excl(_, group: GroupHandle, n: c_int, ranges: Array<Range>,
        newgroup: Out<GroupHandle>) {
        let group = group::of(group)?;
        let chosen = choose(&group, spell_out(listed(&ranges, n, "n")?)?)?;
        give(newgroup, group::outside(&group, &chosen).collect())
    }

    fn MPI_Group_free(_, group: Out<GroupHandle>) {
        let handle = required(group)?;
        group::free(*handle)?;
        *handle = GroupHandle::NULL;
        Ok(())
    }
}

pub fn give(newgroup: Out<'_, GroupHandle>, group: Group) -> Result {
    required(newgroup).map(|place| *place = group::add(group))
}

pub fn or_undefined(rank: Option<usize>) -> c_int {
    rank.map_or(UNDEFINED, |rank| rank as c_int)
}

/// Checks an argument that must not be negative.
pub fn natural(number: c_int, name: &str) -> Result<usize> {
    let negative = |_| Class::Argument.because(format!("{name} {number} is negative"));
    usize::try_from(number).map_err(negative)
}

/// An array whose length is the argument `name`. An empty one may be any pointer.
pub fn listed<'a, T>(array: &'a Array<T>, len: c_int, name: &str) -> Result<&'a [T]> {
    array.items(natural(len, name)?)
}

/// Writes as many of `values` as fit in an array whose length is the argument `name`.
pub fn fill(
    mut array: Array<c_int>,
    room: c_int,
    name: &str,
    values: impl IntoIterator<Item = c_int>,
) -> Result {
    let values: Vec<_> = values.into_iter().take(natural(room, name)?).collect();
    array.items_mut(values.len())?.copy_from_slice(&values);
    Ok(())
}

fn place(group: &[u32], rank: c_int) -> Result<usize> {
    let size = group.len();
    let place = usize::try_from(rank).ok().filter(|&place| place < size);
    let outside = || Class::Rank.because(format!("rank {rank} is not in a group of size {size}"));
    place.ok_or_else(outside)
}

/// The members with these ranks, which must all differ.
fn choose(group: &[u32], ranks: impl Iterator<Item = c_int>) -> Result<Group> {
    let mut taken = vec![false; group.len()];
    let take = |rank| {
        let place = place(group, rank)?;
        if std::mem::replace(&mut taken[place], true) {
            return Err(Class::Rank.because(format!("rank {rank} is listed twice")));
        }
        Ok(group[place])
    };
    ranks.map(take).collect()
}

fn spell_out(ranges: &[Range]) -> Result<impl Iterator<Item = c_int>> {
    let never_ends = |&&[first, last, stride]: &&Range| {
        stride == 0 || (first != last && (first < last) != (stride > 0))
    };
    if let Some([first, last, stride]) = ranges.iter().find(never_ends) {
        let detail = format!("a range cannot go from {first} to {last} with stride {stride}");
        return Err(Class::Argument.because(detail));
    }
    Ok(ranges.iter().flat_map(|range| {
        let [first, last, stride] = range.map(i64::from);
        (0..=(last - first) / stride).map(move |step| (first + step * stride) as c_int)
    }))
}

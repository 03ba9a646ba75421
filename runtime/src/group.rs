//! Ordered sets of processes, and their handles.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use slab::Slab;

use crate::abi::GroupHandle;
use crate::error::{Class, Result};
use crate::world::{World, lock};

const EMPTY: GroupHandle = GroupHandle(0x109);

/// The world rank of each member.
pub type Group = Arc<[u32]>;

static MADE: Mutex<Slab<Group>> = Mutex::new(Slab::new());

pub fn of(handle: GroupHandle) -> Result<Group> {
    World::get()?;
    match handle {
        EMPTY => Ok(Group::default()),
        GroupHandle::NULL => Err(Class::Group.because("the group is MPI_GROUP_NULL")),
        _ => (handle.key().and_then(|key| lock(&MADE).get(key).cloned()))
            .ok_or_else(|| Class::Group.because("the group was freed or never made")),
    }
}

pub fn add(group: Group) -> GroupHandle {
    if group.is_empty() {
        return EMPTY;
    }
    GroupHandle::from_key(lock(&MADE).insert(group))
}

/// `MPI_GROUP_EMPTY` may be freed too, since constructors give it.
pub fn free(handle: GroupHandle) -> Result {
    of(handle)?;
    if let Some(key) = handle.key() {
        lock(&MADE).try_remove(key);
    }
    Ok(())
}

pub fn place_of(group: &[u32], process: u32) -> Option<usize> {
    group.iter().position(|&member| member == process)
}

/// Each member's rank in the group, by its world rank.
pub fn places(group: &[u32]) -> HashMap<u32, usize> {
    group.iter().copied().zip(0..).collect()
}

/// The members of `group` that are in `other`.
pub fn within(group: &[u32], other: &[u32]) -> impl Iterator<Item = u32> {
    let other = places(other);
    (group.iter().copied()).filter(move |member| other.contains_key(member))
}

/// The members of `group` that are not in `other`.
pub fn outside(group: &[u32], other: &[u32]) -> impl Iterator<Item = u32> {
    let other = places(other);
    (group.iter().copied()).filter(move |member| !other.contains_key(member))
}

/// The result of a comparison, from the most alike to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Identical = 201,
    Congruent = 202,
    Similar = 203,
    Unequal = 204,
}

pub fn compare(first: &[u32], second: &[u32]) -> Likeness {
    if first == second {
        Likeness::Identical
    } else if first.len() == second.len() && outside(first, second).next().is_none() {
        Likeness::Similar
    } else {
        Likeness::Unequal
    }
}
